//! User state beyond the budget. Between two bundles, all of a partition's bags go to disk, and each comes back when a
//! bundle touches it: with its last page only, so that a bag may be larger than memory.

use sponge_coders::{DecodeError, Reader, put_prefixed, put_varint};

use super::{Bag, Inner, Span, UserState};
use crate::blocking::compute;
use crate::memory::{DiskError, Table};

/// The bags that are brought back at a time to be forgotten.
const AT_A_TIME: usize = 1024;

/// The first pages of a bag.
#[derive(Default, Clone, Copy)]
pub(super) struct SpilledPages {
    serial: u64,
    pub count: usize,
}

impl SpilledPages {
    fn name(self, page: usize) -> Vec<u8> {
        [self.serial.to_be_bytes(), (page as u64).to_be_bytes()].concat()
    }
}

pub(super) struct Disk {
    /// By window and key: where the first pages are, and then the last.
    bags: Table,
    pages: Table,
    count: usize,
}

fn name(window: &[u8], key: &[u8]) -> Vec<u8> {
    let mut name = Vec::with_capacity(window.len() + key.len() + 2);
    put_prefixed(&mut name, window);
    name.extend_from_slice(key);
    name
}

fn decode<'a>(name: &'a [u8], value: &[u8]) -> Result<(&'a [u8], &'a [u8], Bag), DecodeError> {
    let (name, value) = (&mut Reader::new(name), &mut Reader::new(value));
    let spilled = SpilledPages { serial: value.varint()? as u64, count: value.length()? };
    Ok((name.prefixed()?, name.rest(), Bag { spilled, pages: vec![value.rest().to_vec()] }))
}

impl Disk {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn discard(&self, spilled: SpilledPages) -> Result<(), DiskError> {
        (0..spilled.count).try_for_each(|page| self.pages.remove(&spilled.name(page)))
    }

    fn put(&mut self, name: &[u8], Bag { mut spilled, mut pages }: Bag, serial: u64) -> Result<(), DiskError> {
        let (last, mut value) = (pages.pop().unwrap_or_default(), Vec::new());
        if spilled.count == 0 {
            spilled.serial = serial;
        }
        for page in pages {
            self.pages.insert(&spilled.name(spilled.count), &page)?;
            spilled.count += 1;
        }
        [spilled.serial as i64, spilled.count as i64].into_iter().for_each(|number| put_varint(&mut value, number));
        value.extend(last);
        self.count += 1;
        self.bags.insert(name, &value)
    }
}

impl UserState {
    /// Counts what it holds, while none of that can go to disk.
    pub fn count(&mut self) {
        let inner = self.inner.lock();
        self.charge.set(inner.weight + inner.unsaved_bytes());
    }

    /// Only between transactions.
    pub fn keep_budget(&mut self) -> Result<(), DiskError> {
        let inner = &mut *self.inner.lock();
        self.charge.set(inner.weight + inner.unsaved_bytes());
        if inner.space.wants_back(inner.weight) {
            compute(inner.weight, || inner.spill())?;
            self.charge.set(inner.weight + inner.unsaved_bytes());
        }
        Ok(())
    }
}

impl Inner {
    fn spill(&mut self) -> Result<(), DiskError> {
        self.set_changes_aside()?;
        let space = &self.space;
        let disk =
            self.disk.get_or_insert_with(|| Disk { bags: Table::new(space), pages: Table::new(space), count: 0 });
        for (window, cells) in &mut self.windows {
            for (key, bag) in cells.extract_if(.., |key, _| window.len() + key.len() < Table::KEY_BYTES) {
                self.weight -= bag.weight(&key);
                disk.put(&name(window, &key), bag, space.serial())?;
            }
        }
        self.windows.retain(|_, cells| !cells.is_empty());
        Ok(())
    }

    /// Appends a page of a bag to `out`.
    pub(super) fn read(&self, bag: &Bag, page: usize, out: &mut Vec<u8>) -> Result<(), DiskError> {
        if let Some(index) = page.checked_sub(bag.spilled.count) {
            out.extend_from_slice(&bag.pages[index]);
            return Ok(());
        }
        let found = self.disk.as_ref().map_or(Ok(None), |disk| disk.pages.get(&bag.spilled.name(page)))?;
        out.extend_from_slice(&found.ok_or_else(|| self.space.error("a page of state is missing"))?);
        Ok(())
    }

    /// The disk, if it could have a bag with such a window and key.
    fn disk_for(&self, window: &[u8], key: &[u8]) -> Option<&Disk> {
        self.disk.as_ref().filter(|disk| !disk.is_empty() && window.len() + key.len() < Table::KEY_BYTES + 16)
    }

    fn take_back(&mut self, name: &[u8], value: &[u8]) -> Result<(), DiskError> {
        let (window, key, bag) = decode(name, value).map_err(|error| self.space.error(error))?;
        if let Some(disk) = &mut self.disk {
            disk.bags.remove(name)?;
            disk.count -= 1;
        }
        self.weight += bag.weight(key);
        self.cells(window).1.insert(key.to_vec(), bag);
        Ok(())
    }

    /// Brings a bag back from disk, if it is there.
    pub(super) fn recall(&mut self, window: &[u8], key: &[u8]) -> Result<(), DiskError> {
        let is_away = || self.windows.get(window).is_none_or(|cells| !cells.contains_key(key));
        let Some(disk) = self.disk_for(window, key).filter(|_| is_away()) else { return Ok(()) };
        let name = name(window, key);
        disk.bags.get(&name)?.map_or(Ok(()), |value| self.take_back(&name, &value))
    }

    pub(super) fn recall_span(&mut self, window: &[u8], span: &Span) -> Result<(), DiskError> {
        let Some(disk) = self.disk_for(window, &span.end).filter(|_| !span.is_empty()) else { return Ok(()) };
        // A continuation token can be a key that is too long for the disk. No key there lies between it and its start.
        let (start, mut found) = (&span.start[..span.start.len().min(Table::KEY_BYTES)], Vec::new());
        disk.bags.range(&name(window, start), Some(&name(window, &span.end)), |name, value| {
            found.push((name.to_vec(), value.to_vec()));
            Ok(true)
        })?;
        found.iter().try_for_each(|(name, value)| self.take_back(name, value))
    }

    /// Brings back some bags of `window`, from the name `next` on. Leaves that at the first of the others, if any.
    pub(super) fn recall_some(&mut self, window: &[u8], next: &mut Option<Vec<u8>>) -> Result<(), DiskError> {
        let (prefix, start, mut found) = (name(window, &[]), next.take(), Vec::new());
        let Some(disk) = self.disk_for(window, &[]) else { return Ok(()) };
        disk.bags.scan(start.as_ref().unwrap_or(&prefix), |name, value| {
            let is_wanted = name.starts_with(&prefix);
            match found.len() {
                AT_A_TIME => *next = is_wanted.then(|| name.to_vec()),
                _ => found.extend(is_wanted.then(|| (name.to_vec(), value.to_vec()))),
            }
            Ok(is_wanted && next.is_none())
        })?;
        found.iter().try_for_each(|(name, value)| self.take_back(name, value))
    }

    /// Visits each bag that is on disk, with its window and key.
    pub(super) fn for_each_on_disk(
        &self,
        mut visit: impl FnMut(&[u8], &[u8], &Bag) -> Result<(), DiskError>,
    ) -> Result<(), DiskError> {
        let Some(disk) = &self.disk else { return Ok(()) };
        disk.bags.scan(&[], |name, value| {
            let (window, key, bag) = decode(name, value).map_err(|error| self.space.error(error))?;
            visit(window, key, &bag).map(|()| true)
        })
    }
}
