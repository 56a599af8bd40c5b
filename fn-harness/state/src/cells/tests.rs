//! Seeded histories of cells, with room for them and without.

use std::sync::Arc;

use sponge_coders::time;
use sponge_windows::{Merging, Trigger};

use super::evicted::MOST_WINDOWS;
use super::*;
use crate::backend::{Files, StateHandle};
use crate::key_groups::KeyGroups;

/// The panes of seeded sessions, and the hold after each step.
fn history(seed: u64, files: &Arc<Files>, reopens: bool) -> Vec<String> {
    let early = Some(Box::new(Trigger::Repeat(Box::new(Trigger::Count(3)))));
    let trigger = Trigger::EndOfWindow { early, late: None };
    let strategy = Strategy { merging: Merging::Sessions, trigger, accumulating: seed % 2 == 1, ..Strategy::default() };
    let new = || Cells::new(strategy.clone(), None, files.space());
    let (mut rng, handle, mut cells) = (fastrand::Rng::with_seed(seed), StateHandle::new(files, KeyGroups::ALL), new());
    let mut history = Vec::new();
    for watermark in (0..120).step_by(10).chain([time::END]) {
        let (mut state, clocks) = (handle.begin().unwrap(), Clocks { watermark, processing: 0, synchronized: 0 });
        if reopens {
            cells = new();
            cells.open(&mut state).unwrap();
        }
        for _ in 0..rng.usize(..12) {
            let (key, start, value) = ([rng.u8(..6)], rng.i64(0..140), vec![1; [1, 5000, 150_000][rng.usize(..3)]]);
            cells.fetch(&mut state, &key).unwrap();
            let row = Row { key: &key, value: &value, timestamp: start, windows: &[], pane: &[] };
            cells.add(&mut state, row, Window::Interval { start, end: start + 25 }, &clocks).unwrap();
        }
        while cells.fetch_due(&mut state, &clocks).unwrap() {}
        let mut panes = Vec::new();
        cells.cache.fire(&clocks, |fired| {
            let pages = fired.values.pages.iter().map(|&page| Cells::read_page(&state, fired.key, page).unwrap().len());
            let bytes = pages.sum::<usize>() + fired.values.bytes.len();
            panes.push(format!("{:?} {:?} {:?} {bytes}", fired.key, fired.window, fired.firing));
            true
        });
        cells.keep_budget(&mut state).unwrap();
        cells.write_back(&mut state).unwrap();
        handle.commit(state);
        panes.sort();
        history.push(format!("{panes:?} {} {:?}", cells.hold(), cells.wake_at()));
    }
    assert!(handle.begin().unwrap().first(vec![0]..vec![255]).unwrap().is_none(), "seed {seed} leaves records");
    history
}

#[test]
fn many_evicted_keys_fire_once_and_leave_no_record() {
    let files = Files::new(Space::temporary(0).unwrap());
    let mut cells = Cells::new(Strategy::default(), None, files.space());
    let (mut state, mut fired) = (Transaction::blank(&files, KeyGroups::ALL), Vec::new());
    let at = |watermark| Clocks { watermark, processing: 0, synchronized: 0 };
    for start in 0..5000_i64 {
        let (key, value) = (&start.to_be_bytes(), &vec![7; start as usize % 200]);
        let row = Row { key, value, timestamp: start, windows: &[], pane: &[] };
        cells.add(&mut state, row, Window::Interval { start, end: start + 1 }, &at(0)).unwrap();
    }
    for clocks in [at(0), at(time::END)] {
        while cells.fetch_due(&mut state, &clocks).unwrap() || cells.cache.is_due(&clocks) {
            cells.cache.fire(&clocks, |pane| {
                fired.push((pane.window.max_timestamp(), pane.values.bytes.len()));
                true
            });
        }
        cells.keep_budget(&mut state).unwrap();
        cells.write_back(&mut state).unwrap();
    }
    assert_eq!(fired, Vec::from_iter((0..5000).map(|start| (start, start as usize % 200))));
    assert!(state.first(vec![0]..vec![255]).unwrap().is_none());
}

#[test]
fn eviction_and_reopening_change_no_pane_and_no_hold() {
    let [roomy, short] = [1 << 30, 0].map(|bytes| Files::new(Space::temporary(bytes).unwrap()));
    for seed in 0..12 {
        let expected = history(seed, &roomy, false);
        assert_eq!(history(seed, &roomy, true), expected, "seed {seed}");
        assert_eq!(history(seed, &short, seed % 4 < 2), expected, "seed {seed}");
    }
}

#[test]
fn a_key_with_many_windows_comes_back_in_parts_and_fires_the_same() {
    let [roomy, short] = [1 << 30, 0].map(|bytes| Files::new(Space::temporary(bytes).unwrap()));
    for seed in 0..6 {
        let ((expected, most_of_all), (found, most_cached)) = (wide_history(seed, &roomy), wide_history(seed, &short));
        assert_eq!(found, expected, "seed {seed}");
        assert!(most_of_all > 4 * MOST_WINDOWS && most_cached < 2 * MOST_WINDOWS, "seed {seed}");
    }
}

/// The panes of one key's sessions or fixed windows, and the most cells that adding has brought into the cache.
fn wide_history(seed: u64, files: &Arc<Files>) -> (Vec<String>, usize) {
    let merging = if seed.is_multiple_of(2) { Merging::Sessions } else { Merging::Never };
    let new = || Cells::new(Strategy { merging, ..Strategy::default() }, None, files.space());
    let (mut rng, handle, mut cells) = (fastrand::Rng::with_seed(seed), StateHandle::new(files, KeyGroups::ALL), new());
    let (mut history, mut most_cached) = (Vec::new(), 0);
    for watermark in (0..20).map(|step| step * 1000).chain([time::END]) {
        let (mut state, clocks) = (handle.begin().unwrap(), Clocks { watermark, processing: 0, synchronized: 0 });
        if rng.u8(..4) == 0 {
            cells = new();
            cells.open(&mut state).unwrap();
        }
        cells.fetch(&mut state, b"k").unwrap();
        for _ in 0..if watermark == time::END { 0 } else { 150 } {
            let start = watermark + 10 * rng.i64(0..10_000);
            let row = Row { key: b"k", value: b"v", timestamp: start, windows: &[], pane: &[] };
            cells.add(&mut state, row, Window::Interval { start, end: start + 20 }, &clocks).unwrap();
        }
        most_cached = most_cached.max(cells.cache.cell_count());
        let (mut panes, mut has_fetched) = (Vec::new(), true);
        while has_fetched {
            has_fetched = cells.fetch_due(&mut state, &clocks).unwrap();
            cells.cache.fire(&clocks, |fired| {
                panes.push(format!("{:?} {:?} {}", fired.window, fired.firing, fired.values.count));
                true
            });
        }
        cells.keep_budget(&mut state).unwrap();
        cells.write_back(&mut state).unwrap();
        handle.commit(state);
        panes.sort();
        history.push(format!("{panes:?} {} {:?}", cells.hold(), cells.wake_at()));
    }
    assert!(handle.begin().unwrap().first(vec![0]..vec![255]).unwrap().is_none(), "seed {seed} leaves records");
    (history, most_cached)
}
