//! The loop of a job: it moves watermarks, starts steps and commits them.
//!
//! Watermarks travel in band. A batch is stamped with its channel's watermark when it is queued, and the watermark
//! of a lane is the earliest stamp that it has not finished with, or else that of its channel.

mod columns;
mod dispatch;
mod durable;
mod elastic;
mod finalizers;
mod lane;
mod muster;
mod priority;
mod script;
mod seats;
mod setup;
mod task;
mod watch;
mod work;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use sponge_coders::time::{self, Millis};
use sponge_plan::{FileSink, Operator, Plan, TaskId};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use self::columns::Columns;
use self::dispatch::{Finished, OpenStep, StepId};
use self::durable::Durable;
pub use self::durable::{Durability, Pause};
use self::elastic::Elastic;
use self::finalizers::Finalizers;
use self::muster::Moved;
use self::priority::Priorities;
use self::script::Script;
use self::seats::Seats;
use self::task::Task;
use crate::cluster::{COORDINATOR, HostId};
use crate::context::JobContext;
use crate::layout::Shape;
use crate::metrics::Progress;
use crate::operators::{dropped, horizon};
use crate::outbox::Parcel;
use crate::retries::Health;
use crate::step::{Item, Queued};
use crate::{Job, JobError};

/// The loop looks around at least this often, since the wall clock can jump.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// No restriction waits longer.
const LONGEST_DELAY: Duration = Duration::from_secs(365 * 86_400);

struct Channel {
    writers: Vec<TaskId>,
    /// Each with the number of parts by key that it wants.
    readers: Vec<(TaskId, usize)>,
    watermark: Millis,
}

/// What a running bundle has split off, and what it keeps.
struct Spare {
    task: TaskId,
    step: StepId,
    given: Vec<Queued>,
    kept: Vec<Queued>,
}

struct Scheduler {
    shared: Arc<JobContext>,
    shape: Shape,
    tasks: Vec<Task>,
    /// In the order of the plan.
    unfinished: Vec<TaskId>,
    channels: Vec<Channel>,
    file_sinks: Vec<FileSink>,
    priorities: Priorities,
    seats: Seats,
    columns: Columns,
    /// Whether the state of every lane is where its column is.
    is_placed: bool,
    moving: JoinSet<Result<Moved, JobError>>,
    moving_to: Option<HostId>,
    script: Script,
    steps: JoinSet<Result<(StepId, Finished), JobError>>,
    serial: StepId,
    open: HashMap<StepId, OpenStep>,
    /// Steps that have finished before an earlier one of their lane.
    early: HashMap<StepId, (OpenStep, Finished)>,
    finalizing: Finalizers,
    elastic: Option<Elastic>,
    durable: Option<Durable>,
    /// When the first of the lanes that were last found resting may go on.
    rested_at: Option<Instant>,
    spare: (mpsc::UnboundedSender<Spare>, mpsc::UnboundedReceiver<Spare>),
    progress: Progress,
    /// When the job last told its status.
    told_at: Option<Instant>,
}

/// Runs a job. Whenever a worker is lost with a part of it, it starts again from its latest checkpoint.
pub(crate) async fn run(plan: Plan, job: Arc<Job>, durability: Option<Durability>) -> Result<(), JobError> {
    let mut durable = durability.map(|setting| Durable::new(setting, plan.task_names()));
    let mut elastic = job.functions.clone().map(|functions| Elastic::new(functions, plan.environments.len()));
    loop {
        let mut scheduler = Scheduler::new(&plan, job.clone(), durable, elastic);
        let ended = scheduler.run().await;
        scheduler.tell();
        scheduler.tasks.iter().for_each(|task| dropped::flush(&task.context));
        match ended {
            Err(JobError::Lost(cause)) if scheduler.durable.is_some() => scheduler.abandon(&cause).await?,
            ended => return ended,
        }
        (durable, elastic) = (scheduler.durable.take(), scheduler.elastic.take());
    }
}

impl Scheduler {
    async fn run(&mut self) -> Result<(), JobError> {
        let drain = self.shared.job.drain.clone();
        let functions = self.elastic.as_ref().map(|elastic| elastic.functions.clone()).unwrap_or_default();
        let workers = self.shared.job.workers.as_ref().map(|workers| workers.changed.clone()).unwrap_or_default();
        self.muster()?;
        self.restore().await?;
        loop {
            let draining = drain.is_cancelled();
            let mut wake_at = self.advance(draining);
            self.shared.job.metrics.set_progress(self.progress);
            if self.unfinished.is_empty() && self.durable.as_ref().is_none_or(Durable::owes_nothing) {
                self.finalizing.finish().await;
                return Ok(());
            }
            let is_busy = |id: &TaskId| self.tasks[*id].active && !self.tasks[*id].is_source();
            if !self.unfinished.iter().any(is_busy) && self.play()? {
                tokio::task::consume_budget().await;
                continue;
            }
            let checkpoint_at = self.consider_checkpoint();
            self.muster()?;
            wake_at = [checkpoint_at, self.steer(), self.dispatch()].into_iter().flatten().fold(wake_at, Instant::min);

            self.tell_when_due();

            let mut finished = tokio::select! {
                finished = self.steps.join_next(), if !self.steps.is_empty() => finished,
                Some(spare) = self.spare.1.recv() => {
                    self.take_back(spare);
                    None
                }
                Some(news) = Durable::news_of(&mut self.durable) => {
                    self.on_durable(news?)?;
                    None
                }
                Some(moved) = self.moving.join_next() => {
                    self.on_moved(moved??);
                    None
                }
                () = workers.notified() => None,
                Some(()) = self.finalizing.next() => None,
                () = functions.changed.notified() => None,
                () = drain.cancelled(), if !draining => None,
                () = tokio::time::sleep_until(wake_at) => None,
            };
            while let Some(result) = finished {
                let (id, result) = result??;
                self.finish(id, result);
                finished = self.steps.try_join_next();
            }
            // What a bundle has split off was sent before it finished, so this comes before its task can end.
            while let Ok(spare) = self.spare.1.try_recv() {
                self.take_back(spare);
            }
        }
    }

    /// Moves the clocks of every task, from the sources down. Returns when time alone will bring more to do.
    fn advance(&mut self, draining: bool) -> Instant {
        let (now, processing) = (Instant::now(), self.script.now());
        let lag = self.shared.job.settings.latency_target.as_millis() as Millis;
        let mut wake_at = now + LONGEST_SLEEP;
        let mut unfinished = std::mem::take(&mut self.unfinished);
        unfinished.retain(|&id| {
            let writers = self.tasks[id].input.map_or(&[][..], |input| &self.channels[input].writers);
            let busy_upstream = writers.iter().any(|&writer| self.tasks[writer].in_flight);
            let is_frozen = self.is_frozen(id);
            let must_wait = self.tasks[id].after.iter().any(|&other| self.tasks[other].watermark != time::END);
            let task = &mut self.tasks[id];
            if let Operator::TestStream(_) = task.operator {
                return self.script.is_playing();
            }
            task.clocks.watermark = task.input.map_or(time::END, |input| self.channels[input].watermark);
            if must_wait {
                task.clocks.watermark = time::MIN;
            }
            task.clocks.processing = processing;
            // Idle tasks upstream have caught up. Busy ones are taken to be within the latency target.
            task.clocks.synchronized =
                task.clocks.synchronized.max(if busy_upstream { processing - lag } else { processing });
            for lane in &mut task.lanes {
                lane.resume((!draining).then_some(now));
                wake_at = lane.next_resume().map_or(wake_at, |resume| resume.min(wake_at));
                let deadlines = [lane.outlook.wake_at[1], lane.outlook.wake_at[2].saturating_add(lag)];
                let wait = deadlines.iter().map(|at| at.saturating_sub(processing)).filter(|wait| *wait > 0).min();
                wake_at = wake_at.min(
                    now + wait.map_or(LONGEST_SLEEP, |wait| LONGEST_SLEEP.min(Duration::from_millis(wait as u64))),
                );
            }
            task.active = task.lanes.iter().any(|lane| lane.open > 0 || task.wants_step(lane));
            task.in_flight =
                (task.active && !task.is_source()) || (busy_upstream && !matches!(task.operator, Operator::Group(_)));
            let watermark = if is_frozen { task.watermark } else { task.reachable_watermark() };
            if watermark > task.watermark {
                self.publish(id, watermark);
            }
            self.expire_sides(id);
            if watermark == time::END {
                // A task before this one in the plan may have waited for it.
                wake_at = now;
                // A function is released only once nothing refers to it.
                self.tasks[id].lanes.iter_mut().for_each(|lane| lane.site = None);
            }
            watermark != time::END
        });
        self.unfinished = unfinished;
        wake_at
    }

    /// If task `id` is a view, drops the windows that none of its readers can ask for any more.
    fn expire_sides(&self, id: TaskId) {
        let readers = || self.tasks[id].side_readers.iter().map(|&reader| &self.tasks[reader]);
        let lateness = |task: &Task| if let Operator::Gate(gate) = &task.operator { gate.allowed_lateness } else { 0 };
        // A drain moves the watermark past everything that is still on its way.
        if let Some(watermark) = readers().map(|task| task.watermark).min().filter(|at| *at < time::GLOBAL_WINDOW_MAX) {
            self.shared.views[&id].expire(horizon(readers().map(lateness).max().unwrap_or(0), watermark));
        }
    }

    fn publish(&mut self, id: TaskId, watermark: Millis) {
        self.tasks[id].watermark = watermark;
        for &output in &self.tasks[id].outputs {
            let channel = &mut self.channels[output];
            let least = channel.writers.iter().map(|&writer| self.tasks[writer].watermark).fold(watermark, Millis::min);
            // An update may add a writer that starts further back.
            channel.watermark = least.max(channel.watermark);
        }
        if let Some(view) = self.shared.views.get(&id) {
            view.advance(watermark);
        }
        self.progress.stages_done += usize::from(watermark == time::END && self.tasks[id].stage().is_some());
    }

    fn take_back(&mut self, Spare { task, step, given, kept }: Spare) {
        given.into_iter().for_each(|item| self.tasks[task].lanes[0].push(item));
        if let Some(open) = self.open.get_mut(&step).filter(|_| self.durable.is_some()) {
            open.input = kept;
        }
    }

    fn deliver(&mut self, from: TaskId, lane: usize, parcels: Vec<Parcel>) {
        let mut cut = self.durable.as_mut().and_then(|durable| durable.cut_with((from, lane)));
        for Parcel { output, parts, part, batch } in parcels {
            let channel = &self.channels[self.tasks[from].outputs[output]];
            for &(reader, _) in channel.readers.iter().filter(|(_, wanted)| *wanted == parts) {
                if let Some(cut) = &mut cut {
                    let item = Item { batch: batch.clone(), stamp: channel.watermark };
                    cut.queues[reader][self.tasks[reader].lane_for(lane, part)].push(item);
                }
                self.tasks[reader].receive(&batch, channel.watermark, lane, part);
                self.progress.elements += batch.len();
            }
        }
    }

    /// Frees the seat of a step, and commits it as soon as those before it in its lane have committed.
    fn finish(&mut self, id: StepId, mut finished: Finished) {
        let Some(mut open) = self.open.remove(&id) else { return };
        self.seats.vacate(open.claim);
        open.booking = None;
        if self.tasks[open.task].router.is_some() && finished.step.seconds != [0.0; 2] {
            self.observe_routed(&open, finished.step.seconds.iter().sum());
        } else {
            self.tasks[open.task].observe(open.elements, open.started.elapsed());
        }
        let task = &mut self.tasks[open.task];
        let unread: usize = finished.step.unread.iter().map(|item| item.batch.len()).sum();
        let elements =
            if task.is_splittable() { finished.step.read } else { open.elements.saturating_sub(unread) as u64 };
        task.tally.add(elements, open.started.elapsed());
        if elements > 0 {
            task.health = Health::Working;
        } else if task.is_splittable() {
            task.health = task.health.max(Health::Polled);
        }
        self.learn(&open, &finished.step, &mut finished.parcels);
        self.account(&open, &finished.step);
        finished.step.sites.clear();

        let (task, lane) = (open.task, open.lane);
        if !self.tasks[task].overlaps() {
            return self.commit(open, finished);
        }
        self.early.insert(id, (open, finished));
        while let Some((open, finished)) =
            self.tasks[task].lanes[lane].order.front().and_then(|id| self.early.remove(id))
        {
            self.tasks[task].lanes[lane].order.pop_front();
            self.commit(open, finished);
        }
    }

    /// Makes everything that a step did visible at once, and releases its hold.
    fn commit(&mut self, open: OpenStep, Finished { step, parcels, keeper, outlook }: Finished) {
        step.task.key_readers.iter().for_each(|view| self.shared.views[view].on_fired(&step.fired_keys));
        self.deliver(open.task, open.lane, parcels);
        let cut = self.durable.as_mut().and_then(|durable| durable.cut_with((open.task, open.lane)));
        let is_awaited = cut.is_some();
        self.shared.job.metrics.commit(&step, cut.map(|cut| &mut cut.metrics));
        dropped::report(&step.task, step.counts.dropped);
        if open.claim.post().host != COORDINATOR {
            self.shared.job.metrics.count("worker_steps", 1);
        }
        if let spilled @ 1.. = self.shared.job.space.take_written() {
            self.shared.job.metrics.count("spilled_bytes", spilled);
        }

        let (task, now) = (&mut self.tasks[open.task], Instant::now());
        let lane = &mut task.lanes[open.lane];
        step.unread.into_iter().rev().for_each(|item| lane.push_front(item));
        step.deferred.into_iter().for_each(|(item, delay)| lane.defer(item, now + delay.min(LONGEST_DELAY)));
        lane.holds.release(open.hold);
        lane.open -= 1;
        lane.leased -= open.elements;
        (lane.keeper, lane.outlook) = (keeper, outlook.unwrap_or(lane.outlook));

        let Some(durable) = &mut self.durable else {
            return step.finalize.into_iter().for_each(|bundle| self.finalizing.start(bundle));
        };
        durable.await_checkpoint(step.finalize);
        if is_awaited {
            durable.on_awaited((open.task, open.lane), lane, &self.shared.job.space);
        }
    }
}
