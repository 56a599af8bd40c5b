//! The contents of a side input, and whether they are ready.

mod group_keys;
mod window;
mod writer;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use sponge_coders::time::{self, Millis};
use sponge_coders::{Batch, DecodeError, Window, WindowCodec};
use sponge_windows::{Strategy, Trigger};

pub use self::group_keys::FiredKey;
use self::group_keys::{GroupKeys, Source};
pub use self::window::SideWindow;
pub use self::writer::SideWriter;
use crate::backend::{Files, StateHandle, Transaction};
use crate::cache::{fresh_token, spellings};
use crate::error::StateError;
use crate::key_groups::KeyGroups;

/// Windows that have expired stay for late elements, as long as the side input has no more than this in all.
const KEPT_WINDOWS: usize = 1024;
const KEPT_BYTES: usize = 32 << 20;

#[derive(Default)]
struct Contents {
    /// Of all that was added to it.
    bytes: usize,
    /// What readers have been given, if it is still current.
    snapshot: Option<Arc<SideWindow>>,
    /// Whether an SDK may have cached it as it is.
    was_read: bool,
}

impl Contents {
    /// Lets go of its snapshot, unless a reader has that. It keeps the memtables and the files of its time.
    fn release(&mut self) {
        self.snapshot.take_if(|snapshot| Arc::strong_count(snapshot) == 1);
    }
}

struct Inner {
    windows: BTreeMap<Window, Contents>,
    spelled: HashMap<Vec<u8>, Window>,
    /// Whether a reader has seen a window that had nothing in it.
    read_empty: bool,
    watermark: Millis,
    revision: u64,
    token: Bytes,
    /// The windows that were dropped, and still have records.
    expired: Vec<Window>,
    /// How much earlier than a main window its side window has been seen to end; `None` before one was mapped.
    lookback: Option<Millis>,
    /// The sum over its windows.
    bytes: usize,
    /// The end of the last window that was dropped.
    dropped_through: Millis,
    /// `None` unless its panes come from one group.
    group_keys: Option<GroupKeys>,
}

/// One worker's copy of a side input.
pub struct SideInput {
    /// How its windows are encoded.
    pub codec: WindowCodec,
    strategy: Strategy,
    /// Whether a window is ready with its first pane.
    early: bool,
    /// Whether readers get its elements in the order of their bytes.
    sorted: bool,
    /// That of its view's partition. Readers see what is committed there.
    pub state: StateHandle,
    files: Arc<Files>,
    inner: Mutex<Inner>,
}

impl SideInput {
    /// With no contents, at the start of time.
    pub fn new(strategy: Strategy, codec: WindowCodec, bounded: bool, files: &Arc<Files>) -> Self {
        let (windows, spelled, expired, lookback) = Default::default();
        let inner = Inner {
            windows,
            spelled,
            read_empty: false,
            watermark: time::MIN,
            revision: 0,
            token: fresh_token(),
            expired,
            lookback,
            bytes: 0,
            dropped_through: Millis::MIN,
            group_keys: None,
        };
        let early = !bounded && strategy.trigger.fires_early();
        let state = StateHandle::new(files, KeyGroups::ALL);
        Self { codec, early, sorted: false, strategy, state, files: files.clone(), inner: Mutex::new(inner) }
    }

    /// Says whether readers get its elements in the order of their bytes.
    pub fn sorted(self, sorted: bool) -> Self {
        Self { sorted, ..self }
    }

    /// Says whether [`Self::on_fired`] hears of all of its panes.
    pub fn behind_group(mut self, is_behind: bool) -> Self {
        self.inner.get_mut().group_keys = is_behind.then(GroupKeys::default);
        self
    }

    /// Takes note of panes that are on their way here.
    pub fn on_fired(&self, fired: &[FiredKey]) {
        let Inner { group_keys, watermark, .. } = &mut *self.inner.lock();
        group_keys.iter_mut().for_each(|keys| keys.add(fired, *watermark));
    }

    fn with_group_keys<T: Default>(&self, work: impl FnOnce(&mut GroupKeys) -> T) -> T {
        self.inner.lock().group_keys.as_mut().map(work).unwrap_or_default()
    }

    /// Writes what [`Self::on_fired`] has been told, if that is much. Returns it for [`Self::on_keys_committed`].
    pub fn write_group_keys(&self, state: &mut Transaction) -> Result<Vec<FiredKey>, StateError> {
        let keys = self.with_group_keys(|keys| keys.unwritten());
        group_keys::write(state, &keys)?;
        if !keys.is_empty() && self.with_group_keys(|keys| keys.wants_pruning()) {
            let watermark = self.inner.lock().watermark;
            let kept = group_keys::prune(state, watermark)?;
            self.with_group_keys(|keys| keys.on_pruned(kept));
        }
        Ok(keys)
    }

    /// Lets go of the keys that its state now has.
    pub fn on_keys_committed(&self, written: Vec<FiredKey>) {
        self.with_group_keys(|keys| keys.on_written(written));
    }

    /// Until [`Self::end_checkpoint`], has [`Self::save_group_keys`] add up to all keys with the state as it is now.
    pub fn begin_checkpoint(&self) {
        self.with_group_keys(GroupKeys::begin_checkpoint);
    }

    /// See [`Self::begin_checkpoint`].
    pub fn end_checkpoint(&self) {
        self.with_group_keys(GroupKeys::end_checkpoint);
    }

    /// What [`Self::on_fired`] has been told, and its state lacks.
    pub fn save_group_keys(&self) -> Bytes {
        self.with_group_keys(|keys| keys.save())
    }

    /// Reads what [`Self::save_group_keys`] has written.
    pub fn load_group_keys(&self, saved: &[u8]) -> Result<(), DecodeError> {
        if let Some(keys) = &mut self.inner.lock().group_keys {
            *keys = GroupKeys::load(saved)?;
        }
        Ok(())
    }

    /// Shows readers the windows that have changed, each with its size. The changes must be committed.
    pub fn publish(&self, changed: BTreeMap<Window, usize>) {
        let inner = &mut *self.inner.lock();
        for (window, bytes) in changed {
            let mut is_stale = false;
            let contents = inner.windows.entry(window).or_insert_with_key(|window| {
                inner.spelled.extend(spellings(window).into_iter().map(|spelling| (spelling, window.clone())));
                inner.revision += u64::from(self.early);
                is_stale = std::mem::take(&mut inner.read_empty);
                Contents::default()
            });
            inner.bytes = inner.bytes - std::mem::replace(&mut contents.bytes, bytes) + bytes;
            contents.snapshot = None;
            if std::mem::take(&mut contents.was_read) || is_stale {
                inner.token = fresh_token();
            }
        }
        if self.files.space().is_short() {
            inner.windows.values_mut().for_each(Contents::release);
        }
    }

    /// Adds one row of a pane, in place of the earlier panes of its key if that tells which they are.
    pub fn add_to_pane(
        &self,
        writer: &mut SideWriter<'_>,
        window: &Window,
        index: i64,
        row: &Batch,
    ) -> Result<(), StateError> {
        let source = match self.with_group_keys(|keys| Some(keys.source_of(row.key(0)))) {
            Some(Source::Unknown) => group_keys::source_in(writer.state(), row.key(0))?,
            known => known.unwrap_or(Source::Unknown),
        };
        writer.add_to_pane(window, index, row, source)
    }

    /// Removes the records of the windows that were dropped.
    pub fn forget_expired(&self, writer: &mut SideWriter<'_>) {
        let expired = std::mem::take(&mut self.inner.lock().expired);
        expired.iter().for_each(|window| writer.forget(window));
    }

    /// Takes note that an SDK has mapped the window `main` to `side`.
    pub fn on_mapped(&self, main: &Window, side: &Window) {
        self.extend_lookback(main.max_timestamp().saturating_sub(side.max_timestamp()));
    }

    /// How much earlier than a main window its window has been seen to end; `None` before one was mapped.
    pub fn lookback(&self) -> Option<Millis> {
        self.inner.lock().lookback
    }

    /// Takes note of what has been seen, here or by another worker.
    pub fn extend_lookback(&self, seen: Millis) {
        let lookback = &mut self.inner.lock().lookback;
        *lookback = Some(seen.max(lookback.unwrap_or(0)));
    }

    /// Drops the windows that only main windows from before `expiry_time` map to, as far as it needs the room.
    pub fn expire(&self, expiry_time: Millis) {
        self.expire_beyond(if self.files.space().is_short() { 0 } else { KEPT_WINDOWS }, expiry_time);
    }

    /// Whether `window` may have had contents that are gone.
    pub fn has_dropped(&self, window: &Window) -> bool {
        window.max_timestamp() <= self.inner.lock().dropped_through
    }

    fn expire_beyond(&self, most_windows: usize, expiry_time: Millis) {
        let inner = &mut *self.inner.lock();
        let Some(expiry_time) = inner.lookback.map(|lookback| expiry_time.saturating_sub(lookback)) else { return };
        while (inner.windows.len() > most_windows || inner.bytes > KEPT_BYTES)
            && let Some(first) = inner.windows.first_entry().filter(|first| first.key().max_timestamp() < expiry_time)
        {
            let (window, Contents { bytes, .. }) = first.remove_entry();
            inner.bytes -= bytes;
            inner.dropped_through = inner.dropped_through.max(window.max_timestamp());
            spellings(&window).iter().for_each(|spelling| drop(inner.spelled.remove(spelling)));
            inner.expired.push(window);
        }
        let kept = inner.windows.iter_mut().take_while(|(window, _)| window.max_timestamp() < expiry_time);
        kept.for_each(|(_, contents)| contents.release());
    }

    /// Moves its watermark, unless that is further already.
    pub fn advance(&self, watermark: Millis) {
        let mut inner = self.inner.lock();
        if watermark > inner.watermark {
            inner.watermark = watermark;
            inner.revision += 1;
        }
    }

    /// Grows whenever a window may have become ready.
    pub fn revision(&self) -> u64 {
        self.inner.lock().revision
    }

    /// Whether it will never change again.
    pub fn is_complete(&self) -> bool {
        self.inner.lock().watermark == time::END
    }

    /// Whether a bundle may read this window.
    pub fn is_ready(&self, window: &Window) -> bool {
        let inner = self.inner.lock();
        let fired_by =
            if self.strategy.trigger == Trigger::Never { self.strategy.expiry(window) } else { window.max_timestamp() };
        inner.watermark > fired_by || (self.early && inner.windows.contains_key(window))
    }

    /// What an SDK may cache its contents under. It changes when they do.
    pub fn cache_token(&self) -> Bytes {
        self.inner.lock().token.clone()
    }

    /// The contents of the window that an SDK has written as `spelling`.
    pub fn snapshot(&self, spelling: &[u8]) -> Arc<SideWindow> {
        let inner = &mut *self.inner.lock();
        let Some((window, contents)) =
            inner.spelled.get(spelling).and_then(|it| Some((it, inner.windows.get_mut(it)?)))
        else {
            inner.read_empty = true;
            let nothing = Transaction::blank(&self.files, KeyGroups::ALL);
            return Arc::new(SideWindow::new(nothing, Vec::new()..Vec::new(), 0, false));
        };
        contents.was_read = true;
        let current = || {
            let (state, rows) = (Transaction::over(self.state.snapshot()), writer::rows_of(window).range());
            Arc::new(SideWindow::new(state, rows, contents.bytes, self.sorted))
        };
        contents.snapshot.get_or_insert_with(current).clone()
    }
}

#[cfg(test)]
mod tests {
    use sponge_coders::{BatchBuilder, Pane, Row};

    use super::*;
    use crate::backend::Tree;
    use crate::memory::Space;

    #[test]
    fn a_window_that_is_kept_for_late_elements_holds_on_to_no_snapshot() {
        let files = Files::new(Space::temporary(1 << 30).unwrap());
        let side = SideInput::new(Strategy::default(), WindowCodec::Interval, false, &files);
        let windows = [10, 20].map(|end| Window::Interval { end, start: 0 });
        side.on_mapped(&windows[0], &windows[0]);
        side.publish(windows.iter().map(|window| (window.clone(), 0)).collect());
        let snapshots = windows.each_ref().map(|it| Arc::downgrade(&side.snapshot(&spellings(it)[0])));
        side.expire(15);
        assert_eq!(snapshots.map(|it| it.strong_count()), [0, 1]);
        assert!(!side.has_dropped(&windows[0]));
    }

    #[test]
    fn its_checkpoints_add_up_to_its_contents() {
        let [roomy, short] = [1 << 30, 0].map(|bytes| Files::new(Space::temporary(bytes).unwrap()));
        let windows = [1, 2].map(|end| Window::Interval { end, start: 0 });
        let contents = |side: &SideInput| {
            windows.each_ref().map(|it| side.snapshot(&spellings(it)[0]).elements(&[]).unwrap().data)
        };
        for seed in 0..100 {
            let files = if seed % 4 == 0 { &short } else { &roomy };
            let new = || SideInput::new(Strategy::default(), WindowCodec::Interval, false, files);
            let (mut rng, side) = (fastrand::Rng::with_seed(seed), new());
            side.on_mapped(&windows[1], &windows[0]);
            for pane in 0..30 {
                let (mut builder, key, value) = (BatchBuilder::default(), &[rng.u8(..3)], &[rng.u8(..)]);
                builder.push(Row { key, value, timestamp: 0, windows: Window::GLOBAL_LIST, pane: Pane::ONLY });
                let (row, window) = (builder.finish().unwrap(), &windows[rng.usize(..2)]);
                let mut state = side.state.begin().unwrap();
                let mut writer = SideWriter::new(&mut state);
                match rng.u8(..6) {
                    0 | 1 => writer.append(window, &row).unwrap(),
                    2 => writer.empty(window),
                    3 | 4 => writer.put_pane(window, pane / 8, &row).unwrap(),
                    _ => {
                        side.expire_beyond(0, 2);
                        assert!(contents(&side)[0].is_empty(), "seed {seed}");
                    }
                }
                side.forget_expired(&mut writer);
                let changed = writer.finish().unwrap();
                side.state.commit(state);
                side.publish(changed);
            }
            let (mut checkpoint, restored) = (side.state.snapshot(), new());
            restored.state.inherit(Tree::load(&checkpoint.save().unwrap(), KeyGroups::ALL, files, None).unwrap());
            restored.publish(SideWriter::windows(&restored.state.begin().unwrap()).unwrap());
            assert_eq!(contents(&restored), contents(&side), "seed {seed}");
        }
    }
}
