//! Chooses the steps to start.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use sponge_coders::time::Millis;
use sponge_plan::TaskId;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::elastic::{Extent, Plan};
use super::lane::Lane;
use super::seats::Claim;
use super::work::Work;
use super::{Scheduler, Spare};
use crate::cluster::{COORDINATOR, HostId, Post};
use crate::keeper::Keeper;
use crate::layout::Routing;
use crate::operators::stateless::Sharing;
use crate::outbox::Parcel;
use crate::sites::{Duty, Site};
use crate::step::{Outlook, Queued, Step};

pub(super) type StepId = u64;

/// The most input for a bundle of a stateless stage.
const BUNDLE_BYTES: usize = 4 << 20;
/// The most input for any other step.
const STEP_BYTES: usize = 16 << 20;
/// Less input than this waits for the rest that the runner is about to produce.
const SMALL_BYTES: usize = 1 << 20;
/// Less input than this is as good anywhere.
const PORTABLE_BYTES: usize = 64 << 10;
/// A bundle is asked to share its work once it is this old, and less often as it ages.
const SHARE_AFTER: Duration = Duration::from_millis(100);
const SHARE_AT_LEAST_EVERY: Duration = Duration::from_secs(1);
/// How often waiting work looks for an executor that has become warm.
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// What the scheduler remembers of a running step.
pub(super) struct OpenStep {
    pub task: TaskId,
    pub lane: usize,
    pub claim: Claim,
    pub hold: Millis,
    pub elements: usize,
    pub bytes: usize,
    /// When its oldest input was read.
    pub born: Instant,
    /// In a job with checkpoints, the input that is still its own.
    pub input: Vec<Queued>,
    pub started: Instant,
    pub booking: Option<Booking>,
    /// The hashes of the keys that it has to itself, while it runs.
    pub keys: Option<HashSet<u64>>,
    /// For a routed source, the restrictions that it took.
    pub extent: Extent,
    share: Arc<Notify>,
    share_at: Instant,
}

impl OpenStep {
    /// Asks its bundle to give work back.
    pub fn interrupt(&self) {
        self.share.notify_one();
    }
}

/// A place with a function, until it is dropped.
pub(super) struct Booking(Arc<Site>);

impl Booking {
    fn new(site: &Arc<Site>) -> Self {
        site.booked.fetch_add(1, Ordering::Relaxed);
        Self(site.clone())
    }
}

impl Drop for Booking {
    fn drop(&mut self) {
        self.0.booked.fetch_sub(1, Ordering::Relaxed);
    }
}

/// A step that is ready to commit.
pub(super) struct Finished {
    pub step: Step,
    pub parcels: Vec<Parcel>,
    pub keeper: Option<Keeper>,
    pub outlook: Option<Outlook>,
}

impl Scheduler {
    /// Starts what can start. Returns when to come back, if that is before the next commit.
    pub(super) fn dispatch(&mut self) -> Option<Instant> {
        self.rested_at = None;
        let mut candidates: Vec<_> = self.unfinished.iter().copied().filter(|&id| self.tasks[id].active).collect();
        if self.shared.lockstep {
            let first = candidates.iter().copied().find(|&id| !self.tasks[id].is_source());
            candidates.retain(|&id| Some(id) == first || self.tasks[id].is_source());
        }
        self.prioritise(&mut candidates);
        for id in candidates {
            if !self.is_held(id) && !self.should_wait(id) {
                self.start_steps(id);
            }
        }
        self.share_work();
        let has_bulk = self.open.values().any(|open| matches!(open.claim, Claim::Bulk(..)));
        has_bulk.then(|| Instant::now() + LOOK_EVERY).into_iter().chain(self.rested_at).min()
    }

    pub(super) fn should_wait(&self, id: TaskId) -> bool {
        let task = &self.tasks[id];
        let mut readers = task.outputs.iter().flat_map(|&output| &self.channels[output].readers);
        let functions = self.elastic.as_ref().map_or(0, |elastic| elastic.count());
        let (hosts, slots) = (self.seats.hosts.len(), self.seats.slots());
        let may_push_back = !self.shared.lockstep || task.is_source();
        let is_firing = |&writer: &TaskId| self.tasks[writer].active && self.tasks[writer].stage().is_none();
        let more_is_coming = task.routing == Routing::Pool
            && task.lanes[0].bytes < SMALL_BYTES
            && task.input.is_some_and(|input| self.channels[input].writers.iter().any(is_firing));
        (may_push_back && readers.any(|&(reader, _)| self.tasks[reader].is_congested(hosts, slots, functions)))
            || (more_is_coming && self.open.values().any(|open| matches!(open.claim, Claim::Runner(_))))
    }

    fn start_steps(&mut self, id: TaskId) {
        let (lanes, first) = (self.tasks[id].lanes.len(), self.tasks[id].turn + 1);
        for lane in (first..first + lanes).map(|turn| turn % lanes) {
            while self.tasks[id].wants_step(&self.tasks[id].lanes[lane])
                && let Some(plan) = self.route(id, lane, self.claim(id, lane))
            {
                self.start(id, lane, plan);
            }
        }
    }

    fn claim(&self, id: TaskId, index: usize) -> Option<Claim> {
        let (task, lane) = (&self.tasks[id], &self.tasks[id].lanes[index]);
        let post = if task.has_movable_state() { lane.home } else { self.columns.post_of(index, task.placement) };
        match task.stage().map(|stage| stage.function.environment) {
            None if task.has_movable_state() => self.seats.runner(post),
            None if lane.keeper.is_some() || task.passes_on(lane) => self.seats.runner(Post::home(index)),
            None => self.seats.runner(Post { host: self.host_near(lane).unwrap_or(COORDINATOR), slot: index }),
            Some(_) if task.is_source() && task.router.is_some() => {
                Some(Claim::Free(lane.site.as_ref().and_then(|site| site.post()).unwrap_or(Post::home(index))))
            }
            Some(_) if task.is_source() => Some(Claim::Free(post)),
            Some(environment) if task.routing == Routing::Pool => {
                self.seats.any(environment, task.placement, self.host_near(lane))
            }
            Some(environment) => self.seats.pinned(environment, post),
        }
    }

    /// The host that has the next input of a lane, if that matters and it takes work.
    fn host_near(&self, lane: &Lane) -> Option<HostId> {
        let first = lane.queue().next().filter(|_| lane.bytes > PORTABLE_BYTES)?;
        let host = first.batch.receipt().map_or(COORDINATOR, |receipt| receipt.node.id);
        self.seats.hosts.get(&host).is_some_and(|host| !host.is_leaving).then_some(host)
    }

    fn start(&mut self, id: TaskId, index: usize, Plan { claim, mut sites, most_elements, keys, is_cut }: Plan) {
        let bundle_size = self.shared.job.settings.max_bundle_size.min(most_elements).min(self.train(id, index));
        let task = &mut self.tasks[id];
        let (clocks, stage) = (task.clocks_of(&task.lanes[index]), task.stage().cloned());
        let (elements, bytes) = match &stage {
            None => (usize::MAX, STEP_BYTES),
            Some(_) if !task.is_stateful() => (bundle_size, BUNDLE_BYTES),
            Some(_) if task.timers_go_first(&task.lanes[index]) => (0, 0),
            Some(_) => (bundle_size, STEP_BYTES),
        };
        if task.routing != Routing::Spread {
            task.turn = index;
        }
        let passes_on = task.passes_on(&task.lanes[index]);
        let (overlaps, duty) = (task.overlaps(), task.router.as_ref().map_or(Duty::Other, |router| router.duty()));
        if task.is_source() && task.router.is_none() {
            task.lanes[index].favour_earliest();
        }
        let input = task.lanes[index].take(elements, bytes);
        let elements = input.iter().map(|item| item.batch.len()).sum();
        let bytes = input.iter().map(|item| item.batch.bytes()).sum();
        let born = input.iter().map(|item| item.batch.born).min().filter(|_| !task.is_source());
        let born = born.unwrap_or_else(Instant::now);
        let latency = self.expected_latency(id, index, born, elements);
        let task = &mut self.tasks[id];
        task.tally.begin();
        let lane = &mut task.lanes[index];
        // Were steps that overlap to inherit each other's holds, the watermark would never move.
        let hold = input.iter().map(|item| item.stamp).min().filter(|_| overlaps).unwrap_or(clocks.watermark);
        let mut extent = if duty == Duty::Other { Extent::default() } else { Extent::of(input.iter()) };
        extent.is_portion = elements == most_elements && lane.has_input();
        let booking = sites.first().filter(|_| claim == Claim::Function).map(Booking::new);
        let node = self.seats.node(claim.post()).cloned();
        if node.is_some() {
            sites =
                stage.iter().map(|stage| self.seats.site(stage.function.environment, claim.post()).clone()).collect();
        }
        let seat = if claim == Claim::Function { index } else { claim.post().slot };
        let kept = if self.durable.is_some() { input.clone() } else { Vec::new() };
        let mut step = Step::new(task.context.clone(), seat, clocks, lane.watermark(task.clocks.watermark));
        step.latency = latency.filter(|_| !sites.iter().any(|site| site.is_function));
        (step.sites, step.duty, step.is_cut) = (sites, duty, is_cut);
        step.health = task.health;
        lane.leased += elements;
        lane.holds.add(hold);
        (lane.passed_over, lane.is_fresh) = (elements == 0, false);
        lane.open += 1;
        self.seats.occupy(claim);

        self.serial += 1;
        let (serial, share, spare) = (self.serial, Arc::new(Notify::new()), self.spare.0.clone());
        let give = move |given, kept| drop(spare.send(Spare { task: id, step: serial, given, kept }));
        let sharing = Sharing { wanted: share.clone(), give: Box::new(give) };
        let work = Work { step, lane: index, input, keeper: lane.keeper.take(), node, sharing, passes_on };
        self.steps.spawn(async move { Ok((serial, work.run().await?)) });
        let started = Instant::now();
        let share_at = started + SHARE_AFTER;
        let open = OpenStep {
            task: id,
            lane: index,
            claim,
            hold,
            elements,
            bytes,
            born,
            input: kept,
            started,
            booking,
            keys,
            extent,
            share,
            share_at,
        };
        lane.order.extend(overlaps.then_some(serial));
        self.open.insert(serial, open);
    }

    /// Where an executor is left idle, asks a bundle that has run for a while to give up half of its work.
    fn share_work(&mut self) {
        let now = Instant::now();
        let can_share = |open: &&mut OpenStep| {
            let task = &self.tasks[open.task];
            let has_room = |environment| self.seats.any(environment, task.placement, None).is_some();
            open.share_at <= now
                && !task.lanes[0].has_input()
                && matches!(open.claim, Claim::Bulk(environment, _) if has_room(environment))
        };
        if let Some(open) = self.open.values_mut().filter(can_share).min_by_key(|open| open.share_at) {
            open.interrupt();
            open.share_at = now + ((now - open.started) / 4).clamp(SHARE_AFTER, SHARE_AT_LEAST_EVERY);
        }
    }
}
