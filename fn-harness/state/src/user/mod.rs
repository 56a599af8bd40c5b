//! The user state of a partition.
//!
//! Every kind of state is a range of bags in one ordered map per window: a bag is one, a multimap has one for each
//! map key, and an ordered list one for each sort key. A bundle writes in place and keeps an undo log.

mod disk;
mod filter;
mod saved;
mod summary;
mod suspended;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use sponge_coders::{Reader, Window, put_prefixed, put_timestamp};
use sponge_store::Changes;

use self::disk::{Disk, SpilledPages};
pub use self::summary::Summary;
pub use self::suspended::Writes;
use crate::cache::{fresh_token, spellings};
use crate::memory::{Charge, DiskError, Space};
use crate::page::{PAGE_BYTES, Page, Refusal, page, position};

/// A page of a bag takes no more once it has this much. A checkpoint rewrites whole pages.
const BAG_PAGE_BYTES: usize = 16 << 10;

/// About what a bag takes in memory, besides its key and its values.
const BAG_BYTES: usize = 160;

/// One state of one key and window, each in the SDK's encoding.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs)]
pub struct Cell<'a> {
    pub state: &'a str,
    pub key: &'a [u8],
    pub window: &'a [u8],
}

/// The part of a cell that a request is about.
#[derive(Debug, Clone)]
pub enum Part<'a> {
    /// All of a bag.
    Bag,
    /// The values of this key of a multimap.
    MapValues(&'a [u8]),
    /// The keys of a multimap.
    MapKeys,
    /// A range of the sort keys of an ordered list, or else all of it.
    List(Option<Range<i64>>),
}

/// What a request does.
#[derive(Debug, Clone, Copy)]
pub enum Access<'a> {
    /// Reads the page with this continuation token.
    Read(&'a [u8]),
    /// Adds encoded values.
    Append(&'a [u8]),
    /// Removes all values.
    Clear,
}

/// An encoded key of a multimap, and its values one after another.
pub type Entry = (Vec<u8>, Vec<u8>);

/// Pages that each end where an append did, since values cannot be told apart.
#[derive(Default)]
struct Bag {
    /// Its first pages, if those are on disk.
    spilled: SpilledPages,
    /// The others. At least the last page is here.
    pages: Vec<Vec<u8>>,
}

impl Bag {
    fn len(&self) -> usize {
        self.spilled.count + self.pages.len()
    }

    fn weight(&self, key: &[u8]) -> usize {
        BAG_BYTES + key.len() + self.pages.iter().map(Vec::len).sum::<usize>()
    }
}

type Cells = BTreeMap<Vec<u8>, Bag>;
/// The keys from the first up to the second.
type Span = Range<Vec<u8>>;

enum Undo {
    /// Cut the bag back to this many pages, the last of this length.
    Append(usize, usize),
    Clear(Bag),
}

struct Inner {
    /// The bags that are in memory. No bag is both here and on disk.
    windows: HashMap<Bytes, Cells>,
    disk: Option<Disk>,
    undo: Vec<(Bytes, Vec<u8>, Undo)>,
    /// The number of the transaction that may write.
    fence: u64,
    /// `None` until the first checkpoint.
    touched: Option<saved::Touched>,
    /// What the next checkpoint needs of bags that have gone to disk since the last.
    pending: Option<Changes>,
    space: Arc<Space>,
    /// Of the bags in memory, with those that the undo log holds.
    weight: usize,
}

/// The bags, maps and lists of all keys of one partition.
pub struct UserState {
    inner: Arc<Mutex<Inner>>,
    token: Bytes,
    charge: Charge,
}

impl UserState {
    /// With nothing in it.
    pub fn new(space: &Arc<Space>) -> Self {
        let (windows, disk, undo, fence, touched, pending, weight) = Default::default();
        let inner = Inner { windows, disk, undo, fence, touched, pending, space: space.clone(), weight };
        Self { inner: Arc::new(Mutex::new(inner)), token: fresh_token(), charge: space.charge(0) }
    }

    /// The transaction is valid until the next commit or roll-back.
    pub fn begin(&self) -> Transaction {
        Transaction { inner: self.inner.clone(), fence: self.inner.lock().fence, token: self.token.clone() }
    }

    /// Ends the transaction, and keeps its writes.
    pub fn commit(&mut self) -> Result<(), DiskError> {
        let writes = self.suspend();
        self.settle(writes)
    }

    /// Ends the transaction, and undoes its writes.
    pub fn roll_back(&mut self) {
        let writes = self.suspend();
        self.revoke(writes);
    }

    /// Disowns what SDKs have cached, because keys are about to move between them.
    pub fn rotate_token(&mut self) {
        self.token = fresh_token();
    }

    /// Drops all state of a window that has expired.
    pub fn forget(&mut self, window: &Window) -> Result<(), DiskError> {
        let mut inner = self.inner.lock();
        for spelling in spellings(window).into_iter().map(Bytes::from) {
            let mut next = None;
            loop {
                inner.recall_some(&spelling, &mut next)?;
                for (key, bag) in inner.windows.remove(&spelling).into_iter().flatten() {
                    inner.settle(spelling.clone(), key, &Undo::Clear(bag))?;
                }
                if next.is_none() {
                    break;
                }
            }
        }
        Ok(())
    }
}

/// One attempt's access to the store.
pub struct Transaction {
    inner: Arc<Mutex<Inner>>,
    fence: u64,
    token: Bytes,
}

impl Transaction {
    /// What an SDK may cache the state under.
    pub fn cache_token(&self) -> Bytes {
        self.token.clone()
    }

    /// Whether no key has any state.
    pub fn is_blank(&self) -> bool {
        let inner = self.inner.lock();
        inner.windows.values().all(Cells::is_empty) && inner.disk.as_ref().is_none_or(Disk::is_empty)
    }

    fn lock(&self) -> Result<MutexGuard<'_, Inner>, Refusal> {
        Some(self.inner.lock()).filter(|inner| inner.fence == self.fence).ok_or("the bundle has been given up".into())
    }

    /// A page of the entries of a multimap, and the token for the next.
    pub fn entries(&self, at: Cell<'_>, from: &[u8]) -> Result<(Vec<Entry>, Bytes), Refusal> {
        let (prefix, mut entries) = (cell(at.state, at.key), Vec::new());
        let next = self.lock()?.scan(at.window, starting_with(&prefix), from, |inner, key, bag| {
            let (_, values) = entries.push_mut((key[prefix.len()..].to_vec(), Vec::new()));
            inner.read_all(bag, values)?;
            Ok(key.len() + values.len())
        })?;
        Ok((entries, next))
    }

    /// Answers a request. The answer to a write is empty.
    pub fn serve(&self, at: Cell<'_>, part: Part<'_>, access: Access<'_>) -> Result<Page, Refusal> {
        let (inner, prefix) = (&mut *self.lock()?, cell(at.state, at.key));
        match (part, access) {
            (Part::Bag, _) => inner.bag(at.window, prefix, access),
            (Part::MapValues(map_key), _) => inner.bag(at.window, [&prefix, map_key].concat(), access),
            (Part::MapKeys, _) => inner.range(at.window, starting_with(&prefix), access, |_, key, _, out| {
                out.extend_from_slice(&key[prefix.len()..]);
                Ok(())
            }),
            (Part::List(_), Access::Append(entries)) => inner.insert_ordered(at.window, &prefix, entries),
            (Part::List(range), _) => {
                let span = range.map_or(starting_with(&prefix), |range| {
                    ordered(&prefix, range.start)..ordered(&prefix, range.end.max(range.start))
                });
                inner.range(at.window, span, access, |inner, _, bag, out| inner.read_all(bag, out))
            }
        }
    }
}

/// The key of a bag, which also starts those of a multimap's or a list's bags.
fn cell(state: &str, key: &[u8]) -> Vec<u8> {
    let mut cell = Vec::with_capacity(state.len() + key.len() + 4);
    put_prefixed(&mut cell, state.as_bytes());
    put_prefixed(&mut cell, key);
    cell.push(0);
    cell
}

fn starting_with(cell: &[u8]) -> Span {
    cell.to_vec()..[&cell[..cell.len() - 1], &[1]].concat()
}

fn ordered(cell: &[u8], sort_key: i64) -> Vec<u8> {
    let mut key = cell.to_vec();
    put_timestamp(&mut key, sort_key);
    key
}

impl Inner {
    /// A request's bytes share its whole message, so the map keeps a copy.
    fn cells(&mut self, window: &[u8]) -> (Bytes, &mut Cells) {
        let own =
            self.windows.get_key_value(window).map_or_else(|| Bytes::copy_from_slice(window), |(own, _)| own.clone());
        (own.clone(), self.windows.entry(own).or_default())
    }

    /// Takes note of a write that is there to stay.
    fn settle(&mut self, window: Bytes, key: Vec<u8>, undo: &Undo) -> Result<(), DiskError> {
        if let Undo::Clear(bag) = undo {
            self.weight -= bag.weight(&key);
            self.disk.iter().try_for_each(|disk| disk.discard(bag.spilled))?;
        }
        self.touch(window, key, undo);
        Ok(())
    }

    fn read_all(&self, bag: &Bag, out: &mut Vec<u8>) -> Result<(), DiskError> {
        (0..bag.len()).try_for_each(|page| self.read(bag, page, out))
    }

    fn bag(&mut self, window: &[u8], key: Vec<u8>, access: Access<'_>) -> Result<Page, Refusal> {
        self.recall(window, &key)?;
        let bag = self.windows.get(window).and_then(|cells| cells.get(&key));
        match (access, bag) {
            (Access::Read(_), None) => {}
            (Access::Read(token), Some(bag)) => {
                return Ok(page(position(token)..bag.len(), |page, out| self.read(bag, page, out))?);
            }
            (Access::Append(data), _) => self.append(window, key, data),
            (Access::Clear, _) => self.clear_bag(window, key),
        }
        Ok(Page::default())
    }

    fn clear_bag(&mut self, window: &[u8], key: Vec<u8>) {
        let (window, cells) = self.cells(window);
        let cleared = cells.remove(&key);
        self.undo.extend(cleared.map(|bag| (window, key, Undo::Clear(bag))));
    }

    /// Reads or clears many bags.
    fn range(
        &mut self,
        window: &[u8],
        span: Span,
        access: Access<'_>,
        write: impl Fn(&Self, &[u8], &Bag, &mut Vec<u8>) -> Result<(), DiskError>,
    ) -> Result<Page, Refusal> {
        let from = match access {
            Access::Read(token) => token,
            Access::Clear => return self.clear(window, span),
            Access::Append(_) => return Err("nothing can be appended to the keys of a multimap".into()),
        };
        let mut data = Vec::new();
        let continuation_token = self.scan(window, span, from, |inner, key, bag| {
            let before = data.len();
            write(inner, key, bag, &mut data).map(|()| data.len() - before)
        })?;
        Ok(Page { continuation_token, data: data.into() })
    }

    /// Visits bags until the sizes that `visit` returns fill a page. The token for the next page is its first key.
    fn scan(
        &mut self,
        window: &[u8],
        span: Span,
        from: &[u8],
        mut visit: impl FnMut(&Self, &[u8], &Bag) -> Result<usize, DiskError>,
    ) -> Result<Bytes, DiskError> {
        let (from, mut size) = (from.to_vec(), 0);
        let span = if span.contains(&from) { from..span.end } else { span };
        self.recall_span(window, &span)?;
        for (key, bag) in self.windows.get(window).map(|cells| cells.range(span)).into_iter().flatten() {
            if size >= PAGE_BYTES {
                return Ok(key.clone().into());
            }
            size += visit(self, key, bag)?;
        }
        Ok(Bytes::new())
    }

    /// The bag must not be on disk.
    fn append(&mut self, window: &[u8], key: Vec<u8>, data: &[u8]) {
        let (window, cells) = self.cells(window);
        let bag = cells.entry(key.clone()).or_default();
        let (had, pages) = (bag.len(), &mut bag.pages);
        let undo = Undo::Append(had, pages.last().map_or(0, Vec::len));
        match pages.last_mut() {
            Some(page) if page.len() < BAG_PAGE_BYTES => page.extend_from_slice(data),
            _ => {
                pages.reserve_exact(pages.len().max(1) * usize::from(pages.len() == pages.capacity()));
                pages.push(data.to_vec());
            }
        }
        self.weight += data.len() + if had == 0 { BAG_BYTES + key.len() } else { 0 };
        self.undo.push((window, key, undo));
    }

    /// Each entry is a sort key, and a value behind its length.
    fn insert_ordered(&mut self, window: &[u8], cell: &[u8], entries: &[u8]) -> Result<Page, Refusal> {
        let reader = &mut Reader::new(entries);
        while !reader.is_empty() {
            let key = ordered(cell, Reader::new(reader.rest()).varint()?);
            let entry = reader.span(|reader| reader.varint().and_then(|_| reader.prefixed()))?;
            self.recall(window, &key)?;
            self.append(window, key, entry);
        }
        Ok(Page::default())
    }

    fn clear(&mut self, window: &[u8], span: Span) -> Result<Page, Refusal> {
        self.recall_span(window, &span)?;
        let (window, cells) = self.cells(window);
        let cleared: Vec<_> = cells.extract_if(span, |_, _| true).collect();
        self.undo.extend(cleared.into_iter().map(|(key, bag)| (window.clone(), key, Undo::Clear(bag))));
        Ok(Page::default())
    }
}
