use std::collections::BTreeMap;

use sponge_coders::time::Millis;
use sponge_coders::{Batch, BatchBuilder, Pane, Row, Timer, TimerFiring, Window, time};
use sponge_plan::TimerDomain;
use sponge_state::{Access, Cell, Files, KeyGroups, Part, Space, Timers, Transaction, UserState, Writes};

use super::speculation::{Speculation, take_back_rows};
use super::waiting::Waiting;

const KEYS: u8 = 12;
/// How much later than its time a row may arrive.
const JITTER: Millis = 6;

fn blank() -> Transaction {
    Transaction::blank(&Files::new(Space::temporary(1 << 30).unwrap()), KeyGroups::ALL)
}

/// The same rows whatever the `arrival`, in steps that each end with a watermark.
fn steps(seed: u64, arrival: &mut fastrand::Rng) -> Vec<(Vec<Batch>, Millis)> {
    let (mut rng, mut builder) = (fastrand::Rng::with_seed(seed), BatchBuilder::default());
    for _ in 0..300 {
        let (key, value, timestamp) = (&[rng.u8(..KEYS).min(rng.u8(..KEYS))], &[rng.u8(..)], rng.i64(0..100));
        builder.push(Row { key, value, timestamp, windows: Window::GLOBAL_LIST, pane: Pane::NO_FIRING });
    }
    let (rows, span, mut steps) = (builder.finish().unwrap(), arrival.i64(1..30), BTreeMap::<_, Vec<_>>::new());
    for row in 0..rows.len() {
        let step = (rows.timestamp(row) + arrival.i64(0..JITTER)) / span;
        steps.entry(step).or_default().push(rows.slice(row..row + 1));
    }
    let steps = steps.into_iter().map(|(step, rows)| (rows, (step + 1) * span - JITTER));
    steps.chain([(Vec::new(), time::END)]).collect()
}

/// What each key sees of a DoFn whose rows move its timer, and whose timer sometimes sets itself again.
fn history(seed: u64, arrival: u64) -> BTreeMap<u8, Vec<(Millis, Option<u8>)>> {
    let (mut rng, mut waiting) = (fastrand::Rng::with_seed(arrival), Waiting::default());
    let (mut timers, mut seen) = (Timers::new(vec![("t".into(), TimerDomain::Event)]), BTreeMap::<_, Vec<_>>::new());
    let state = &mut blank();
    for (rows, watermark) in steps(seed, &mut rng) {
        rows.iter().for_each(|row| waiting.add(state, row).unwrap());
        while waiting.first() < watermark || timers.next_event_time() < watermark {
            let (rows, fired) = waiting.take_with(state, &mut timers, [watermark; 2], rng.usize(1..9)).unwrap();
            assert!(!(rows.is_empty() && fired.is_empty()), "seed {seed} is stuck");
            let rows = rows.iter().map(|row| (row.key(0)[0], row.timestamp(0), Some(row.value(0)[0])));
            let fired = fired.into_iter().map(|(_, timer)| (timer.key[0], timer.firing.unwrap().at, None));
            for (key, at, value) in rows.chain(fired) {
                seen.entry(key).or_default().push((at, value));
                let Some(after) = value.or((at % 3 == 0).then_some(1)) else { continue };
                let (tag, at) = ([after % 2].into(), at + Millis::from(after % 5));
                let firing = Some(TimerFiring { at, hold: at, pane: Pane::NO_FIRING.into() });
                timers.apply(state, 0, &Timer { key: [key].into(), tag, window: Window::Global, firing }, at).unwrap();
            }
            timers.refresh(state).unwrap();
        }
    }
    seen
}

#[test]
fn each_key_sees_its_rows_and_timers_in_one_order() {
    for seed in 0..100 {
        let first = history(seed, 0);
        assert!(first.values().all(|events| events.is_sorted_by_key(|(at, value)| (*at, value.is_none()))));
        assert_eq!(history(seed, seed + 1), first, "seed {seed}");
    }
}

/// A DoFn that emits all that its key has seen.
fn process(rows: &[Batch], state: Transaction) -> (Vec<(u8, Vec<u8>)>, Writes) {
    let attempt = UserState::default().begin(state);
    let rewrite = |row: &Batch| {
        let value = row.value(0);
        let serve =
            |access| attempt.serve(Cell { state: "seen", key: row.key(0), window: &[] }, Part::Bag, access).unwrap();
        let had = serve(Access::Read(&[])).data.to_vec();
        if value[0] % 2 == 1 {
            serve(Access::Clear);
        }
        serve(Access::Append(value));
        (row.key(0)[0], had)
    };
    (rows.iter().map(rewrite).collect(), attempt.end().unwrap().unwrap())
}

fn by_key(mut output: Vec<(u8, Vec<u8>)>) -> Vec<(u8, Vec<u8>)> {
    output.sort_by_key(|(key, _)| *key);
    output
}

#[test]
fn speculation_gives_what_buffering_does_through_any_restore() {
    let mut replayed = 0;
    for seed in 0..200 {
        let (mut rng, mut all, mut state) = (fastrand::Rng::with_seed(seed), Waiting::default(), blank());
        let steps = steps(seed, &mut rng);
        steps.iter().flat_map(|(rows, _)| rows).for_each(|row| all.add(&mut state, row).unwrap());
        let expected = by_key(process(&all.take(&mut state, time::END, usize::MAX).unwrap(), blank()).0);

        let (mut waiting, mut early, mut output) = (Waiting::default(), Speculation::new(), Vec::new());
        for (now, (rows, watermark)) in (0..).zip(steps) {
            replayed += early.cancel(&rows, now, &mut waiting, &mut state).unwrap();
            rows.iter().for_each(|row| waiting.add(&mut state, row).unwrap());
            while waiting.first() < watermark || (waiting.first() < time::END && rng.u8(..4) > 0) {
                let rows = waiting.take(&mut state, time::END, rng.usize(1..6)).unwrap();
                let (made, writes) = process(&rows, state.nested(early.writes()));
                early.add(&mut state, rows, writes, made).unwrap();
            }
            output.extend(early.release([watermark, now + 2], &mut state).unwrap().concat());
            if rng.u8(..8) == 0 {
                (waiting, early) = (Waiting::default(), Speculation::new());
                waiting.open(&state).unwrap();
                take_back_rows(&mut state, &mut waiting).unwrap();
            }
        }
        assert!(by_key(output) == expected, "seed {seed}");
    }
    assert!(replayed > 0);
}
