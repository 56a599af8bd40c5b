//! Estimates the watermark of one partition of Kafka, or shard of Kinesis. This is a state machine with no I/O.
//!
//! The watermark trails the latest record by a delay. What needs care is silence: a partition that gives nothing may be
//! idle, but it may as well hide an open transaction, be out of reach, or belong to a backfill that has paused. So
//! silence counts only while the broker keeps confirming that all it holds has been read, and the older the latest
//! record is, the longer the silence must last.

use serde::{Deserialize, Serialize};
use sponge_coders::time::{self, Millis};
use sponge_native::millis;

const USUAL_DELAY: Millis = 15_000;
const USUAL_IDLE: Millis = 5_000;
/// Data that is at most this old is live. A partition with no sign of a backfill waits no longer than this either.
const LIVE: Millis = 30_000;
/// How long a partition whose backfill has stopped holds back others that have live data.
const BACKFILL_PAUSE: Millis = 3_600_000;
/// If the broker was not asked for this long, it may have been away, and producers may still hold records.
const LONGEST_GAP: Millis = 10_000;
/// The watermark of an idle partition runs this many times as fast as the clock, until it has caught up.
const CATCH_UP_PACE: Millis = 2;
/// A partition that has been silent for less than this does not ask about the others.
const LEAST_SILENCE: Millis = 1_000;

/// What the user has set.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Policy {
    /// How much earlier than the latest of its partition a record may be, also within a backlog.
    pub max_delay: Option<Millis>,
    /// After this much silence, a partition follows the clock, however old its records are.
    pub idle: Option<Millis>,
}

impl Policy {
    /// From the settings of these names.
    pub fn new(max_delay_seconds: Option<f64>, idle_seconds: Option<f64>) -> anyhow::Result<Self> {
        Ok(Self {
            max_delay: max_delay_seconds.map(|seconds| millis("max_delay_seconds", seconds)).transpose()?,
            idle: idle_seconds.map(|seconds| millis("idle_seconds", seconds)).transpose()?,
        })
    }

    fn delay(self) -> Millis {
        self.max_delay.unwrap_or(USUAL_DELAY)
    }

    pub fn idle(self) -> Millis {
        self.idle.unwrap_or(USUAL_IDLE)
    }
}

/// What the broker has said of the partition.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sighting {
    pub at: Millis,
    /// The offset behind its last record, open transactions included.
    pub end: i64,
    /// When the broker last failed to answer.
    pub failed_at: Millis,
}

/// The latest record in any partition of the source.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Lead {
    pub time: Millis,
    pub seen_at: Millis,
}

/// A span in which the broker has kept naming the same end.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Silence {
    end: i64,
    since: Millis,
    until: Millis,
    /// Whether records arrived just before it. Otherwise nobody knows when the last did.
    follows_arrival: bool,
    /// When the record with the latest time is taken to have arrived.
    latest_arrived: Millis,
    /// Since when a record in another partition is known.
    led_since: Option<Millis>,
}

/// A time that the watermark may reach once the partition has been read up to `end`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Pending {
    time: Option<Millis>,
    end: i64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Phase {
    /// Its records are old, or it has yet to be read to its end.
    #[default]
    Backlog,
    Live,
    /// It was live until the job or the broker was away.
    Interrupted,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Estimator {
    pub watermark: Millis,
    /// The latest time of a record: its own or, if it has been left behind, one of another partition.
    latest: Option<Millis>,
    has_records: bool,
    phase: Phase,
    pending: Option<Pending>,
    silence: Option<Silence>,
}

impl Default for Estimator {
    fn default() -> Self {
        Self::from(time::MIN)
    }
}

impl From<Millis> for Estimator {
    fn from(watermark: Millis) -> Self {
        Self { watermark, latest: None, has_records: false, phase: Phase::Backlog, pending: None, silence: None }
    }
}

impl Estimator {
    pub fn has_records(&self) -> bool {
        self.has_records
    }

    /// The event time that the watermark trails.
    fn reached(&self, policy: Policy) -> Option<Millis> {
        (self.watermark > time::MIN).then(|| self.watermark.saturating_add(policy.delay()))
    }

    fn reach(&mut self, time: Option<Millis>, policy: Policy) {
        if let Some(time) = time {
            self.watermark = self.watermark.max(time.saturating_sub(policy.delay()));
        }
    }

    fn is_near(&self, clock: Millis, policy: Policy) -> bool {
        self.reached(policy).is_some_and(|reached| clock.saturating_sub(reached) <= LIVE)
    }

    pub fn on_sighting(&mut self, sighting: Sighting, policy: Policy) {
        let Sighting { at, end, failed_at } = sighting;
        if self.silence.is_some_and(|silence| at <= silence.until) {
            return;
        }
        let is_unbroken = self.silence.is_some_and(|it| failed_at < it.until && at - it.until <= LONGEST_GAP);
        match &mut self.silence {
            Some(silence) if is_unbroken && silence.end == end => silence.until = at,
            _ => {
                let follows_arrival = is_unbroken;
                self.silence =
                    Some(Silence { end, since: at, until: at, follows_arrival, latest_arrived: at, led_since: None });
                self.latest = self.latest.max(self.reached(policy).map(|reached| reached.min(at)));
            }
        }
        if !is_unbroken && self.phase == Phase::Live {
            self.phase = Phase::Interrupted;
        }
        // A log that was truncated never reaches an earlier end.
        let pending = self.pending.filter(|pending| pending.end <= end);
        self.pending = pending.or(Some(Pending { time: self.latest, end }));
    }

    pub fn on_records(&mut self, latest: Millis, now: Millis) {
        // One record from the future must not make all others late.
        self.latest = self.latest.max(Some(latest.min(now)));
        self.has_records = true;
    }

    /// Moves the watermark of a partition that has been read up to the offset `next`.
    pub fn advance(&mut self, next: i64, policy: Policy) {
        // Records in a backlog may come in any order, so their times count only once all of it has been read.
        if policy.max_delay.is_some() || self.phase == Phase::Live {
            self.reach(self.latest, policy);
        }
        let read = self.pending.take_if(|pending| next >= pending.end);
        self.reach(read.and_then(|pending| pending.time), policy);
        let Some(silence) = self.silence else { return };
        if next == silence.end {
            self.reach(self.idle_time(silence, policy), policy);
        }
        if read.is_some() && self.is_near(silence.until, policy) {
            self.phase = Phase::Live;
        } else if next == silence.end && silence.follows_arrival && !self.is_near(silence.until, policy) {
            self.phase = Phase::Backlog;
        }
    }

    /// The event time that silence alone has brought it to.
    fn idle_time(&self, silence: Silence, policy: Policy) -> Option<Millis> {
        let clock = silence.until - policy.idle();
        if policy.idle.is_some() {
            return (clock >= silence.since).then_some(clock);
        }
        let latest = self.latest?;
        let mut age = silence.latest_arrived.saturating_sub(latest);
        if self.phase != Phase::Backlog && !silence.follows_arrival {
            age = age.min(LIVE);
        }
        let idle_for = (silence.until - silence.latest_arrived).saturating_sub(age.max(policy.idle()));
        (idle_for >= 0).then(|| latest.saturating_add(CATCH_UP_PACE * idle_for).min(clock))
    }

    /// Whether it is silent and far behind the clock, so that it may be holding back other partitions.
    pub fn wants_lead(&self, next: i64, policy: Policy) -> bool {
        let Some(silence) = self.silence.filter(|silence| silence.end == next) else { return false };
        policy.idle.is_none()
            && silence.until - silence.since >= self.least_patience(silence)
            && !self.is_near(silence.until, policy)
    }

    fn least_patience(&self, silence: Silence) -> Millis {
        match (self.has_records, silence.follows_arrival) {
            (false, _) => LEAST_SILENCE,
            (true, false) => LIVE,
            (true, true) => BACKFILL_PAUSE,
        }
    }

    /// Takes the latest record of the source for its own, if it has been silent for long enough.
    ///
    /// The `lead` is from before the last sighting, and the partition [wants it](Self::wants_lead).
    pub fn follow(&mut self, lead: Lead, policy: Policy) {
        let Some(silence) = &mut self.silence else { return };
        let arrived = lead.seen_at.max(silence.since);
        let age = arrived.saturating_sub(lead.time);
        // A partition that has had no record may never get one, so it does not wait for a whole backfill.
        let is_due = match self.has_records {
            true => silence.until - silence.since >= age,
            false => silence.until - *silence.led_since.get_or_insert(arrived) >= age.clamp(policy.idle(), LIVE),
        };
        if is_due && self.latest < Some(lead.time) {
            (self.latest, silence.latest_arrived) = (Some(lead.time), arrived);
        }
    }
}

#[cfg(test)]
mod tests;
