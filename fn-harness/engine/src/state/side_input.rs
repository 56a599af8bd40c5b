//! The contents of a side input, and whether they are ready.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use sponge_coders::time::{self, Millis};
use sponge_coders::{Batch, DecodeError, Reader, Window, WindowCodec, iterable, put_varint};
use sponge_proto::fn_api::StateGetResponse;
use sponge_store::Changes;
use sponge_windows::{Dirty, Strategy, Trigger};

use super::{fresh_token, page, spellings};
use crate::saved::{Tag, UNEXPECTED, put_index};

#[derive(Default)]
struct Contents {
    batches: Vec<Batch>,
    /// By key, the index of its latest pane and the rows of that.
    panes: BTreeMap<Vec<u8>, (i64, Vec<Batch>)>,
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
}

pub(crate) struct SideInput {
    pub codec: WindowCodec,
    strategy: Strategy,
    /// Whether a window is ready with its first pane.
    early: bool,
    inner: Mutex<Inner>,
}

impl SideInput {
    pub fn new(strategy: Strategy, codec: WindowCodec, bounded: bool) -> Self {
        let (windows, spelled, dirty) = Default::default();
        let inner = Inner {
            windows,
            spelled,
            read_empty: false,
            watermark: time::MIN,
            revision: 0,
            token: fresh_token(),
            dirty,
        };
        Self { codec, early: !bounded && strategy.trigger.fires_early(), strategy, inner: Mutex::new(inner) }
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
        change(contents);
        inner.dirty.mark(window);
        if contents.snapshot.take().is_some() || stale {
            inner.token = fresh_token();
        }
    }

    pub fn append(&self, window: &Window, batch: Batch) {
        self.change(window, |contents| contents.batches.push(batch));
    }

    pub fn replace(&self, window: &Window, batches: Vec<Batch>) {
        self.change(window, |contents| (contents.batches, contents.saved.1) = (batches, 0));
    }

    /// Adds one row of a pane, in place of the earlier panes of its key.
    pub fn put_pane(&self, window: &Window, index: i64, row: Batch) {
        self.change(window, |contents| {
            let (latest, rows) = contents.panes.entry(row.key(0).to_vec()).or_default();
            if index > *latest {
                (*latest, *rows) = (index, Vec::new());
            }
            if index == *latest {
                rows.push(row);
            }
        });
    }

    pub fn advance(&self, watermark: Millis) {
        let mut inner = self.inner.lock();
        (inner.watermark, inner.revision) = (watermark, inner.revision + 1);
    }

    /// Grows whenever a window may have become ready.
    pub fn revision(&self) -> u64 {
        self.inner.lock().revision
    }

    pub fn is_complete(&self) -> bool {
        self.inner.lock().watermark == time::END
    }

    pub fn is_ready(&self, window: &Window) -> bool {
        let inner = self.inner.lock();
        let fired_by =
            if self.strategy.trigger == Trigger::Never { self.strategy.expiry(window) } else { window.max_timestamp() };
        inner.watermark > fired_by || (self.early && inner.windows.contains_key(window))
    }

    pub fn save(&self, changes: &mut Changes) {
        let inner = &mut *self.inner.lock();
        for window in inner.dirty.take(|| inner.windows.keys().cloned()) {
            let Some(Contents { batches, panes, saved, .. }) = inner.windows.get_mut(&window) else { continue };
            changes.put(Tag::Window.then(|out| window.save(out)), |_| {});
            let (had, kept) = std::mem::replace(saved, (batches.len(), batches.len()));
            for index in kept..had.max(batches.len()) {
                let name = Tag::Batch.then(|out| {
                    window.save(out);
                    put_index(out, index);
                });
                match batches.get(index) {
                    Some(batch) => changes.put(name, |out| batch.save(out)),
                    None => changes.remove(name),
                }
            }
            for (key, (index, rows)) in panes {
                changes.put(
                    Tag::Pane.then(|out| {
                        window.save(out);
                        out.extend_from_slice(key);
                    }),
                    |out| {
                        put_varint(out, *index);
                        rows.iter().for_each(|row| row.save(out));
                    },
                );
            }
        }
    }

    pub fn load(&self, tag: Tag, name: &mut Reader<'_>, value: &mut Reader<'_>) -> Result<(), DecodeError> {
        let window = Window::load(name)?;
        match tag {
            Tag::Window => self.change(&window, |_| {}),
            Tag::Batch => Batch::load(value, |_| true)?.into_iter().for_each(|batch| self.append(&window, batch)),
            Tag::Pane => {
                let index = value.varint()?;
                while !value.is_empty() {
                    Batch::load(value, |_| true)?.into_iter().for_each(|row| self.put_pane(&window, index, row));
                }
            }
            _ => return Err(UNEXPECTED),
        }
        Ok(())
    }

    pub(super) fn cache_token(&self) -> Bytes {
        self.inner.lock().token.clone()
    }

    /// The contents of the window that an SDK has written as `spelling`.
    pub(super) fn snapshot(&self, spelling: &[u8]) -> Arc<Snapshot> {
        let inner = &mut *self.inner.lock();
        let Some(Contents { batches, panes, snapshot, .. }) =
            inner.spelled.get(spelling).and_then(|window| inner.windows.get_mut(window))
        else {
            inner.read_empty = true;
            return Arc::default();
        };
        let all = || batches.iter().chain(panes.values().flat_map(|(_, rows)| rows)).cloned().collect();
        snapshot.get_or_insert_with(|| Arc::new(Snapshot { batches: all(), index: OnceLock::new() })).clone()
    }
}

/// One window of a side input at one moment.
#[derive(Default)]
pub(super) struct Snapshot {
    batches: Vec<Batch>,
    index: OnceLock<Index>,
}

#[derive(Default)]
struct Index {
    numbers: foldhash::HashMap<Box<[u8]>, usize>,
    /// The batch and the row of each value, by the number of its key.
    rows: Vec<Vec<(u32, u32)>>,
}

impl Snapshot {
    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let mut index = Index::default();
            for (position, batch) in self.batches.iter().enumerate() {
                for row in 0..batch.len() {
                    let number = *index.numbers.entry(batch.key(row).into()).or_insert(index.rows.len());
                    index.rows.resize_with(index.numbers.len(), Vec::new);
                    index.rows[number].push((position as u32, row as u32));
                }
            }
            index
        })
    }

    fn write_value(&self, &(batch, row): &(u32, u32), out: &mut Vec<u8>) {
        out.extend_from_slice(self.batches[batch as usize].value(row as usize));
    }

    pub fn elements(&self, from: usize) -> StateGetResponse {
        page(&self.batches, from, |batch, out| {
            for row in 0..batch.len() {
                out.extend_from_slice(batch.key(row));
                out.extend_from_slice(batch.value(row));
            }
        })
    }

    pub fn values(&self, key: &[u8], from: usize) -> StateGetResponse {
        let index = self.index();
        page(index.numbers.get(key).map_or(&[][..], |&number| &index.rows[number]), from, |row, out| {
            self.write_value(row, out)
        })
    }

    pub fn keys(&self, from: usize, with_values: bool) -> StateGetResponse {
        page(&self.index().rows, from, |rows, out| {
            out.extend_from_slice(self.batches[rows[0].0 as usize].key(rows[0].1 as usize));
            if with_values {
                iterable::put_count(out, rows.len());
                rows.iter().for_each(|row| self.write_value(row, out));
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use sponge_coders::{BatchBuilder, Pane, Row};
    use sponge_store::Records;

    use super::*;

    #[test]
    fn its_checkpoints_add_up_to_its_contents() {
        let new = || SideInput::new(Strategy::default(), WindowCodec::Interval, false);
        let windows = [1, 2].map(|end| Window::Interval { end, start: 0 });
        let contents =
            |side: &SideInput| windows.each_ref().map(|it| side.snapshot(&spellings(it)[0]).elements(0).data);
        for seed in 0..100 {
            let (mut rng, side, mut checkpoints) = (fastrand::Rng::with_seed(seed), new(), Vec::new());
            for pane in 0..30 {
                let (mut builder, key, value) = (BatchBuilder::default(), &[rng.u8(..3)], &[rng.u8(..)]);
                builder.push(Row { key, value, timestamp: 0, windows: Window::GLOBAL_LIST, pane: Pane::ONLY });
                let (row, window) = (builder.finish().unwrap(), &windows[rng.usize(..2)]);
                match rng.u8(..5) {
                    0 | 1 => side.append(window, row),
                    2 => side.replace(window, vec![row; rng.usize(..3)]),
                    3 => side.put_pane(window, pane / 8, row),
                    _ => side.save(checkpoints.push_mut(Changes::default())),
                }
            }
            side.save(checkpoints.push_mut(Changes::default()));
            let restored = new();
            for (name, value) in Records::after(&checkpoints).iter() {
                let (tag, mut name) = Tag::of(name).unwrap();
                restored.load(tag, &mut name, &mut Reader::new(value)).unwrap();
            }
            assert_eq!(contents(&restored), contents(&side), "seed {seed}");
        }
    }
}
