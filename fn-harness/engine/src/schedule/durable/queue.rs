//! The input of a lane in a checkpoint: one record for each batch, with its stamp and the large groups that it names.

use std::sync::Arc;

use bytes::Bytes;
use sponge_coders::{BatchBuilder, DecodeError, Reader, put_prefixed, put_timestamp, put_varint};
use sponge_store::{Changes, Records};

use crate::saved::{Groups, put_index};
use crate::state::{PagedGroup, Pages};
use crate::step::Item;

pub(super) fn save(items: &[Item]) -> Changes {
    let mut changes = Changes::default();
    for (index, Item { batch, stamp }) in items.iter().enumerate() {
        let value = |out: &mut Vec<u8>| {
            put_timestamp(out, *stamp);
            batch.save(out);
            for group in batch.attachments().iter().filter_map(|each| each.downcast_ref::<PagedGroup>()) {
                put_prefixed(out, &group.token);
                put_varint(out, group.pages.len() as i64);
                group.pages.iter().for_each(|page| put_prefixed(out, page));
            }
        };
        changes.put(|out| put_index(out, index), value);
    }
    changes
}

pub(super) fn load(records: &Records, groups: &Groups, all_pages: &Pages) -> Result<Vec<Item>, DecodeError> {
    let mut items = Vec::new();
    for (_, value) in records.iter() {
        let (reader, mut builder) = (&mut Reader::new(value), BatchBuilder::default());
        let stamp = reader.timestamp()?;
        builder.load(reader, |key| groups.has(key))?;
        while !reader.is_empty() {
            let token = Bytes::copy_from_slice(reader.prefixed()?);
            let pages = (0..reader.length()?).map(|_| reader.prefixed().map(Bytes::copy_from_slice));
            let group: Arc<PagedGroup> = all_pages.register(token, pages.collect::<Result<_, _>>()?);
            builder.attach(group);
        }
        items.extend(builder.finish().map(|batch| Item { batch, stamp }));
    }
    Ok(items)
}

#[cfg(test)]
mod tests {
    use sponge_coders::{Pane, Row, Window};

    use super::*;

    #[test]
    fn a_large_group_comes_back_under_its_token() {
        let (group, mut builder) = (Pages::default().add(vec!["one".into(), "two".into()]), BatchBuilder::default());
        builder.attach(group.clone());
        builder.push(Row { key: b"k", value: b"v", timestamp: 3, windows: Window::GLOBAL_LIST, pane: Pane::ONLY });
        let saved = save(&[Item { batch: builder.finish().unwrap(), stamp: 7 }]);

        let pages = Pages::default();
        let items = load(&Records::after(&[saved]), &Groups::ALL, &pages).unwrap();
        assert_eq!((items.len(), items[0].stamp, items[0].batch.value(0)), (1, 7, &b"v"[..]));
        assert_eq!(pages.register(group.token.clone(), Vec::new()).pages, group.pages);
    }
}
