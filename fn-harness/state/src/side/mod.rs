//! The contents of a side input, and whether they are ready.

mod group_keys;

mod snapshot;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use sponge_coders::time::{self, Millis};
use sponge_coders::{Batch, DecodeError, Reader, Window, WindowCodec, put_varint};
use sponge_store::Changes;
use sponge_windows::{Dirty, Strategy, Trigger};

pub use self::group_keys::FiredKey;
use self::group_keys::{GroupKeys, Source};
pub use self::snapshot::Snapshot;
use crate::cache::{fresh_token, spellings};
use crate::memory::{DiskError, Space, StoredBatch};
use crate::records::{LoadError, Tag, UNEXPECTED, put_index};

/// Windows that have expired stay for late elements, as long as the side input has no more than this in all.
const KEPT_WINDOWS: usize = 1024;
const KEPT_BYTES: usize = 32 << 20;

#[derive(Default)]
struct Contents {
    /// Of all that was added to it.
    bytes: usize,
    batches: Vec<StoredBatch>,
    /// By key, the index of its latest pane and the rows of that.
    panes: BTreeMap<Vec<u8>, (i64, Vec<StoredBatch>)>,
    /// What readers have been given, if it is still current.
    snapshot: Option<Arc<Snapshot>>,
    /// How many batches the last checkpoint has, and how many of those are still the first here.
    saved: (usize, usize),
}

struct Inner {
    windows: BTreeMap<Window, Contents>,
    spelled: HashMap<Vec<u8>, Window>,
    /// Whether a reader has seen a window that had nothing in it.
    read_empty: bool,
    watermark: Millis,
    revision: u64,
    token: Bytes,
    dirty: Dirty<Window>,
    /// What removes the expired windows from a checkpoint; `None` until the first.
    expired: Option<Changes>,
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
    /// Where its contents are kept.
    pub space: Arc<Space>,
    inner: Mutex<Inner>,
}

impl SideInput {
    /// With no contents, at the start of time.
    pub fn new(strategy: Strategy, codec: WindowCodec, bounded: bool, space: Arc<Space>) -> Self {
        let (windows, spelled, dirty, expired, lookback) = Default::default();
        let inner = Inner {
            windows,
            spelled,
            read_empty: false,
            watermark: time::MIN,
            revision: 0,
            token: fresh_token(),
            dirty,
            expired,
            lookback,
            bytes: 0,
            dropped_through: Millis::MIN,
            group_keys: None,
        };
        let early = !bounded && strategy.trigger.fires_early();
        Self { codec, early, sorted: false, strategy, space, inner: Mutex::new(inner) }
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

    /// What [`Self::on_fired`] has been told, for a checkpoint.
    pub fn save_group_keys(&self) -> Bytes {
        self.inner.lock().group_keys.as_ref().map(GroupKeys::save).unwrap_or_default()
    }

    /// Reads what [`Self::save_group_keys`] has written.
    pub fn load_group_keys(&self, saved: &[u8]) -> Result<(), DecodeError> {
        if let Some(keys) = &mut self.inner.lock().group_keys {
            *keys = GroupKeys::load(saved)?;
        }
        Ok(())
    }

    fn change(&self, window: &Window, change: impl FnOnce(&mut Contents)) {
        let inner = &mut *self.inner.lock();
        let mut stale = false;
        let contents = inner.windows.entry(window.clone()).or_insert_with(|| {
            inner.spelled.extend(spellings(window).into_iter().map(|spelling| (spelling, window.clone())));
            inner.revision += u64::from(self.early);
            stale = std::mem::take(&mut inner.read_empty);
            Contents::default()
        });
        inner.bytes -= contents.bytes;
        change(contents);
        inner.bytes += contents.bytes;
        inner.dirty.mark(window);
        if contents.snapshot.take().is_some() || stale {
            inner.token = fresh_token();
        }
    }

    /// Adds elements to a window.
    pub fn append(&self, window: &Window, batch: Batch) -> Result<(), DiskError> {
        let batch = StoredBatch::new(batch, &self.space)?;
        self.change(window, |contents| {
            contents.bytes += batch.bytes();
            contents.batches.push(batch);
        });
        Ok(())
    }

    /// Makes `batches` all that a window has.
    pub fn replace(&self, window: &Window, batches: Vec<Batch>) -> Result<(), DiskError> {
        let batches =
            batches.into_iter().map(|batch| StoredBatch::new(batch, &self.space)).collect::<Result<Vec<_>, _>>()?;
        self.change(window, |contents| {
            contents.bytes = batches.iter().map(StoredBatch::bytes).sum();
            (contents.batches, contents.saved.1) = (batches, 0);
        });
        Ok(())
    }

    /// Adds one row of a pane, in place of the earlier panes of its key if that tells which they are.
    pub fn add_to_pane(&self, window: &Window, index: i64, row: Batch) -> Result<(), DiskError> {
        let source = self.inner.lock().group_keys.as_ref().map_or(Source::Unknown, |keys| keys.source_of(row.key(0)));
        match source {
            Source::OnlyKey => self.put_pane(window, index, row),
            Source::ItsKey if !self.is_mixed(window, index, row.key(0)) => self.put_pane(window, index, row),
            _ => self.append(window, row),
        }
    }

    /// A key of the group has one row in each pane. So one whose rows do not count up has those of other keys too, and
    /// from then on keeps them all.
    fn is_mixed(&self, window: &Window, index: i64, key: &[u8]) -> bool {
        let Inner { windows, dirty, .. } = &mut *self.inner.lock();
        let held = windows.get_mut(window).and_then(|contents| contents.panes.get_mut(key));
        let Some((latest, _)) = held.filter(|(latest, _)| index <= *latest) else { return false };
        *latest = i64::MAX;
        dirty.mark(window);
        true
    }

    fn put_pane(&self, window: &Window, index: i64, row: Batch) -> Result<(), DiskError> {
        let (key, row) = (row.key(0).to_vec(), StoredBatch::new(row, &self.space)?);
        self.change(window, |contents| {
            contents.bytes += row.bytes();
            let (latest, rows) = contents.panes.entry(key).or_default();
            if index > *latest {
                (*latest, *rows) = (index, Vec::new());
            }
            if index == *latest {
                rows.push(row);
            }
        });
        Ok(())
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
        self.expire_beyond(if self.space.is_short() { 0 } else { KEPT_WINDOWS }, expiry_time);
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
            let (window, Contents { bytes, panes, saved, .. }) = first.remove_entry();
            inner.bytes -= bytes;
            inner.dropped_through = inner.dropped_through.max(window.max_timestamp());
            spellings(&window).iter().for_each(|spelling| drop(inner.spelled.remove(spelling)));
            let Some(changes) = &mut inner.expired else { continue };
            changes.remove(Tag::Window.then(|out| window.save(out)));
            (0..saved.0).for_each(|index| changes.remove(batch_name(&window, index)));
            panes.keys().for_each(|key| changes.remove(pane_name(&window, key)));
        }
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

    /// Has the next [`Self::save`] write all of it.
    pub fn unsave(&self) {
        let inner = &mut *self.inner.lock();
        (inner.dirty, inner.expired) = (Dirty::default(), None);
        for contents in inner.windows.values_mut() {
            contents.saved = (0, 0);
        }
    }

    /// Writes what has changed since the last call or, the first time, all of it.
    pub fn save(&self, changes: &mut Changes) -> Result<(), DiskError> {
        let inner = &mut *self.inner.lock();
        changes.append(inner.expired.replace(Changes::default()).unwrap_or_default());
        for window in inner.dirty.take(|| inner.windows.keys().cloned()) {
            let Some(Contents { batches, panes, saved, .. }) = inner.windows.get_mut(&window) else { continue };
            changes.put(Tag::Window.then(|out| window.save(out)), |_| {});
            let (had, kept) = std::mem::replace(saved, (batches.len(), batches.len()));
            for index in kept..had.max(batches.len()) {
                match batches.get(index).map(StoredBatch::read).transpose()? {
                    Some(batch) => changes.put(batch_name(&window, index), |out| batch.save(out)),
                    None => changes.remove(batch_name(&window, index)),
                }
            }
            for (key, (index, rows)) in panes {
                let rows: Vec<_> = rows.iter().map(StoredBatch::read).collect::<Result<_, _>>()?;
                changes.put(pane_name(&window, key), |out| {
                    put_varint(out, *index);
                    rows.iter().for_each(|row| row.save(out));
                });
            }
        }
        Ok(())
    }

    /// Takes in one record of [`Self::save`].
    pub fn load(&self, tag: Tag, name: &mut Reader<'_>, value: &mut Reader<'_>) -> Result<(), LoadError> {
        let window = Window::load(name)?;
        match tag {
            Tag::Window => self.change(&window, |_| {}),
            Tag::Batch => {
                Batch::load(value, |_| true)?.into_iter().try_for_each(|batch| self.append(&window, batch))?
            }
            Tag::Pane => {
                let index = value.varint()?;
                while !value.is_empty() {
                    Batch::load(value, |_| true)?.into_iter().try_for_each(|row| self.put_pane(&window, index, row))?;
                }
            }
            _ => return Err(UNEXPECTED.into()),
        }
        Ok(())
    }

    /// What an SDK may cache its contents under. It changes when they do.
    pub fn cache_token(&self) -> Bytes {
        self.inner.lock().token.clone()
    }

    /// The contents of the window that an SDK has written as `spelling`.
    pub fn snapshot(&self, spelling: &[u8]) -> Result<Arc<Snapshot>, DiskError> {
        let inner = &mut *self.inner.lock();
        let Some(Contents { batches, panes, snapshot, .. }) =
            inner.spelled.get(spelling).and_then(|window| inner.windows.get_mut(window))
        else {
            inner.read_empty = true;
            return Ok(Snapshot::new(Vec::new(), &self.space));
        };
        if let Some(current) = snapshot {
            return Ok(current.clone());
        }
        // Rows that no key identifies are the later ones, and win where an SDK makes a map of them.
        let all = Vec::from_iter(panes.values().flat_map(|(_, rows)| rows).chain(batches.iter()).cloned());
        let all = if self.sorted { snapshot::sort(&all, &self.space)? } else { all };
        Ok(snapshot.insert(Snapshot::new(all, &self.space)).clone())
    }
}

fn batch_name(window: &Window, index: usize) -> impl FnOnce(&mut Vec<u8>) {
    Tag::Batch.then(move |out| {
        window.save(out);
        put_index(out, index);
    })
}

fn pane_name(window: &Window, key: &[u8]) -> impl FnOnce(&mut Vec<u8>) {
    Tag::Pane.then(move |out| {
        window.save(out);
        out.extend_from_slice(key);
    })
}

#[cfg(test)]
mod tests {
    use sponge_coders::{BatchBuilder, Pane, Row};

    use super::*;

    #[test]
    fn its_checkpoints_add_up_to_its_contents() {
        let spaces = [Space::temporary(1 << 30).unwrap(), Space::temporary(0).unwrap()];
        let new = |seed: u64| {
            SideInput::new(Strategy::default(), WindowCodec::Interval, false, spaces[seed as usize % 2].clone())
        };
        let windows = [1, 2].map(|end| Window::Interval { end, start: 0 });
        let contents = |side: &SideInput| {
            windows.each_ref().map(|it| side.snapshot(&spellings(it)[0]).unwrap().elements(0).unwrap().data)
        };
        for seed in 0..100 {
            let (mut rng, side, mut checkpoints) = (fastrand::Rng::with_seed(seed), new(seed), Vec::new());
            side.on_mapped(&windows[1], &windows[0]);
            for pane in 0..30 {
                let (mut builder, key, value) = (BatchBuilder::default(), &[rng.u8(..3)], &[rng.u8(..)]);
                builder.push(Row { key, value, timestamp: 0, windows: Window::GLOBAL_LIST, pane: Pane::ONLY });
                let (row, window) = (builder.finish().unwrap(), &windows[rng.usize(..2)]);
                match rng.u8(..6) {
                    0 | 1 => side.append(window, row),
                    2 => side.replace(window, vec![row; rng.usize(..3)]),
                    3 => side.put_pane(window, pane / 8, row),
                    4 => side.save(checkpoints.push_mut(Changes::default())),
                    _ => {
                        side.expire_beyond(0, 2);
                        assert!(contents(&side)[0].is_empty(), "seed {seed}");
                        Ok(())
                    }
                }
                .unwrap();
            }
            side.save(checkpoints.push_mut(Changes::default())).unwrap();
            let restored = new(seed / 2);
            for (name, value) in Changes::replay(checkpoints).unwrap().iter() {
                let (tag, mut name) = Tag::of(name).unwrap();
                restored.load(tag, &mut name, &mut Reader::new(value)).unwrap();
            }
            assert_eq!(contents(&restored), contents(&side), "seed {seed}");
        }
    }
}
