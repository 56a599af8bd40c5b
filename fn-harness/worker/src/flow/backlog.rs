//! Tells from the bundles of a source whether it keeps up, and how much waits there.
//!
//! A source that is always busy may be behind, or may be waiting for data inside its bundles. What tells these apart
//! is whether its watermark trails the clock by more than it has at best, or else whether the sizes of its
//! restrictions grow.

use std::time::Duration;

use sponge_coders::time;
use sponge_coders::time::Millis;
use sponge_operator::{Item, Queued, Step};
use sponge_operators::Ratio;
use tokio::time::Instant;

use super::arrivals::Arrivals;

/// A source that is behind for this many bundles in a row has met more than a stall.
const LASTING_BUNDLES: u32 = 8;
/// Sizes that have grown in this many bundles in a row show a backlog.
const GROWING_BUNDLES: u32 = 3;
/// Such a backlog is taken to be at least this many seconds of input.
const PILED_UP_SECONDS: f64 = 0.5;
/// A source split is judged after this many bundles, and kept if the source alone costs less than this share of its stage.
const SPLIT_TRIAL_BUNDLES: u32 = 3;
const SPLIT_PAYS_BELOW: f64 = 0.7;

/// Totals over some restrictions.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Extent {
    count: usize,
    /// Of their watermarks, in seconds. Not a number if one has none.
    watermarks: f64,
    sizes: f64,
    /// Whether these were taken for being late, and others left waiting.
    pub is_portion: bool,
}

impl Extent {
    pub fn of<'a>(items: impl Iterator<Item = &'a Queued>) -> Self {
        let mut extent = Self::default();
        for Item { batch, stamp } in items {
            extent.count += batch.rows();
            extent.watermarks += batch.rows() as f64 * if is_timed(*stamp) { *stamp as f64 / 1000.0 } else { f64::NAN };
            // An element is a pair whose second part is its size.
            let Some(batch) = batch.at_hand() else { continue };
            batch.for_each(|row| extent.sizes += row.value.last_chunk().map_or(0.0, |size| f64::from_be_bytes(*size)));
        }
        extent
    }
}

fn is_timed(stamp: Millis) -> bool {
    time::MIN < stamp && stamp < time::MAX
}

/// One bundle of a source.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Reading {
    before: Extent,
    after: Extent,
    elements: u64,
    work: f64,
    is_split: bool,
    /// The earliest and latest watermarks that it leaves.
    watermarks: Option<(Millis, Millis)>,
    /// The watermark of a restriction that wants to go on at once.
    hurried: Option<Millis>,
}

impl Reading {
    pub fn new(before: Extent, step: &Step, work: f64) -> Self {
        let left = || step.deferred.iter().map(|(item, _)| item).chain(&step.unread);
        let at_once = step.deferred.iter().filter(|(_, delay)| delay.is_zero()).map(|(item, _)| item.stamp);
        let stamps = || left().map(|item| item.stamp);
        Self {
            before,
            after: Extent::of(left()),
            elements: step.read,
            work,
            is_split: step.route.is_source_alone,
            watermarks: stamps().min().zip(stamps().max()),
            hurried: at_once.min().or(step.unread.iter().map(|item| item.stamp).min()),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// It has read what there was, and asks for a pause.
    KeepingUp,
    /// It may have more to read, so it is not made to rest.
    Unclear,
    /// It was busy, but only waiting for data.
    Waiting,
    /// It has more to read than it had time for.
    Behind,
}

#[derive(Default)]
pub(crate) struct BacklogEstimator {
    /// The least that a watermark has trailed the clock.
    least_lag: Option<Millis>,
    /// The bundles in a row that were busy without being behind.
    calm: u32,
    /// Those that were behind, and those whose sizes have grown.
    behind: u32,
    growing: u32,
    /// Whether the last one gained on the clock.
    is_racing: bool,
    arrivals: Arrivals,
    /// How far the sizes stand above their lowest, and the most since they began to grow.
    excess: f64,
    peak_excess: f64,
    /// While behind: the work that moves one restriction on by a second, and when that was last seen.
    intensity: Ratio<300>,
    intensity_at: Option<Instant>,
    /// The work for an element with the whole stage, and with the source alone.
    costs: [Ratio<3000>; 2],
    split_bundles: u32,
    pub is_split: bool,
}

impl BacklogEstimator {
    pub fn observe(&mut self, reading: &Reading, tick: Duration, now: Instant, clock: Millis) -> Verdict {
        let verdict = self.judge(reading, tick, now, clock);
        let is_behind = verdict == Verdict::Behind;
        self.behind = if is_behind { self.behind.saturating_add(1) } else { 0 };
        let advance = reading.after.watermarks - reading.before.watermarks;
        if reading.before.count == reading.after.count && advance.is_finite() {
            // A watermark that follows the clock hides what is not read, and only the sizes show that. Their unit is
            // unknown, so they count for no more than what was read.
            let is_hidden = is_behind
                && reading.watermarks.is_some_and(|(_, latest)| self.lag(latest, clock) < tick.as_secs_f64() / 4.0);
            let (read, growth) = (reading.elements as f64, reading.after.sizes - reading.before.sizes);
            let unseen = if is_hidden && self.peak_excess > 0.0 { growth.max(0.0).min(read) } else { 0.0 };
            self.arrivals.observe(now, read + unseen, advance, is_behind);
        }
        verdict
    }

    fn judge(&mut self, reading: &Reading, tick: Duration, now: Instant, clock: Millis) -> Verdict {
        let (tick, lag) = (tick.as_millis() as Millis, |stamp: Millis| clock.saturating_sub(stamp).max(0));
        let least = reading.watermarks.map(|(_, latest)| latest).filter(|latest| is_timed(*latest)).map(lag);
        // A source that replays the past gains on the clock with every bundle.
        let is_racing = least.zip(self.least_lag).is_some_and(|(lag, before)| before - lag > tick / 2);
        (self.least_lag, self.is_racing) = (self.least_lag.into_iter().chain(least).min(), is_racing);
        let floor = self.least_lag.unwrap_or(0);
        let trails = |stamp, slack| !is_timed(stamp) || is_racing || lag(stamp) > floor.saturating_add(slack);

        let is_comparable = reading.before.count == reading.after.count;
        let is_piling_up = is_comparable && self.follow_sizes(reading);
        if reading.before.is_portion && reading.elements > 0 {
            self.calm = 0;
            return self.learn(reading, Verdict::Behind, is_comparable && !is_racing, now);
        }
        let verdict = match reading.hurried {
            _ if reading.after.count == 0 => Verdict::Unclear,
            None if reading.elements > 0 && reading.watermarks.is_some_and(|(first, _)| trails(first, 3 * tick)) => {
                Verdict::Unclear
            }
            None => Verdict::KeepingUp,
            Some(_) if reading.elements == 0 => Verdict::Waiting,
            Some(stamp) if is_piling_up || trails(stamp, tick / 4) => Verdict::Behind,
            // One such bundle may have been stopped just before it caught up with its last restriction.
            Some(_) if self.calm == 0 && reading.watermarks.is_some_and(|(first, _)| trails(first, tick)) => {
                self.calm = 1;
                return self.learn(reading, Verdict::Behind, is_comparable, now);
            }
            Some(_) => Verdict::Waiting,
        };
        self.calm = if verdict == Verdict::Waiting { self.calm.saturating_add(1) } else { 0 };
        let shows_demand = is_comparable && reading.hurried.is_some_and(|stamp| trails(stamp, tick / 4)) && !is_racing;
        self.learn(reading, verdict, shows_demand, now)
    }

    fn follow_sizes(&mut self, reading: &Reading) -> bool {
        let growth = reading.after.sizes - reading.before.sizes;
        let growth = if growth.is_finite() { growth } else { 0.0 };
        self.excess = (self.excess + growth).max(0.0);
        self.growing = if growth > 0.0 && reading.hurried.is_some() { self.growing.saturating_add(1) } else { 0 };
        if self.growing >= GROWING_BUNDLES {
            self.peak_excess = self.peak_excess.max(self.excess);
        } else if self.excess <= self.peak_excess / 10.0 {
            self.peak_excess = 0.0;
        }
        self.peak_excess > 0.0
    }

    fn learn(&mut self, reading: &Reading, verdict: Verdict, shows_demand: bool, now: Instant) -> Verdict {
        let advance = reading.after.watermarks - reading.before.watermarks;
        if verdict == Verdict::Behind && shows_demand && advance > 0.0 {
            self.intensity.add(now, reading.work, advance);
            self.intensity_at = Some(now);
        }
        if verdict != Verdict::Waiting && reading.elements > 0 {
            self.costs[usize::from(reading.is_split)].add(now, reading.work, reading.elements as f64);
            self.split_bundles += u32::from(reading.is_split && verdict == Verdict::Behind);
        }
        verdict
    }

    pub fn is_waiting(&self) -> bool {
        self.calm >= 2
    }

    /// What this many elements have cost when it was not waiting.
    pub fn work_of(&self, elements: u64) -> f64 {
        self.costs[usize::from(self.is_split)].get().unwrap_or(0.0) * elements as f64
    }

    /// The work that arrives at one restriction in a second, if a bundle `since` then has shown that.
    pub fn intensity(&self, since: Instant) -> Option<f64> {
        self.intensity.get().filter(|_| self.intensity_at.is_some_and(|at| at >= since))
    }

    /// The seconds by which a restriction with this watermark is later than it could be.
    pub fn lag(&self, stamp: Millis, clock: Millis) -> f64 {
        let floor = self.least_lag.filter(|_| is_timed(stamp));
        floor.map_or(0.0, |floor| clock.saturating_sub(stamp).saturating_sub(floor).max(0) as f64 / 1000.0)
    }

    /// The elements that arrive at one restriction in a second, if its watermark tells.
    pub fn arrival_rate(&self, now: Instant, tick: Duration) -> Option<f64> {
        self.arrivals.rate(now, tick)
    }

    /// The seconds of its input that wait at a restriction which is behind, and has this watermark.
    pub fn unread_seconds(&self, stamp: Millis, clock: Millis) -> f64 {
        // How near the clock a source that replays the past can come is not known yet.
        let unknown = self.least_lag.filter(|_| self.is_racing).unwrap_or(0) as f64 / 1000.0;
        let piled_up = if self.peak_excess > 0.0 { PILED_UP_SECONDS } else { 0.0 };
        (self.lag(stamp, clock) + unknown).max(piled_up)
    }

    pub fn has_long_been_behind(&self) -> bool {
        self.behind >= LASTING_BUNDLES
    }

    /// Whether a source split has been tried, and left most of the work with the source.
    pub fn rejects_split(&self) -> bool {
        let [whole, alone] = self.costs.each_ref().map(Ratio::get);
        self.split_bundles >= SPLIT_TRIAL_BUNDLES
            && whole.zip(alone).is_some_and(|(whole, alone)| alone > SPLIT_PAYS_BELOW * whole)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_millis(250);
    const EPOCH: Millis = 1_800_000_000_000;

    /// Feeds bundles of one restriction, a tick each, that move its watermark by `advance` and its size by `growth`.
    struct Source {
        estimator: BacklogEstimator,
        start: Instant,
        elapsed: Millis,
        watermark: Millis,
        size: f64,
    }

    impl Source {
        fn trailing_by(lag: Millis) -> Self {
            Self {
                estimator: BacklogEstimator::default(),
                start: Instant::now(),
                elapsed: 0,
                watermark: EPOCH - lag,
                size: 0.0,
            }
        }

        fn bundles(&mut self, count: usize, advance: Millis, growth: f64, hurried: bool) -> Verdict {
            let mut verdict = Verdict::Unclear;
            for _ in 0..count {
                let extent = |at: &Self| Extent {
                    count: 1,
                    watermarks: at.watermark as f64 / 1000.0,
                    sizes: at.size,
                    is_portion: false,
                };
                let before = extent(self);
                self.elapsed += TICK.as_millis() as Millis;
                (self.watermark, self.size) = (self.watermark + advance, self.size + growth);
                let reading = Reading {
                    before,
                    after: extent(self),
                    elements: 100,
                    work: TICK.as_secs_f64(),
                    is_split: false,
                    watermarks: Some((self.watermark, self.watermark)),
                    hurried: hurried.then_some(self.watermark),
                };
                let now = self.start + Duration::from_millis(self.elapsed as u64);
                verdict = self.estimator.observe(&reading, TICK, now, EPOCH + self.elapsed);
            }
            verdict
        }
    }

    #[test]
    fn a_source_that_blocks_is_waiting_however_far_its_watermark_always_trails() {
        for lag in [0, 600_000] {
            let mut source = Source::trailing_by(lag);
            assert_eq!(source.bundles(5, 250, 0.0, true), Verdict::Waiting);
            assert!(source.estimator.is_waiting() && source.estimator.work_of(100) == 0.0);
        }
    }

    #[test]
    fn the_first_bundle_of_a_burst_shows_its_size() {
        let mut source = Source::trailing_by(10_000);
        assert_eq!(source.bundles(5, 250, 0.0, false), Verdict::KeepingUp);
        assert_eq!(source.estimator.intensity(source.start), None);
        assert_eq!(source.bundles(1, 50, 0.0, true), Verdict::Behind);
        assert!((source.estimator.intensity(source.start).unwrap() - 5.0).abs() < 0.01);
        assert_eq!(source.estimator.lag(source.watermark, EPOCH + source.elapsed), 0.2);
    }

    #[test]
    fn a_stall_changes_no_arrival_rate_and_a_burst_does_at_once() {
        let mut source = Source::trailing_by(0);
        let rate = |it: &Source| {
            it.estimator.arrival_rate(it.start + Duration::from_millis(it.elapsed as u64), TICK).unwrap().round()
        };
        source.bundles(5, 250, 0.0, false);
        assert_eq!(rate(&source), 400.0);
        source.elapsed += 600;
        assert_eq!(source.bundles(1, 250, 0.0, true), Verdict::Behind);
        assert_eq!(rate(&source), 400.0);
        source.bundles(1, 850, 0.0, false);
        source.bundles(20, 250, 0.0, false);
        source.bundles(1, 50, 0.0, true);
        assert_eq!(rate(&source), 1600.0);
    }

    #[test]
    fn a_replay_is_behind_but_says_nothing_of_demand() {
        let mut source = Source::trailing_by(86_400_000);
        assert_eq!(source.bundles(5, 60_000, 0.0, true), Verdict::Behind);
        assert_eq!(source.estimator.intensity(source.start), None);
    }

    #[test]
    fn with_a_watermark_that_follows_the_clock_sizes_show_the_backlog() {
        let mut source = Source::trailing_by(0);
        assert_eq!(source.bundles(4, 250, 1000.0, true), Verdict::Behind);
        assert_eq!(source.bundles(3, 250, -1000.0, true), Verdict::Behind);
        assert_eq!(source.bundles(1, 250, -1000.0, true), Verdict::Waiting);
    }
}
