//! The input of a partition in a checkpoint: a record for each batch, after one for each page of the large groups it names.

use std::sync::Arc;

use bytes::Bytes;
use sponge_coders::{BatchBuilder, Reader, put_prefixed, put_timestamp};
use sponge_operator::{Item, Queued};
use sponge_state::{
    Chunk, DiskError, LoadError, PagedGroup, PagedGroups, Space, StoredBatch, blocking, compute, put_index,
};
use sponge_store::{Changes, Records, Sorted};

/// The first byte of a value. These numbers are a stored format.
const BATCH: u8 = 0;
const PAGE: u8 = 1;

pub(crate) fn save_queue(items: &[Queued], space: &Space) -> Result<Sorted, DiskError> {
    let mut writer = Writer { changes: space.changes(), count: 0 };
    for item in items {
        writer.add(&item.with(item.batch.read()?))?;
    }
    Ok(writer.changes.into_sorted())
}

struct Writer {
    changes: Changes,
    count: usize,
}

impl Writer {
    fn add(&mut self, Item { batch, stamp }: &Item) -> Result<(), DiskError> {
        for group in PagedGroup::among(batch.attachments()) {
            blocking(|| group.pages.iter().try_for_each(|page| self.add_page(&group.token, page)))?;
        }
        compute(batch.bytes(), || {
            self.put(BATCH, |out| {
                put_timestamp(out, *stamp);
                batch.save(out);
            });
        });
        Ok(())
    }

    fn add_page(&mut self, token: &[u8], page: &Chunk) -> Result<(), DiskError> {
        let page = page.read()?;
        self.put(PAGE, |out| {
            put_prefixed(out, token);
            out.extend_from_slice(&page);
        });
        Ok(())
    }

    fn put(&mut self, kind: u8, rest: impl FnOnce(&mut Vec<u8>)) {
        self.count += 1;
        let value = |out: &mut Vec<u8>| {
            out.push(kind);
            rest(out);
        };
        self.changes.put(|out| put_index(out, self.count), value);
    }
}

/// Reads back what [`save_queue`] has written, a part at a time.
#[derive(Default)]
pub(crate) struct QueueLoader {
    pub items: Vec<Queued>,
    /// The groups of the next batch, each with its token.
    pages: Vec<(Bytes, Vec<Chunk>)>,
}

impl QueueLoader {
    pub fn load(&mut self, records: &Records, all: &PagedGroups, space: &Arc<Space>) -> Result<(), LoadError> {
        for (_, value) in records.iter() {
            let (reader, mut builder) = (&mut Reader::new(value), BatchBuilder::default());
            if reader.byte()? == PAGE {
                let (token, page) = (reader.prefixed()?, Chunk::new(reader.rest(), space)?);
                match self.pages.last_mut().filter(|(last, _)| last == token) {
                    Some((_, pages)) => pages.push(page),
                    None => self.pages.push((Bytes::copy_from_slice(token), vec![page])),
                }
                continue;
            }
            let stamp = reader.timestamp()?;
            builder.load(reader, |_| true)?;
            self.pages.drain(..).for_each(|(token, pages)| builder.attach(all.register(token, pages)));
            if let Some(batch) = builder.finish() {
                self.items.push(Item { batch: StoredBatch::new(batch, space)?.into(), stamp });
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use sponge_coders::{Pane, Row, Window};

    use super::*;

    #[test]
    fn a_large_group_comes_back_under_its_token() {
        let (space, mut builder) = (Space::temporary(1 << 20).unwrap(), BatchBuilder::default());
        let group = PagedGroups::default().add([b"one", b"two"].map(|page| Chunk::new(page, &space).unwrap()).into());
        builder.attach(group.clone());
        builder.push(Row { key: b"k", value: b"v", timestamp: 3, windows: Window::GLOBAL_LIST, pane: Pane::ONLY });
        let mut writer = Writer { changes: Changes::default(), count: 0 };
        writer.add(&Item { batch: builder.finish().unwrap(), stamp: 7 }).unwrap();

        let (pages, mut loader) = (PagedGroups::default(), QueueLoader::default());
        loader.load(&Changes::replay([writer.changes]).unwrap(), &pages, &space).unwrap();
        let [item] = &loader.items[..] else { panic!("one batch was saved") };
        assert_eq!((item.stamp, item.batch.at_hand().unwrap().value(0)), (7, &b"v"[..]));
        let read: Vec<_> = pages.find(&group.token).unwrap().pages.iter().map(|page| page.read().unwrap()).collect();
        assert_eq!(read, ["one", "two"]);
    }
}
