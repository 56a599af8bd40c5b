//! User state in a checkpoint: one record for each page of each bag, so that a bag that grows adds only its end.

use bytes::Bytes;
use sponge_coders::{DecodeError, Reader, put_prefixed};
use sponge_store::Changes;

use super::{Inner, Store, Undo};
use crate::saved::{Groups, Tag, put_index};

/// For each bag that has changed, its first page that has, and the most pages that a checkpoint may have of it.
pub(super) type Touched = foldhash::HashMap<(Bytes, Vec<u8>), (usize, usize)>;

impl Inner {
    /// Takes note of a write that is there to stay.
    pub(super) fn touch(&mut self, window: Bytes, key: Vec<u8>, undo: &Undo) {
        let Some(touched) = &mut self.touched else { return };
        let (first, had) = match undo {
            Undo::Append(pages, _) => (pages.saturating_sub(1), *pages),
            Undo::Clear(bag) => (0, bag.len()),
        };
        let (earliest, _) = touched.entry((window, key)).or_insert((first, had));
        *earliest = first.min(*earliest);
    }
}

impl Store {
    pub fn save(&mut self, changes: &mut Changes) {
        let inner = &mut *self.inner.lock();
        let mut write = |window: &[u8], key: &[u8], bag: &[Vec<u8>], (first, had): (usize, usize)| {
            for page in first..had.max(bag.len()) {
                let name = Tag::Page.then(|out| {
                    put_prefixed(out, window);
                    put_prefixed(out, key);
                    put_index(out, page);
                });
                match bag.get(page) {
                    Some(page) => changes.put(name, |out| out.extend_from_slice(page)),
                    None => changes.remove(name),
                }
            }
        };
        let Some(touched) = inner.touched.replace(Touched::default()) else {
            for (window, cells) in &inner.windows {
                cells.iter().for_each(|(key, bag)| write(window, key, bag, (0, 0)));
            }
            return;
        };
        for ((window, key), pages) in touched {
            let bag = inner.windows.get(&window).and_then(|cells| cells.get(&key));
            write(&window, &key, bag.map_or(&[], |bag| bag), pages);
        }
    }

    /// The pages of a bag must come in order.
    pub fn load(&mut self, name: &mut Reader<'_>, page: &[u8], groups: &Groups) -> Result<(), DecodeError> {
        let (window, key) = (name.prefixed()?, name.prefixed()?);
        let cell = &mut Reader::new(key);
        if groups.has(cell.prefixed().and_then(|_| cell.prefixed())?) {
            let mut inner = self.inner.lock();
            let bag = inner.cells(window).1.entry(key.into()).or_insert_with(|| Vec::with_capacity(1));
            bag.push(page.into());
        }
        Ok(())
    }
}
