//! The input of a partition in a checkpoint: a record for each batch, after one for each page of the large groups it names.

use std::sync::Arc;

use bytes::Bytes;
use sponge_coders::{BatchBuilder, Reader, put_prefixed, put_timestamp};
use sponge_operator::{Item, Queued};
use sponge_state::{
    Chunk, Files, Key, Owner, PagedGroup, PagedGroups, Space, StateError, StoredBatch, Tag, Transaction, Tree,
};

/// The first byte of a value. These numbers are a stored format, and the values are the same in version 1.
const BATCH: u8 = 0;
const PAGE: u8 = 1;

/// The records of each of a task's `queues`. They share their files: small queues that each had their own would be many
/// files, or else pass through the coordinator as records.
pub(crate) fn save_queues(queues: &[&[Queued]], files: &Arc<Files>) -> Result<Vec<Tree>, StateError> {
    let (mut records, mut ranges) = (Transaction::for_sorting(files), Vec::new());
    for (index, items) in (0..).zip(queues) {
        let prefix = Key::new(Tag::Input).number(index);
        put_queue(&mut records, &prefix, items)?;
        ranges.push(prefix.range());
    }
    records.into_tree().divide(&ranges)
}

fn put_queue(records: &mut Transaction, prefix: &Key, items: &[Queued]) -> Result<(), StateError> {
    let mut put = |value: &[u8]| {
        let name = prefix.clone().number(records.next_serial());
        records.put_new(&name, Owner::SHARED, value)
    };
    for Item { batch, stamp } in items {
        for group in PagedGroup::among(batch.attachments()) {
            for page in &group.pages {
                let mut value = vec![PAGE];
                put_prefixed(&mut value, &group.token);
                value.extend_from_slice(&page.read()?);
                put(&value)?;
            }
        }
        let mut value = vec![BATCH];
        put_timestamp(&mut value, *stamp);
        batch.read()?.save(&mut value);
        put(&value)?;
    }
    Ok(())
}

/// Reads back the values that [`save_queues`] has written, in their order.
#[derive(Default)]
pub(crate) struct QueueLoader {
    /// The groups of the next batch, each with its token.
    pages: Vec<(Bytes, Vec<Chunk>)>,
}

impl QueueLoader {
    /// `None` for a value that only prepares the next.
    pub fn load(&mut self, value: &[u8], all: &PagedGroups, space: &Arc<Space>) -> Result<Option<Queued>, StateError> {
        let (reader, mut builder) = (&mut Reader::new(value), BatchBuilder::default());
        if reader.byte()? == PAGE {
            let (token, page) = (reader.prefixed()?, Chunk::new(reader.rest(), space)?);
            match self.pages.last_mut().filter(|(last, _)| last == token) {
                Some((_, pages)) => pages.push(page),
                None => self.pages.push((Bytes::copy_from_slice(token), vec![page])),
            }
            return Ok(None);
        }
        let stamp = reader.timestamp()?;
        builder.load(reader, |_| true)?;
        self.pages.drain(..).for_each(|(token, pages)| builder.attach(all.register(token, pages)));
        builder.finish().map(|batch| Ok(Item { batch: StoredBatch::new(batch, space)?.into(), stamp })).transpose()
    }
}

#[cfg(test)]
mod tests {
    use sponge_coders::{Pane, Row, Window};
    use sponge_state::{KeyGroups, StateFile};

    use super::*;

    #[test]
    fn queues_share_their_files_and_each_comes_back_alone() {
        let space = Space::temporary(1 << 30).unwrap();
        let files = Files::new(space.clone());
        let item = |stamp, value: &[u8]| {
            let mut builder = BatchBuilder::default();
            builder.push(Row { key: b"k", value, timestamp: 0, windows: Window::GLOBAL_LIST, pane: Pane::ONLY });
            Item { batch: builder.finish().unwrap(), stamp }.queued(&space)
        };
        let stamps = [vec![1], vec![], vec![3, 2], vec![4]];
        for (bytes, file_count) in [(10, 0), (10_000, 1)] {
            let queue = |stamps: &Vec<_>| Vec::from_iter(stamps.iter().map(|&stamp| item(stamp, &vec![0; bytes])));
            let queues = stamps.each_ref().map(queue);
            let mut trees = save_queues(&queues.each_ref().map(Vec::as_slice), &files).unwrap();
            assert_eq!(StateFile::distinct(trees.iter().flat_map(Tree::files)).len(), file_count);
            for (tree, expected) in trees.iter_mut().zip(&stamps) {
                let saved = tree.save().unwrap();
                assert!(file_count == 0 || saved.recent.is_empty());
                let loaded = Transaction::over(Tree::load(&saved, KeyGroups::ALL, &files, None).unwrap());
                let records = loaded.scan(Key::new(Tag::Input).range()).unwrap().take(usize::MAX).unwrap();
                let load = |value: &[u8]| QueueLoader::default().load(value, &PagedGroups::default(), &space).unwrap();
                assert_eq!(&Vec::from_iter(records.iter().map(|it| load(&it.value).unwrap().stamp)), expected);
            }
        }
    }

    #[test]
    fn a_large_group_comes_back_under_its_token() {
        let (space, mut builder) = (Space::temporary(1 << 20).unwrap(), BatchBuilder::default());
        let group = PagedGroups::default().add([b"one", b"two"].map(|page| Chunk::new(page, &space).unwrap()).into());
        builder.attach(group.clone());
        builder.push(Row { key: b"k", value: b"v", timestamp: 3, windows: Window::GLOBAL_LIST, pane: Pane::ONLY });
        let item = Item { batch: builder.finish().unwrap(), stamp: 7 }.queued(&space);
        let saved = Transaction::over(save_queues(&[&[item]], &Files::new(space.clone())).unwrap().remove(0));

        let (pages, mut loader) = (PagedGroups::default(), QueueLoader::default());
        let records = saved.scan(Key::new(Tag::Input).range()).unwrap().take(usize::MAX).unwrap();
        let items =
            Vec::from_iter(records.iter().filter_map(|record| loader.load(&record.value, &pages, &space).unwrap()));
        let [item] = &items[..] else { panic!("one batch was saved") };
        assert_eq!((item.stamp, item.batch.at_hand().unwrap().value(0)), (7, &b"v"[..]));
        let read: Vec<_> = pages.find(&group.token).unwrap().pages.iter().map(|page| page.read().unwrap()).collect();
        assert_eq!(read, ["one", "two"]);
    }
}
