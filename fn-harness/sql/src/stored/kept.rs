//! The rows that an ordered operator keeps of one input in one window: a log for each key.
//!
//! Rows join a log at its end and leave at its start. Its bytes have fixed positions, so a full page is written once.
//! The head record has the range that counts, and what follows the last full page. So a snapshot costs by the change.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use foldhash::{HashMap, HashSet};
use sponge_coders::time::Millis;
use sponge_coders::{Reader, Window, put_timestamp, put_varint};
use sponge_state::{Key, KeyReader, Owner, Tag, Transaction};

use super::codec::{Entry, check_owner};

const PAGE_BYTES: usize = 1 << 10;
/// About what a log takes in memory, besides its key and its rows.
const LOG_BYTES: usize = 200;
/// The heads that are read between removals.
const AT_A_TIME: usize = 4096;

/// The rows of one key, oldest first.
#[derive(Default)]
pub(crate) struct Log {
    /// From the position `base` on.
    bytes: Vec<u8>,
    base: usize,
    /// The position of the first row.
    start: usize,
    count: usize,
    /// The latest time of a row, if there is one.
    latest: Millis,
    /// The positions that its records hold. Empty if it has none.
    saved: Range<usize>,
    is_dirty: bool,
}

/// The numbers of the full pages of a log with these positions.
fn pages(positions: &Range<usize>) -> Range<usize> {
    positions.start / PAGE_BYTES..positions.end / PAGE_BYTES
}

impl Log {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        Entry::all(&self.bytes[self.start - self.base..])
    }

    fn positions(&self) -> Range<usize> {
        self.start..self.base + self.bytes.len()
    }

    /// Adds rows at the end or, `by_time`, each behind all that are no later.
    pub fn extend<'a>(&mut self, entries: impl Iterator<Item = Entry<'a>>, by_time: bool) {
        let mut is_sorted = true;
        for entry in entries {
            if self.count == 0 || entry.time >= self.latest {
                self.latest = entry.time;
            } else {
                is_sorted = false;
            }
            entry.write(&mut self.bytes);
            self.count += 1;
        }
        if by_time && !is_sorted {
            let (mut all, mut sorted) = (Vec::from_iter(self.entries()), Vec::new());
            all.sort_by_key(|entry| entry.time);
            all.iter().for_each(|entry| entry.write(&mut sorted));
            // At new positions, so that all its pages are written anew.
            self.start = self.positions().end;
            (self.base, self.bytes) = (self.start, sorted);
        }
    }

    /// Drops the first `rows`, and then those that are before the `horizon`.
    pub fn trim(&mut self, rows: usize, horizon: Millis) {
        let (mut count, mut bytes) = (0, 0);
        for entry in self.entries() {
            if count >= rows && entry.time >= horizon {
                break;
            }
            count += 1;
            bytes += entry.size();
        }
        self.count -= count;
        self.start += bytes;
        if self.start - self.base > self.bytes.len() / 2 {
            self.bytes.drain(..self.start - self.base);
            self.bytes.shrink_to(4 * self.bytes.len());
            self.base = self.start;
        }
    }

    fn between(&self, positions: Range<usize>) -> &[u8] {
        &self.bytes[positions.start.max(self.start) - self.base..positions.end - self.base]
    }

    /// Reads a head, but for the rows in it.
    fn read_head(head: &mut Reader<'_>) -> Result<Self> {
        let (saved, count, latest) = (head.length()?..head.length()?, head.length()?, head.timestamp()?);
        Ok(Self { bytes: Vec::new(), base: saved.start, start: saved.start, count, latest, saved, is_dirty: false })
    }
}

pub(crate) struct KeptRows {
    window: Window,
    input: u8,
    logs: HashMap<Arc<[u8]>, Log>,
    /// The keys whose logs differ from their records.
    dirty: HashSet<Arc<[u8]>>,
    /// Whether a key that is not in memory may have records.
    has_evicted: bool,
    bytes: usize,
}

/// The names of the records of one key.
struct Names {
    head: Key,
    owner: Owner,
}

impl Names {
    fn page(&self, number: usize) -> Key {
        Key::new(Tag::KeptPage).raw(&self.head[1..]).number(number as u64)
    }
}

fn weight(key: &[u8], log: &Log) -> usize {
    LOG_BYTES + key.len() + log.bytes.capacity()
}

impl KeptRows {
    /// `has_records` says that the window is inherited.
    pub fn new(window: &Window, input: usize, has_records: bool) -> Self {
        let (logs, dirty) = (HashMap::default(), HashSet::default());
        Self { window: window.clone(), input: input as u8, logs, dirty, has_evicted: has_records, bytes: 0 }
    }

    /// What it takes in memory.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn heads(&self) -> Key {
        Key::new(Tag::KeptRows).window(&self.window).raw(&[self.input])
    }

    fn names(&self, key: &[u8]) -> Names {
        let owner = Owner::of(key);
        Names { head: self.heads().owner(owner).raw(key), owner }
    }

    /// Brings the log of `key` into memory, and returns the number of its rows.
    pub fn fetch(&mut self, key: &[u8], state: &Transaction) -> Result<usize> {
        if let Some(log) = self.logs.get(key) {
            return Ok(log.count);
        } else if !self.has_evicted {
            return Ok(0);
        }
        let names = self.names(key);
        let Some(head) = state.get(&names.head, names.owner)? else { return Ok(0) };
        let head = &mut Reader::new(&head);
        let mut log = Log::read_head(head)?;
        for number in pages(&log.saved) {
            let page = state.get(&names.page(number), names.owner)?.context("a page of stored rows is missing")?;
            let live = ((number + 1) * PAGE_BYTES - log.start).min(PAGE_BYTES);
            log.bytes.extend_from_slice(&page[page.len().saturating_sub(live)..]);
        }
        log.bytes.extend_from_slice(head.rest());
        let count = log.count;
        self.bytes += weight(key, &log);
        self.logs.insert(key.into(), log);
        Ok(count)
    }

    /// The log of a key that has been [fetched](Self::fetch).
    pub fn get(&self, key: &[u8]) -> Option<&Log> {
        self.logs.get(key)
    }

    /// Changes that log.
    pub fn update(&mut self, key: &[u8], change: impl FnOnce(&mut Log)) {
        let Some(log) = self.logs.get_mut(key) else {
            let mut log = Log { is_dirty: true, ..Log::default() };
            change(&mut log);
            if log.count > 0 {
                let key = Arc::<[u8]>::from(key);
                self.bytes += weight(&key, &log);
                self.dirty.insert(key.clone());
                self.logs.insert(key, log);
            }
            return;
        };
        let before = log.positions();
        self.bytes -= weight(key, log);
        change(log);
        if log.count == 0 && log.saved.is_empty() {
            self.logs.remove(key);
            self.dirty.remove(key);
            return;
        }
        self.bytes += weight(key, log);
        if log.positions() != before && !std::mem::replace(&mut log.is_dirty, true) {
            self.dirty.extend(self.logs.get_key_value(key).map(|(key, _)| key.clone()));
        }
    }

    /// Visits the key and the head of each log that is not in memory.
    fn visit_evicted(
        &self,
        state: &mut Transaction,
        mut visit: impl FnMut(&[u8], Log, &mut Transaction) -> Result<()>,
    ) -> Result<()> {
        if !self.has_evicted {
            return Ok(());
        }
        let mut rest = self.heads().range();
        loop {
            let records = state.scan(rest.clone())?.take(AT_A_TIME)?;
            for record in &records {
                let mut name = KeyReader::new(&record.key);
                let _ = (name.window()?, name.byte()?, name.owner()?);
                if !self.logs.contains_key(name.rest()) {
                    visit(name.rest(), Log::read_head(&mut Reader::new(&record.value))?, state)?;
                }
            }
            let Some(last) = records.get(AT_A_TIME - 1) else { break };
            rest.start = [&last.key[..], &[0]].concat();
        }
        Ok(())
    }

    /// Those that have rows.
    pub fn keys(&self, state: &mut Transaction) -> Result<Vec<Arc<[u8]>>> {
        let mut keys = Vec::from_iter(self.logs.iter().filter(|(_, log)| log.count > 0).map(|(key, _)| key.clone()));
        self.visit_evicted(state, |key, _, _| {
            keys.push(key.into());
            Ok(())
        })?;
        keys.sort_unstable();
        Ok(keys)
    }

    /// Forgets the keys all of whose rows are before the `horizon`. This looks at every key.
    pub fn sweep(&mut self, horizon: Millis, state: &mut Transaction) -> Result<()> {
        let emptied = |log: Log| Log { saved: log.saved, ..Log::default() };
        self.visit_evicted(
            state,
            |key, head, state| {
                if head.latest < horizon { self.write(key, &emptied(head), state) } else { Ok(()) }
            },
        )?;
        let stale = Vec::from_iter(self.logs.extract_if(|_, log| log.latest < horizon));
        for (key, log) in stale {
            self.bytes -= weight(&key, &log);
            self.dirty.remove(&key);
            self.write(&key, &emptied(log), state)?;
        }
        Ok(())
    }

    /// Makes the records of `key` those of `log`.
    fn write(&self, key: &[u8], log: &Log, state: &mut Transaction) -> Result<()> {
        if log.count == 0 && log.saved.is_empty() {
            return Ok(());
        }
        let (names, positions) = (self.names(key), log.positions());
        let (saved, full) = (pages(&log.saved), pages(&positions));
        check_owner(state.groups(), names.owner)?;
        for number in saved.clone().take_while(|&number| log.count == 0 || number < full.start) {
            state.remove(&names.page(number), names.owner)?;
        }
        if log.count == 0 {
            return Ok(state.remove(&names.head, names.owner)?);
        }
        for number in saved.end.max(full.start)..full.end {
            state.put(&names.page(number), names.owner, log.between(number * PAGE_BYTES..(number + 1) * PAGE_BYTES))?;
        }
        let mut head = Vec::new();
        for number in [positions.start, positions.end, log.count] {
            put_varint(&mut head, number as i64);
        }
        put_timestamp(&mut head, log.latest);
        head.extend_from_slice(log.between(full.end * PAGE_BYTES..positions.end));
        Ok(state.put(&names.head, names.owner, &head)?)
    }

    /// Writes the logs that have changed.
    pub fn write_back(&mut self, state: &mut Transaction) -> Result<()> {
        for key in std::mem::take(&mut self.dirty) {
            let Some(mut log) = self.logs.remove(&key) else { continue };
            self.write(&key, &log, state)?;
            if log.count == 0 {
                self.bytes -= weight(&key, &log);
            } else {
                (log.saved, log.is_dirty) = (log.positions(), false);
                self.logs.insert(key, log);
            }
        }
        Ok(())
    }

    /// Leaves all logs to the state backend. Each comes back when its key does.
    pub fn evict(&mut self, state: &mut Transaction) -> Result<()> {
        self.write_back(state)?;
        self.has_evicted |= !self.logs.is_empty();
        (self.logs, self.bytes) = (HashMap::default(), 0);
        Ok(())
    }

    /// Removes the records of all inputs in `window`.
    pub fn forget(window: &Window, state: &mut Transaction) {
        for tag in [Tag::KeptRows, Tag::KeptPage] {
            state.clear(&Key::new(tag).window(window).range());
        }
    }
}

#[cfg(test)]
mod tests {
    use sponge_state::{Files, KeyGroups, Space};

    use super::*;

    #[test]
    fn logs_are_the_same_through_snapshots_and_evictions_and_leave_no_record() {
        let files = Files::new(Space::temporary(1 << 30).unwrap());
        for seed in 0..10 {
            let (mut rng, state) = (fastrand::Rng::with_seed(seed), &mut Transaction::blank(&files, KeyGroups::ALL));
            let (mut kept, by_time) = (KeptRows::new(&Window::Global, 1, false), rng.bool());
            let mut expected = vec![Vec::<(Millis, Vec<u8>)>::new(); 4];
            for now in 0..200 {
                let key = rng.u8(..4);
                let own = &mut expected[usize::from(key)];
                assert_eq!(kept.fetch(&[key], state).unwrap(), own.len(), "seed {seed}");
                let found = kept.get(&[key]).into_iter().flat_map(Log::entries).map(|it| (it.time, it.values.to_vec()));
                assert_eq!(&Vec::from_iter(found), own, "seed {seed}");

                let row = |_| (now - i64::from(rng.u8(..20) == 0) * 9, vec![rng.u8(..); rng.usize(..900)]);
                let new = Vec::from_iter((0..now % 4).map(row));
                let dropped = rng.usize(..4).min(own.len());
                kept.update(&[key], |log| {
                    log.trim(dropped, Millis::MIN);
                    log.extend(new.iter().map(|(time, values)| Entry { time: *time, values }), by_time);
                });
                own.drain(..dropped);
                own.extend(new);
                own.sort_by_key(|(time, _)| if by_time { *time } else { 0 });
                match rng.u8(..12) {
                    0 | 1 => kept.write_back(state).unwrap(),
                    2 => kept.evict(state).unwrap(),
                    _ => {}
                }
            }
            assert_eq!(kept.keys(state).unwrap().len(), expected.iter().filter(|rows| !rows.is_empty()).count());
            kept.sweep(1000, state).unwrap();
            assert!(state.first(vec![0]..vec![255]).unwrap().is_none() && kept.bytes() == 0, "seed {seed}");
        }
    }
}
