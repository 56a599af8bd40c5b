//! The timers of a partition, in the order in which they fire.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use sponge_coders::time::{self, Millis};
use sponge_coders::{DecodeError, Reader, Timer, TimerFiring, Window, put_prefixed, put_timestamp, put_varint};
use sponge_store::Changes;
use sponge_windows::TimerDomain;
use sponge_windows::{Clocks, Dirty, Holds};

use crate::key_groups::KeyGroups;
use crate::records::Tag;

/// A search gives up after this many that have to wait for another bundle, beyond one for each found.
pub const MAX_PASSED: usize = 64;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Id {
    family: usize,
    key: Box<[u8]>,
    tag: Box<[u8]>,
    window: Window,
}

/// When a timer is due, then when it was set, and then what tells apart those that other partitions set at the same count.
type Rank = (Millis, u64, usize);

/// Those of all keys of one partition.
pub struct Timers {
    domains: Vec<TimerDomain>,
    set: HashMap<Arc<Id>, (Rank, TimerFiring)>,
    /// One for each domain.
    queues: [BTreeMap<Rank, Arc<Id>>; 3],
    per_window: HashMap<Window, usize>,
    holds: Holds,
    serial: u64,
    dirty: Dirty<Arc<Id>>,
}

impl Timers {
    /// With none set. There is one domain for each family.
    pub fn new(domains: Vec<TimerDomain>) -> Self {
        let (set, queues, per_window, holds, dirty) = Default::default();
        Self { domains, set, queues, per_window, holds, serial: 0, dirty }
    }

    /// Sets a timer to be `due` at a time of its domain, or clears it.
    pub fn apply(&mut self, family: usize, Timer { key, tag, window, firing }: Timer, due: Millis) {
        let id = Id { family, key, tag, window };
        let due = due.min(time::END - 2);
        if firing.is_some()
            && self.set.get(&id).is_some_and(|(rank, set)| rank.0 == due && Some(set) == firing.as_ref())
        {
            return;
        }
        self.remove(&id);
        let Some(firing) = firing else { return };
        self.serial += 1;
        self.insert(id, (due, self.serial, 0), firing);
    }

    fn insert(&mut self, id: Id, rank: Rank, firing: TimerFiring) {
        let id = Arc::new(id);
        self.holds.add(firing.hold.min(time::END - 1));
        *self.per_window.entry(id.window.clone()).or_default() += 1;
        self.queues[self.domains[id.family] as usize].insert(rank, id.clone());
        self.dirty.mark(&id);
        self.set.insert(id, (rank, firing));
    }

    fn remove(&mut self, id: &Id) -> Option<TimerFiring> {
        let (id, (rank, firing)) = self.set.remove_entry(id)?;
        self.dirty.mark(&id);
        self.queues[self.domains[id.family] as usize].remove(&rank);
        self.holds.release(firing.hold.min(time::END - 1));
        if let Entry::Occupied(mut count) = self.per_window.entry(id.window.clone()) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        Some(firing)
    }

    /// Takes up to `limit` timers that are due: for each key and window, only its first.
    ///
    /// When the input has ended, nothing is gained by waiting for the clock, so every timer is due.
    pub fn take_due(&mut self, clocks: &Clocks, limit: usize) -> Vec<(usize, Timer)> {
        let passed_by_clock =
            if clocks.watermark == time::END { time::END } else { clocks.processing.saturating_add(1) };
        let before = [clocks.watermark, passed_by_clock, clocks.watermark];
        let due = self.queues.iter().zip(before).flat_map(|(queue, before)| queue.range(..(before, 0, 0)));
        let (mut cells, mut chosen, mut passed) = (HashSet::default(), Vec::new(), 0);
        for (_, id) in due {
            if cells.insert((&id.key, &id.window)) {
                chosen.push(id.clone());
            } else {
                passed += 1;
            }
            if chosen.len() == limit || passed > MAX_PASSED + chosen.len() {
                break;
            }
        }
        self.fire(chosen)
    }

    /// Takes the first event-time timer from `before` that time of each key, if it `goes_first` there.
    /// Also returns the time of the first that it has not looked at.
    pub fn take_next(
        &mut self,
        before: Millis,
        limit: usize,
        mut goes_first: impl FnMut(&[u8], Millis) -> bool,
    ) -> (Vec<(usize, Timer)>, Millis) {
        let due = |domain: TimerDomain| self.queues[domain as usize].range(..(before, 0, 0)).peekable();
        let (mut events, mut expiries) = (due(TimerDomain::Event), due(TimerDomain::Expiry));
        let (mut keys, mut chosen, mut passed) = (HashSet::default(), Vec::new(), 0);
        let unseen = loop {
            let expiry = expiries.peek().map_or(time::END, |(rank, _)| rank.0);
            let Some((rank, id)) = events.next_if(|(rank, _)| rank.0 <= expiry).or_else(|| expiries.next()) else {
                break time::END;
            };
            if chosen.len() == limit || passed > MAX_PASSED + chosen.len() {
                break rank.0;
            } else if keys.insert(&id.key) && goes_first(&id.key, rank.0) {
                chosen.push(id.clone());
            } else {
                passed += 1;
            }
        };
        (self.fire(chosen), unseen)
    }

    fn fire(&mut self, chosen: Vec<Arc<Id>>) -> Vec<(usize, Timer)> {
        let fire = |id: Arc<Id>| {
            (
                id.family,
                Timer { key: id.key.clone(), tag: id.tag.clone(), window: id.window.clone(), firing: self.remove(&id) },
            )
        };
        chosen.into_iter().map(fire).collect()
    }

    fn next(&self, domain: TimerDomain) -> Option<Millis> {
        self.queues[domain as usize].first_key_value().map(|(rank, _)| rank.0)
    }

    /// The earliest timer that the watermark fires.
    pub fn next_event_time(&self) -> Millis {
        [TimerDomain::Event, TimerDomain::Expiry]
            .iter()
            .filter_map(|domain| self.next(*domain))
            .min()
            .unwrap_or(time::END)
    }

    /// The times from which a timer is due.
    pub fn wake_at(&self) -> Clocks {
        let processing = self.next(TimerDomain::Processing);
        let at_end = if processing.is_some() { time::END - 1 } else { time::END };
        let watermark = self.next_event_time().saturating_add(1).min(at_end);
        Clocks { watermark, processing: processing.unwrap_or(time::END), ..Clocks::NEVER }
    }

    /// Where they hold the output watermark.
    pub fn hold(&self) -> Millis {
        self.holds.earliest()
    }

    /// Whether one is set in this window.
    pub fn has_any(&self, window: &Window) -> bool {
        self.per_window.contains_key(window)
    }

    /// Records name a family by its id among `families`, so that an update may add others.
    pub fn save(&mut self, families: &[(String, String)], changes: &mut Changes) {
        for id in self.dirty.take(|| self.set.keys().cloned()) {
            let name = Tag::Timer.then(|out| {
                [families[id.family].1.as_bytes(), &id.key, &id.tag].iter().for_each(|part| put_prefixed(out, part));
                id.window.save(out);
            });
            match self.set.get(&id) {
                None => changes.remove(name),
                Some(((due, serial, _), firing)) => changes.put(name, |out| {
                    put_varint(out, *serial as i64);
                    [*due, firing.at, firing.hold].into_iter().for_each(|time| put_timestamp(out, time));
                    out.extend_from_slice(&firing.pane);
                }),
            }
        }
    }

    /// Has the next [`Self::save`] write every timer.
    pub fn unsave(&mut self) {
        self.dirty = Dirty::default();
    }

    /// How many are set.
    pub fn count(&self) -> usize {
        self.set.len()
    }

    /// Takes in one record of [`Self::save`], if its key is in `groups`.
    pub fn load(
        &mut self,
        families: &[(String, String)],
        (mut name, mut value): (Reader<'_>, Reader<'_>),
        groups: &KeyGroups,
    ) -> Result<(), DecodeError> {
        let (family, key, tag) = (name.prefixed()?, name.prefixed()?, name.prefixed()?);
        if groups.has(key) {
            let family = families.iter().position(|(_, id)| id.as_bytes() == family);
            let family = family.ok_or(DecodeError::Invalid("timer family"))?;
            let (serial, due) = (value.varint()? as u64, value.timestamp()?);
            let firing = TimerFiring { at: value.timestamp()?, hold: value.timestamp()?, pane: value.rest().into() };
            let id = Id { family, key: key.into(), tag: tag.into(), window: Window::load(&mut name)? };
            self.serial = self.serial.max(serial);
            self.insert(id, (due, serial, self.set.len()), firing);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_setting_of_each_timer_fires_once_and_in_order_for_its_key() {
        for seed in 0..500 {
            let (mut rng, mut timers) = (fastrand::Rng::with_seed(seed), Timers::new(vec![TimerDomain::Event; 2]));
            let mut set = BTreeMap::new();
            for watermark in (0..100).step_by(10).chain([time::END]) {
                for _ in 0..rng.usize(..40) {
                    let (key, family, tag, at) = (rng.u8(..3), rng.usize(..2), rng.u8(..60), rng.i64(0..120));
                    let firing = (rng.u8(..5) > 0).then(|| TimerFiring { at, hold: at - 1, pane: [0x0f].into() });
                    set.remove(&(key, family, tag));
                    set.extend(firing.as_ref().map(|_| ((key, family, tag), at)));
                    timers.apply(
                        family,
                        Timer { key: [key].into(), tag: [tag].into(), window: Window::Global, firing },
                        at,
                    );
                }
                while timers.wake_at().watermark <= watermark.min(time::END - 1) {
                    let fired = timers.take_due(&Clocks { watermark, processing: 0, synchronized: 0 }, rng.usize(1..5));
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
                assert_eq!(timers.hold(), set.values().min().map_or(time::END, |at| at - 1), "seed {seed}");
            }
        }
    }
}
