//! User state in a checkpoint: one record for each page of each bag, so that a bag that grows adds only its end.

use bytes::Bytes;
use sponge_coders::{Reader, put_prefixed};
use sponge_store::Changes;

use super::{BAG_BYTES, Bag, Inner, Undo, UserState};
use crate::key_groups::KeyGroups;
use crate::memory::DiskError;
use crate::records::{LoadError, Tag, put_index};

/// For each bag that has changed, its first page that has, and the most pages that a checkpoint may have of it.
pub(super) type Touched = foldhash::HashMap<(Bytes, Vec<u8>), (usize, usize)>;

impl Inner {
    pub(super) fn touch(&mut self, window: Bytes, key: Vec<u8>, undo: &Undo) {
        let Some(touched) = &mut self.touched else { return };
        let (first, had) = match undo {
            Undo::Append(pages, _) => (pages.saturating_sub(1), *pages),
            Undo::Clear(bag) => (0, bag.len()),
        };
        let (earliest, _) = touched.entry((window, key)).or_insert((first, had));
        *earliest = first.min(*earliest);
    }

    /// What it keeps in memory for the next checkpoint.
    pub(super) fn unsaved_bytes(&self) -> usize {
        self.touched.as_ref().map_or(0, |touched| touched.len() * BAG_BYTES)
            + self.pending.as_ref().map_or(0, Changes::held)
    }

    fn write(
        &self,
        (window, key, bag): (&[u8], &[u8], &Bag),
        (first, had): (usize, usize),
        changes: &mut Changes,
    ) -> Result<(), DiskError> {
        for page in first..had.max(bag.len()) {
            let name = Tag::Page.then(|out| {
                put_prefixed(out, window);
                put_prefixed(out, key);
                put_index(out, page);
            });
            let mut read = Ok(());
            if page < bag.len() {
                changes.put(name, |out| read = self.read(bag, page, out))
            } else {
                changes.remove(name)
            }
            read?;
        }
        Ok(())
    }

    fn write_touched(&mut self, changes: &mut Changes) -> Result<(), DiskError> {
        for ((window, key), pages) in self.touched.replace(Touched::default()).into_iter().flatten() {
            let bag = self.windows.get(&window).and_then(|cells| cells.get(&key));
            self.write((&window, &key, bag.unwrap_or(&Bag::default())), pages, changes)?;
        }
        Ok(())
    }

    /// Writes out what has changed, before the bags go to disk.
    pub(super) fn set_changes_aside(&mut self) -> Result<(), DiskError> {
        if self.touched.is_some() {
            let mut pending = self.pending.take().unwrap_or_else(|| self.space.changes());
            self.write_touched(&mut pending)?;
            self.pending = Some(pending);
        }
        Ok(())
    }
}

impl UserState {
    /// Writes the pages that have changed since the last call or, the first time, all of them.
    pub fn save(&mut self, changes: &mut Changes) -> Result<(), DiskError> {
        let inner = &mut *self.inner.lock();
        if inner.touched.is_none() {
            for (window, cells) in &inner.windows {
                cells.iter().try_for_each(|(key, bag)| inner.write((window, key, bag), (0, 0), changes))?;
            }
            inner.for_each_on_disk(|window, key, bag| inner.write((window, key, bag), (0, 0), changes))?;
        }
        changes.append(inner.pending.take().unwrap_or_default());
        inner.write_touched(changes)
    }

    /// Has the next [`Self::save`] write every page.
    pub fn unsave(&mut self) {
        let mut inner = self.inner.lock();
        (inner.touched, inner.pending) = (None, None);
    }

    /// The pages of a bag must come in order.
    pub fn load(&mut self, name: &mut Reader<'_>, page: &[u8], groups: &KeyGroups) -> Result<(), LoadError> {
        let (window, key) = (name.prefixed()?, name.prefixed()?);
        let cell = &mut Reader::new(key);
        if groups.has(cell.prefixed().and_then(|_| cell.prefixed())?) {
            let (mut inner, is_first) = (self.inner.lock(), name.array()? == 0_u64.to_be_bytes());
            if !is_first {
                inner.recall(window, key)?;
            }
            let pages = &mut inner.cells(window).1.entry(key.into()).or_default().pages;
            let overhead = if pages.is_empty() { BAG_BYTES + key.len() } else { 0 };
            pages.reserve_exact(usize::from(pages.is_empty()));
            pages.push(page.into());
            inner.weight += overhead + page.len();
        }
        Ok(())
    }
}
