//! The timers of a partition, in the order in which they fire.
//!
//! Each has a record under its name, one in the index of its domain and, if that does not say where it holds the
//! watermark, one in the index of holds.

use std::collections::HashMap;

use foldhash::HashSet;
use sponge_coders::time::{self, Millis};
use sponge_coders::{DecodeError, Reader, Timer, TimerFiring, Window, put_prefixed, put_timestamp, put_varint};
use sponge_windows::{Clocks, TimerDomain};

use crate::backend::{Scan, Slice, Transaction};
use crate::error::StateError;
use crate::key_groups::Owner;
use crate::keys::{Key, KeyReader, Tag};
use crate::time_index::TimeIndex;

/// A search gives up after this many that have to wait for another bundle, beyond one for each found.
pub const MAX_PASSED: usize = 64;
/// The number of the index of holds. Those before it are the domains'.
const HOLDS: usize = 3;

/// What the record of a timer holds.
#[derive(Clone, PartialEq)]
struct Setting {
    /// In the time of its domain.
    due: Millis,
    /// Orders the timers that are due together.
    serial: u64,
    firing: TimerFiring,
}

impl Setting {
    fn write(&self, out: &mut Vec<u8>) {
        put_varint(out, self.serial as i64);
        for time in [self.due, self.firing.at, self.firing.hold] {
            put_timestamp(out, time);
        }
        out.extend_from_slice(&self.firing.pane);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let (serial, due) = (reader.varint()? as u64, reader.timestamp()?);
        let firing = TimerFiring { at: reader.timestamp()?, hold: reader.timestamp()?, pane: reader.rest().into() };
        Ok(Self { due, serial, firing })
    }
}

/// A timer that an index has named.
struct Due {
    /// Its key in that.
    entry: Slice,
    family: usize,
    timer: Timer,
    setting: Setting,
}

/// Those of all keys of one partition.
pub struct Timers {
    /// The id and the domain of each family. Records name a family by its id, so that an update may add others.
    families: Vec<(String, TimerDomain)>,
    indexes: [TimeIndex; HOLDS + 1],
    /// For a window that was found to have a timer, the key of that.
    witnesses: HashMap<Window, Vec<u8>>,
}

impl Timers {
    /// It must be [refreshed](Self::refresh) before it is asked for any time.
    pub fn new(families: Vec<(String, TimerDomain)>) -> Self {
        let indexes = std::array::from_fn(|number| TimeIndex::new(Tag::TimerIndex, number as u8));
        Self { families, indexes, witnesses: HashMap::new() }
    }

    /// Brings its earliest times up to date, after timers have gone.
    pub fn refresh(&mut self, state: &Transaction) -> Result<(), StateError> {
        self.indexes.iter_mut().try_for_each(|index| index.refresh(state))
    }

    fn name(&self, family: usize, timer: &Timer, owner: Owner) -> Key {
        let of_key = Key::new(Tag::Timer).window(&timer.window).owner(owner).bytes(&timer.key);
        of_key.bytes(self.families[family].0.as_bytes()).raw(&timer.tag)
    }

    /// The indexes that list a timer, each with its key there.
    fn entries(&self, family: usize, setting: &Setting, owner: Owner) -> impl Iterator<Item = (usize, Key)> + use<> {
        let (domain, hold) = (self.families[family].1, setting.firing.hold.min(time::END - 1));
        let entry = |index: usize, time| (index, self.indexes[index].key(time).number(setting.serial).owner(owner));
        let has_own_hold = domain == TimerDomain::Processing || hold != setting.due;
        [entry(domain as usize, setting.due)].into_iter().chain(has_own_hold.then(|| entry(HOLDS, hold)))
    }

    /// Sets a timer to be `due` at a time of its domain, or clears it.
    pub fn apply(
        &mut self,
        state: &mut Transaction,
        family: usize,
        timer: &Timer,
        due: Millis,
    ) -> Result<(), StateError> {
        let (owner, due) = (Owner::of(&timer.key), due.min(time::END - 2));
        let name = self.name(family, timer, owner);
        if let Some(record) = state.get(&name, owner)? {
            let set = Setting::read(&mut Reader::new(&record))?;
            if set.due == due && Some(&set.firing) == timer.firing.as_ref() {
                return Ok(());
            }
            self.remove(state, family, &name, &set, owner)?;
        }
        let Some(firing) = timer.firing.clone() else { return Ok(()) };
        let setting = Setting { due, serial: state.next_serial(), firing };
        self.insert(state, family, &name, &setting, owner)
    }

    /// Sets a timer that is not set. Among those that are `due` together, it keeps the place that `serial` gives it.
    pub fn restore(
        &mut self,
        state: &mut Transaction,
        family: &[u8],
        timer: &Timer,
        due: Millis,
        serial: u64,
    ) -> Result<(), StateError> {
        let Some(firing) = timer.firing.clone() else { return Ok(()) };
        let (family, owner, setting) = (self.family(family)?, Owner::of(&timer.key), Setting { due, serial, firing });
        state.skip_serials(setting.serial.min(u64::MAX / 2));
        self.insert(state, family, &self.name(family, timer, owner), &setting, owner)
    }

    fn insert(
        &mut self,
        state: &mut Transaction,
        family: usize,
        name: &Key,
        setting: &Setting,
        owner: Owner,
    ) -> Result<(), StateError> {
        let mut listed = Vec::with_capacity(name.len() + 40);
        put_prefixed(&mut listed, name);
        let start = listed.len();
        setting.write(&mut listed);
        state.put_new(name, owner, &listed[start..])?;
        for (index, key) in self.entries(family, setting, owner) {
            self.indexes[index].add(state, &key, owner, if index == HOLDS { &[] } else { &listed })?;
        }
        Ok(())
    }

    fn remove(
        &mut self,
        state: &mut Transaction,
        family: usize,
        name: &Key,
        setting: &Setting,
        owner: Owner,
    ) -> Result<(), StateError> {
        for (index, key) in self.entries(family, setting, owner) {
            self.indexes[index].remove(state, &key, owner)?;
        }
        state.remove(name, owner)
    }

    fn family(&self, id: &[u8]) -> Result<usize, DecodeError> {
        self.families.iter().position(|(known, _)| known.as_bytes() == id).ok_or(DecodeError::Invalid("timer family"))
    }

    fn next_due(&self, scan: &mut Scan<'_>) -> Result<Option<Due>, StateError> {
        let Some(record) = scan.next_record()? else { return Ok(None) };
        let listed = &mut Reader::new(&record.value);
        let (mut name, setting) = (KeyReader::new(listed.prefixed()?), Setting::read(listed)?);
        let (window, _, key, family) = (name.window()?, name.owner()?, name.bytes()?, name.bytes()?);
        let timer = Timer { key: key.into(), tag: name.rest().into(), window, firing: None };
        Ok(Some(Due { entry: record.key.clone(), family: self.family(family)?, timer, setting }))
    }

    /// Takes up to `limit` timers that are due: for each key and window, only its first.
    ///
    /// When the input has ended, nothing is gained by waiting for the clock, so every timer is due.
    pub fn take_due(
        &mut self,
        state: &mut Transaction,
        clocks: &Clocks,
        limit: usize,
    ) -> Result<Vec<(usize, Timer)>, StateError> {
        let passed_by_clock =
            if clocks.watermark == time::END { time::END } else { clocks.processing.saturating_add(1) };
        let (mut cells, mut chosen, mut passed) = (HashSet::default(), Vec::new(), 0);
        for (index, before) in [clocks.watermark, passed_by_clock, clocks.watermark].into_iter().enumerate() {
            if self.indexes[index].earliest() >= before {
                continue;
            }
            let (mut scan, first, passed_before) = (self.indexes[index].scan(state, before)?, chosen.len(), passed);
            while chosen.len() < limit
                && passed <= MAX_PASSED + chosen.len()
                && let Some(due) = self.next_due(&mut scan)?
            {
                if cells.insert((due.timer.key.clone(), due.timer.window.clone())) {
                    chosen.push(due);
                } else {
                    passed += 1;
                }
            }
            drop(scan);
            if let Some(last) = chosen[first..].last().filter(|_| passed == passed_before) {
                self.indexes[index].prepare_removal(state, chosen.len() - first, &last.entry);
            }
        }
        self.fire(state, chosen)
    }

    /// Takes the first event-time timer from `before` that time of each key, if it `goes_first` there.
    /// Also returns the time of the first that it has not looked at.
    pub fn take_next(
        &mut self,
        state: &mut Transaction,
        before: Millis,
        limit: usize,
        mut goes_first: impl FnMut(&[u8], Millis) -> bool,
    ) -> Result<(Vec<(usize, Timer)>, Millis), StateError> {
        let scan = |domain: TimerDomain| self.indexes[domain as usize].scan(state, before);
        let mut scans = [scan(TimerDomain::Event)?, scan(TimerDomain::Expiry)?];
        let mut heads = [self.next_due(&mut scans[0])?, self.next_due(&mut scans[1])?];
        let (mut keys, mut chosen, mut passed) = (HashSet::default(), Vec::new(), 0);
        let unseen = loop {
            let [event, expiry] = heads.each_ref().map(|head| head.as_ref().map_or(time::END, |it| it.setting.due));
            let earlier = usize::from(expiry < event);
            let Some(due) = std::mem::replace(&mut heads[earlier], self.next_due(&mut scans[earlier])?) else {
                break time::END;
            };
            if chosen.len() == limit || passed > MAX_PASSED + chosen.len() {
                break due.setting.due;
            } else if keys.insert(due.timer.key.clone()) && goes_first(&due.timer.key, due.setting.due) {
                chosen.push(due);
            } else {
                passed += 1;
            }
        };
        drop(scans);
        Ok((self.fire(state, chosen)?, unseen))
    }

    fn fire(&mut self, state: &mut Transaction, chosen: Vec<Due>) -> Result<Vec<(usize, Timer)>, StateError> {
        let mut fired = Vec::with_capacity(chosen.len());
        for Due { family, timer, setting, .. } in chosen {
            let owner = Owner::of(&timer.key);
            self.remove(state, family, &self.name(family, &timer, owner), &setting, owner)?;
            fired.push((family, Timer { firing: Some(setting.firing), ..timer }));
        }
        Ok(fired)
    }

    fn earliest(&self, domain: TimerDomain) -> Millis {
        self.indexes[domain as usize].earliest()
    }

    /// The earliest timer that the watermark fires.
    pub fn next_event_time(&self) -> Millis {
        self.earliest(TimerDomain::Event).min(self.earliest(TimerDomain::Expiry))
    }

    /// The times from which a timer is due.
    pub fn wake_at(&self) -> Clocks {
        let processing = self.earliest(TimerDomain::Processing);
        let at_end = if processing == time::END { time::END } else { time::END - 1 };
        Clocks { watermark: self.next_event_time().saturating_add(1).min(at_end), processing, ..Clocks::NEVER }
    }

    /// Where they hold the output watermark.
    pub fn hold(&self) -> Millis {
        self.indexes[HOLDS].earliest().min(self.next_event_time())
    }

    /// Whether one is set in this window.
    pub fn has_any(&mut self, state: &Transaction, window: &Window) -> Result<bool, StateError> {
        let all = Key::new(Tag::Timer).window(window).range();
        // Going on from the last that was found passes over each removed timer once, and not at every call.
        let from = self.witnesses.remove(window).unwrap_or_else(|| all.start.clone());
        let found = match state.first(from.clone()..all.end)? {
            None => state.first(all.start..from)?,
            found => found,
        };
        self.witnesses.extend(found.as_ref().map(|record| (window.clone(), record.key.to_vec())));
        Ok(found.is_some())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::backend::Files;
    use crate::key_groups::KeyGroups;
    use crate::memory::Space;

    #[test]
    fn many_fire_at_a_time_and_earlier_ones_can_still_be_set() {
        let state = &mut Transaction::blank(&Files::new(Space::temporary(0).unwrap()), KeyGroups::ALL);
        let mut timers = Timers::new(vec![("a".into(), TimerDomain::Event)]);
        let clocks = Clocks { watermark: time::END, processing: 0, synchronized: 0 };
        let mut fired = Vec::new();
        for times in [0..5000_i64, 100..600, 0..0, 0..0, 0..0, 0..0] {
            for at in times {
                let firing = Some(TimerFiring { at, hold: at, pane: [0x0f].into() });
                let timer = Timer { key: at.to_be_bytes().into(), tag: [].into(), window: Window::Global, firing };
                timers.apply(state, 0, &timer, at).unwrap();
            }
            timers.refresh(state).unwrap();
            let due = timers.take_due(state, &clocks, 1000).unwrap();
            fired.extend(due.into_iter().map(|(_, timer)| timer.firing.unwrap().at));
        }
        assert_eq!(fired, Vec::from_iter((0..1000).chain(100..600).chain(1000..5000)));
        assert!(state.first(vec![0]..vec![255]).unwrap().is_none());
    }

    #[test]
    fn the_last_setting_of_each_timer_fires_once_and_in_order_for_its_key() {
        let files = Files::new(Space::temporary(1 << 30).unwrap());
        for seed in 0..500 {
            let families = ["a", "b"].map(|id| (id.to_owned(), TimerDomain::Event));
            let (mut rng, mut timers) = (fastrand::Rng::with_seed(seed), Timers::new(families.to_vec()));
            let (state, mut set) = (&mut Transaction::blank(&files, KeyGroups::ALL), BTreeMap::new());
            for watermark in (0..100).step_by(10).chain([time::END]) {
                for _ in 0..rng.usize(..40) {
                    let (key, family, tag, at) = (rng.u8(..3), rng.usize(..2), rng.u8(..60), rng.i64(0..120));
                    let firing = (rng.u8(..5) > 0).then(|| TimerFiring { at, hold: at - at % 2, pane: [0x0f].into() });
                    set.remove(&(key, family, tag));
                    set.extend(firing.as_ref().map(|_| ((key, family, tag), at)));
                    let timer = Timer { key: [key].into(), tag: [tag].into(), window: Window::Global, firing };
                    timers.apply(state, family, &timer, at).unwrap();
                }
                if rng.u8(..4) == 0 {
                    timers = Timers::new(families.to_vec());
                }
                timers.refresh(state).unwrap();
                while timers.wake_at().watermark <= watermark.min(time::END - 1) {
                    let clocks = Clocks { watermark, processing: 0, synchronized: 0 };
                    let fired = timers.take_due(state, &clocks, rng.usize(1..5)).unwrap();
                    timers.refresh(state).unwrap();
                    let keys: HashSet<_> = fired.iter().map(|(_, timer)| timer.key[0]).collect();
                    assert!(!fired.is_empty() && keys.len() == fired.len(), "seed {seed}");
                    for (family, Timer { key, tag, firing, .. }) in fired {
                        let at = firing.unwrap().at;
                        assert_eq!(set.remove(&(key[0], family, tag[0])), Some(at), "seed {seed}");
                        assert!(
                            at < watermark && set.iter().all(|(id, later)| id.0 != key[0] || *later >= at),
                            "seed {seed}"
                        );
                    }
                }
                assert!(set.values().all(|&at| at >= watermark), "seed {seed}");
                assert_eq!(timers.hold(), set.values().min().map_or(time::END, |at| at - at % 2), "seed {seed}");
                assert_eq!(timers.has_any(state, &Window::Global).unwrap(), !set.is_empty(), "seed {seed}");
            }
        }
    }
}
