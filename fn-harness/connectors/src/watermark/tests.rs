use super::*;

const SECOND: Millis = 1000;
const DAY: Millis = 86_400 * SECOND;
const START: Millis = 20_000 * DAY;

/// One partition of a broker, and its reader.
#[derive(Default)]
struct Partition {
    log: Vec<Millis>,
    /// The first offset of a transaction that is open.
    open: Option<usize>,
    next: usize,
    estimator: Estimator,
}

/// A source whose partitions each take a turn in every second.
struct Source {
    partitions: Vec<Partition>,
    policy: Policy,
    now: Millis,
    failed_at: Millis,
    lead: Option<Lead>,
    records_per_turn: usize,
    late: usize,
}

impl Source {
    fn new(partitions: usize, policy: Policy) -> Self {
        let partitions = Vec::from_iter((0..partitions).map(|_| Partition::default()));
        Self { partitions, policy, now: START, failed_at: 0, lead: None, records_per_turn: 10, late: 0 }
    }

    fn watermark(&self) -> Millis {
        self.partitions.iter().map(|it| it.estimator.watermark).fold(time::END, Millis::min)
    }

    fn send(&mut self, partition: usize, time: Millis) {
        self.partitions[partition].log.push(time);
    }

    fn run(&mut self, seconds: usize) {
        for _ in 0..seconds {
            self.now += SECOND;
            let (watermark, policy, at) = (self.watermark(), self.policy, self.now);
            for Partition { log, open, next, estimator } in &mut self.partitions {
                estimator.on_sighting(Sighting { at, end: log.len() as i64, failed_at: self.failed_at }, policy);
                let end = open.unwrap_or(log.len()).min(*next + self.records_per_turn);
                for &time in &log[std::mem::replace(next, end)..end] {
                    self.late += usize::from(time < watermark);
                    estimator.on_records(time, at);
                }
                if let Some(lead) = self.lead.filter(|_| estimator.wants_lead(end as i64, policy)) {
                    estimator.follow(lead, policy);
                }
                estimator.advance(end as i64, policy);
                // A restriction is JSON between turns.
                *estimator = serde_json::from_value(serde_json::to_value(&estimator).unwrap()).unwrap();
            }
            let latest = self.partitions.iter().flat_map(|it| it.log.iter().rev().take(16).copied()).max();
            if latest != self.lead.map(|lead| lead.time) {
                self.lead = latest.map(|time| Lead { time, seen_at: at });
            }
            assert!(self.watermark() >= watermark);
        }
    }

    fn run_live(&mut self, partition: usize, seconds: usize) {
        for _ in 0..seconds {
            self.send(partition, self.now);
            self.run(1);
        }
    }

    fn lag(&self) -> Millis {
        self.now.saturating_sub(self.watermark())
    }
}

#[test]
fn live_producers_lose_nothing_and_silence_closes_their_windows() {
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut source = Source::new(rng.usize(1..5), Policy::default());
        let used = rng.usize(1..=source.partitions.len());
        for _ in 0..100 {
            let partition = rng.usize(..used);
            match rng.u8(..10) {
                0 => source.run(rng.usize(..90)),
                1 => {
                    let Partition { log, open, .. } = &mut source.partitions[partition];
                    *open = if open.is_some() { None } else { Some(log.len()) };
                }
                2 => source.run(1),
                _ => source.send(partition, source.now - rng.i64(-300..=10 * SECOND)),
            }
        }
        source.partitions.iter_mut().for_each(|partition| partition.open = None);
        source.run_live(0, 120);
        source.run(10);
        assert_eq!(source.late, 0, "seed {seed}");
        assert!(source.watermark() > source.now - 30 * SECOND, "seed {seed}: {}", source.lag());
    }
}

#[test]
fn a_backlog_may_be_in_any_order() {
    for seed in 0..50 {
        let (mut rng, mut source) = (fastrand::Rng::with_seed(seed), Source::new(3, Policy::default()));
        (0..1000).for_each(|_| source.send(rng.usize(..2), START - rng.i64(0..1000 * SECOND)));
        source.run(200);
        assert_eq!(source.late, 0, "seed {seed}");
        assert!(source.watermark() > START - 500 * SECOND, "seed {seed}");
    }
}

#[test]
fn a_backfill_may_begin_late_and_pause_with_its_partitions_apart() {
    let mut source = Source::new(3, Policy::default());
    for part in 0..5 {
        source.run(600);
        source.send(0, START - DAY + part * SECOND);
        source.send(1, START - 2 * DAY + part * SECOND);
    }
    source.run(600);
    assert_eq!((source.late, source.watermark()), (0, START - 2 * DAY + 4 * SECOND - USUAL_DELAY));
}

#[test]
fn a_backfill_holds_back_live_partitions_for_an_hour() {
    let mut source = Source::new(2, Policy::default());
    source.run(1);
    source.send(1, START - DAY);
    source.run_live(0, 3500);
    assert_eq!(source.watermark(), START - DAY - USUAL_DELAY);
    source.run_live(0, 200);
    assert_eq!(source.lag(), USUAL_IDLE + USUAL_DELAY);
}

#[test]
fn empty_and_dormant_partitions_follow_a_live_one() {
    for (old_records, seconds) in [(0, 10), (1, 35)] {
        let mut source = Source::new(2, Policy::default());
        (0..old_records).for_each(|_| source.send(1, START - DAY));
        source.run_live(0, seconds);
        assert!(source.lag() <= USUAL_IDLE + USUAL_DELAY, "{}", source.lag());
    }
}

#[test]
fn old_data_waits_for_as_long_as_it_is_old() {
    let mut source = Source::new(1, Policy::default());
    source.send(0, START - 300 * SECOND);
    source.run(300);
    assert_eq!(source.watermark(), START - 300 * SECOND - USUAL_DELAY);
    source.run(600);
    assert_eq!(source.lag(), USUAL_IDLE + USUAL_DELAY);
}

#[test]
fn producers_may_deliver_what_they_held_in_an_outage() {
    let mut source = Source::new(1, Policy::default());
    source.run_live(0, 10);
    let (before, held) = (source.watermark(), source.now);
    source.now += 600 * SECOND;
    source.run(25);
    assert!(source.watermark() <= before + SECOND);
    source.send(0, held);
    source.run_live(0, 3);
    assert_eq!((source.late, source.lag()), (0, USUAL_DELAY + SECOND));
}

#[test]
fn windows_close_after_a_long_stop_with_no_new_record() {
    let mut source = Source::new(1, Policy::default());
    source.run_live(0, 10);
    let last = source.now;
    source.now += DAY;
    source.run(45);
    assert!((last..last + 60 * SECOND).contains(&source.watermark()));
}

#[test]
fn settings_apply_to_old_data_but_not_past_an_open_transaction() {
    let mut source = Source::new(1, Policy { max_delay: Some(10), idle: Some(3 * SECOND) });
    (0..25).for_each(|n| source.send(0, 500 + n));
    source.partitions[0].open = Some(20);
    source.run(1);
    assert_eq!(source.watermark(), 499);
    source.run(100);
    assert_eq!(source.watermark(), 509);
    source.partitions[0].open = None;
    source.run(1);
    assert_eq!(source.lag(), 3 * SECOND + 10);
    source.send(0, source.now + DAY);
    source.run(1);
    assert_eq!(source.lag(), 10);
}
