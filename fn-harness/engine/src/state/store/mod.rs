//! The user state of a lane.
//!
//! Every kind of state is a range of bags in one ordered map per window: a bag is one, a multimap has one for each
//! map key, and an ordered list one for each sort key. A bundle writes in place and keeps an undo log.

mod saved;

use std::collections::{BTreeMap, HashMap};
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use sponge_coders::{DecodeError, Reader, Window, put_prefixed, put_timestamp};
use sponge_proto::fn_api::StateGetResponse;
use sponge_proto::fn_api::state_key::{MultimapEntriesUserState, Type};
use sponge_proto::fn_api::state_request::Request;
use sponge_proto::fn_api::state_response::Response;

use super::entries::Entry;
use super::{PAGE_BYTES, fresh_token, page, position, spellings};

/// A page of a bag takes no more once it has this much. A checkpoint rewrites whole pages.
const BAG_PAGE_BYTES: usize = 16 << 10;

/// Pages that each end where an append did, since values cannot be told apart.
type Bag = Vec<Vec<u8>>;
type Cells = BTreeMap<Vec<u8>, Bag>;
type Span = (Bound<Vec<u8>>, Bound<Vec<u8>>);

enum Undo {
    /// Cut the bag back to this many pages, the last of this length.
    Append(usize, usize),
    Clear(Bag),
}

#[derive(Default)]
struct Inner {
    windows: HashMap<Bytes, Cells>,
    undo: Vec<(Bytes, Vec<u8>, Undo)>,
    /// The number of the transaction that may write.
    fence: u64,
    /// `None` until the first checkpoint.
    touched: Option<saved::Touched>,
}

pub(crate) struct Store {
    inner: Arc<Mutex<Inner>>,
    token: Bytes,
}

impl Default for Store {
    fn default() -> Self {
        Self { inner: Arc::default(), token: fresh_token() }
    }
}

impl Store {
    /// The transaction is valid until the next commit or roll-back.
    pub fn begin(&self) -> Transaction {
        Transaction { inner: self.inner.clone(), fence: self.inner.lock().fence, token: self.token.clone() }
    }

    pub fn commit(&mut self) {
        let mut inner = self.inner.lock();
        inner.fence += 1;
        for (window, key, undo) in std::mem::take(&mut inner.undo) {
            inner.touch(window, key, &undo);
        }
    }

    /// Also disowns what the SDK has cached, which may include the writes that are undone.
    pub fn roll_back(&mut self) {
        let inner = &mut *self.inner.lock();
        (self.token, inner.fence) = (fresh_token(), inner.fence + 1);
        while let Some((window, key, undo)) = inner.undo.pop() {
            let cells = inner.windows.entry(window).or_default();
            match undo {
                Undo::Clear(bag) => drop(cells.insert(key, bag)),
                Undo::Append(0, _) => drop(cells.remove(&key)),
                Undo::Append(pages, last) => {
                    let bag = cells.entry(key).or_default();
                    bag.truncate(pages);
                    bag[pages - 1].truncate(last);
                }
            }
        }
    }

    /// Disowns what SDKs have cached, because keys are about to move between them.
    pub fn rotate_token(&mut self) {
        self.token = fresh_token();
    }

    pub fn forget(&mut self, window: &Window) {
        let mut inner = self.inner.lock();
        for spelling in spellings(window) {
            let Some((window, cells)) = inner.windows.remove_entry(&spelling[..]) else { continue };
            cells.into_iter().for_each(|(key, bag)| inner.touch(window.clone(), key, &Undo::Clear(bag)));
        }
    }
}

/// One attempt's access to the store.
pub(crate) struct Transaction {
    inner: Arc<Mutex<Inner>>,
    fence: u64,
    token: Bytes,
}

impl Transaction {
    pub(super) fn cache_token(&self) -> Bytes {
        self.token.clone()
    }

    pub(super) fn is_blank(&self) -> bool {
        self.inner.lock().windows.values().all(Cells::is_empty)
    }

    /// A page of the entries of a multimap, and the token for the next.
    pub(super) fn entries(&self, at: &MultimapEntriesUserState, from: &[u8]) -> (Vec<Entry>, Bytes) {
        let (prefix, mut entries) = (cell(&at.user_state_id, &at.key), Vec::new());
        let next = self.inner.lock().scan(&at.window, starting_with(&prefix), from, |key, bag| {
            entries.push((key[prefix.len()..].to_vec(), bag.concat()));
            key.len() + bag.iter().map(Vec::len).sum::<usize>()
        });
        (entries, next)
    }

    pub(super) fn serve(&self, key: Type, request: Request) -> Result<Response, String> {
        let inner = &mut *self.inner.lock();
        if inner.fence != self.fence {
            return Err("the bundle has been given up".into());
        }
        match key {
            Type::BagUserState(at) => Ok(inner.bag(&at.window, cell(&at.user_state_id, &at.key), request)),
            Type::MultimapUserState(at) => {
                Ok(inner.bag(&at.window, [&cell(&at.user_state_id, &at.key)[..], &at.map_key].concat(), request))
            }
            Type::MultimapKeysUserState(at) => {
                let prefix = cell(&at.user_state_id, &at.key);
                let write_key = |key: &[u8], _: &Bag, out: &mut Vec<u8>| out.extend_from_slice(&key[prefix.len()..]);
                inner.range(&at.window, starting_with(&prefix), request, write_key)
            }
            Type::MultimapEntriesUserState(at) if matches!(request, Request::Clear(_)) => {
                Ok(inner.clear(&at.window, starting_with(&cell(&at.user_state_id, &at.key))))
            }
            Type::OrderedListUserState(at) => {
                let prefix = cell(&at.user_state_id, &at.key);
                if let Request::Append(append) = request {
                    inner.insert_ordered(&at.window, &prefix, &append.data).map_err(|error| error.to_string())?;
                    return Ok(Response::Append(Default::default()));
                }
                let span = at.range.map_or(starting_with(&prefix), |range| {
                    (
                        Bound::Included(ordered(&prefix, range.start)),
                        Bound::Excluded(ordered(&prefix, range.end.max(range.start))),
                    )
                });
                inner.range(&at.window, span, request, |_, bag, out| {
                    bag.iter().for_each(|page| out.extend_from_slice(page))
                })
            }
            _ => Err("Sponge does not serve this request for this kind of state".into()),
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
    (Bound::Included(cell.to_vec()), Bound::Excluded([&cell[..cell.len() - 1], &[1]].concat()))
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

    fn bag(&mut self, window: &[u8], key: Vec<u8>, request: Request) -> Response {
        match request {
            Request::Get(get) => {
                let bag = self.windows.get(window).and_then(|cells| cells.get(&key)).map_or(&[][..], |bag| bag);
                Response::Get(page(bag, position(&get.continuation_token), |page, out| out.extend_from_slice(page)))
            }
            Request::Append(append) => {
                self.append(window, key, &append.data);
                Response::Append(Default::default())
            }
            Request::Clear(_) => self.clear(window, (Bound::Included(key.clone()), Bound::Included(key))),
        }
    }

    /// Reads or clears many bags.
    fn range(
        &mut self,
        window: &[u8],
        span: Span,
        request: Request,
        write: impl Fn(&[u8], &Bag, &mut Vec<u8>),
    ) -> Result<Response, String> {
        let from = match request {
            Request::Get(get) => get.continuation_token,
            Request::Clear(_) => return Ok(self.clear(window, span)),
            Request::Append(_) => return Err("nothing can be appended to the keys of a multimap".into()),
        };
        let mut data = Vec::new();
        let continuation_token = self.scan(window, span, &from, |key, bag| {
            let before = data.len();
            write(key, bag, &mut data);
            data.len() - before
        });
        Ok(Response::Get(StateGetResponse { continuation_token, data: data.into() }))
    }

    /// Visits bags until the sizes that `visit` returns fill a page. The token for the next page is its first key.
    fn scan(&self, window: &[u8], span: Span, from: &[u8], mut visit: impl FnMut(&[u8], &Bag) -> usize) -> Bytes {
        let (from, mut size) = (from.to_vec(), 0);
        let start = if span.contains(&from) { Bound::Included(from) } else { span.0 };
        for (key, bag) in self.windows.get(window).map(|cells| cells.range((start, span.1))).into_iter().flatten() {
            if size >= PAGE_BYTES {
                return key.clone().into();
            }
            size += visit(key, bag);
        }
        Bytes::new()
    }

    fn append(&mut self, window: &[u8], key: Vec<u8>, data: &[u8]) {
        let (window, cells) = self.cells(window);
        let bag = cells.entry(key.clone()).or_default();
        let undo = Undo::Append(bag.len(), bag.last().map_or(0, Vec::len));
        match bag.last_mut() {
            Some(page) if page.len() < BAG_PAGE_BYTES => page.extend_from_slice(data),
            _ => {
                bag.reserve_exact(bag.len().max(1) * usize::from(bag.len() == bag.capacity()));
                bag.push(data.to_vec());
            }
        }
        self.undo.push((window, key, undo));
    }

    /// Each entry is a sort key, and a value behind its length.
    fn insert_ordered(&mut self, window: &[u8], cell: &[u8], entries: &[u8]) -> Result<(), DecodeError> {
        let reader = &mut Reader::new(entries);
        while !reader.is_empty() {
            let sort_key = Reader::new(reader.rest()).varint()?;
            let entry = reader.span(|reader| reader.varint().and_then(|_| reader.prefixed()))?;
            self.append(window, ordered(cell, sort_key), entry);
        }
        Ok(())
    }

    fn clear(&mut self, window: &[u8], span: Span) -> Response {
        let (window, cells) = self.cells(window);
        let cleared: Vec<_> = cells.extract_if(span, |_, _| true).collect();
        self.undo.extend(cleared.into_iter().map(|(key, bag)| (window.clone(), key, Undo::Clear(bag))));
        Response::Clear(Default::default())
    }
}

#[cfg(test)]
mod tests {
    use sponge_coders::put_varint;
    use sponge_proto::fn_api::state_key::{BagUserState, OrderedListUserState};
    use sponge_proto::fn_api::{OrderedListRange, StateAppendRequest, StateGetRequest};
    use sponge_store::{Changes, Records};

    use super::*;
    use crate::saved::{Groups, Tag};

    fn bag(key: u8) -> Type {
        Type::BagUserState(BagUserState { key: vec![key].into(), ..Default::default() })
    }

    fn append(data: Vec<u8>) -> Request {
        Request::Append(StateAppendRequest { data: data.into() })
    }

    fn read(transaction: &Transaction, key: &Type) -> Vec<u8> {
        let (mut all, mut get) = (Vec::new(), StateGetRequest::default());
        while let Ok(Response::Get(page)) = transaction.serve(key.clone(), Request::Get(get)) {
            all.extend(page.data);
            if page.continuation_token.is_empty() {
                return all;
            }
            get = StateGetRequest { continuation_token: page.continuation_token };
        }
        panic!("the read was refused");
    }

    #[test]
    fn only_committed_writes_last_and_reach_a_checkpoint() {
        for seed in 0..50 {
            let (mut rng, mut store) = (fastrand::Rng::with_seed(seed), Store::default());
            let (mut committed, mut checkpoints) = (vec![Vec::<u8>::new(); 3], Vec::new());
            for _ in 0..10 {
                let (transaction, mut written) = (store.begin(), committed.clone());
                for _ in 0..rng.usize(..8) {
                    let key = rng.u8(..3);
                    let request = if rng.u8(..4) == 0 {
                        written[key as usize].clear();
                        Request::Clear(Default::default())
                    } else {
                        let data = vec![rng.u8(..); if rng.u8(..8) == 0 { PAGE_BYTES } else { 3 }];
                        written[key as usize].extend(&data);
                        append(data)
                    };
                    transaction.serve(bag(key), request).unwrap();
                }
                if rng.bool() {
                    store.commit();
                    committed = written;
                } else {
                    store.roll_back();
                    assert_ne!(store.begin().cache_token(), transaction.cache_token());
                }
                assert!(transaction.serve(bag(0), append(vec![1])).is_err(), "a finished attempt can still write");
                assert!((0..3).all(|key| read(&store.begin(), &bag(key)) == committed[key as usize]), "seed {seed}");
                if rng.u8(..3) == 0 {
                    store.save(checkpoints.push_mut(Changes::default()));
                    let mut restored = Store::default();
                    for (key, page) in Records::after(&checkpoints).iter() {
                        restored.load(&mut Tag::of(key).unwrap().1, page, &Groups::ALL).unwrap();
                    }
                    let restored = Vec::from_iter((0..3).map(|key| read(&restored.begin(), &bag(key))));
                    assert!(restored == committed, "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn an_ordered_list_sorts_negative_keys_first_and_clears_half_open_ranges() {
        let list = |start, end| {
            Type::OrderedListUserState(OrderedListUserState {
                range: Some(OrderedListRange { start, end }),
                ..Default::default()
            })
        };
        let entries = |keys: &[i64]| {
            let mut out = Vec::new();
            for &key in keys {
                put_varint(&mut out, key);
                put_prefixed(&mut out, b"v");
            }
            out
        };
        let transaction = Store::default().begin();
        transaction.serve(list(0, 0), append(entries(&[300, -2, 5, 7, 5]))).unwrap();
        assert_eq!(read(&transaction, &list(i64::MIN, 300)), entries(&[-2, 5, 5, 7]));
        transaction.serve(list(5, 7), Request::Clear(Default::default())).unwrap();
        assert_eq!(read(&transaction, &list(i64::MIN, i64::MAX)), entries(&[-2, 7, 300]));
        assert_eq!(read(&transaction, &list(9, 1)), entries(&[]));
    }
}
