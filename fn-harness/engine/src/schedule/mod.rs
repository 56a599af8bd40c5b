//! The loop of a job: it moves watermarks, starts steps and commits them.
//!
//! Watermarks travel in band. A batch is stamped with its channel's watermark when it is queued, and the watermark
//! of a lane is the earliest stamp that it has not finished with, or else that of its channel.

mod dispatch;
mod durable;
mod elastic;
mod lane;
mod script;
mod seats;
mod setup;
mod task;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use sponge_coders::time::{self, Millis};
use sponge_plan::{Operator, TaskId};
use tokio::sync::mpsc;
use tokio::task::{Id, JoinSet};
use tokio::time::Instant;

use self::dispatch::{Finished, OpenStep};
use self::durable::Durable;
pub use self::durable::{Durability, Pause};
use self::elastic::Elastic;
use self::script::Script;
use self::seats::Seats;
use self::task::Task;
use crate::JobError;
use crate::context::JobContext;
use crate::metrics::Progress;
use crate::outbox::Parcel;
use crate::step::Item;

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
    step: Id,
    given: Vec<Item>,
    kept: Vec<Item>,
}

pub(crate) struct Scheduler {
    shared: Arc<JobContext>,
    tasks: Vec<Task>,
    /// In the order of the plan.
    unfinished: Vec<TaskId>,
    channels: Vec<Channel>,
    seats: Seats,
    script: Script,
    steps: JoinSet<Result<Finished, JobError>>,
    open: HashMap<Id, OpenStep>,
    /// Steps that have finished before an earlier one of their lane.
    early: HashMap<Id, (OpenStep, Finished)>,
    finalizing: JoinSet<()>,
    elastic: Option<Elastic>,
    durable: Option<Durable>,
    /// When the first of the lanes that were last found resting may go on.
    rested_at: Option<Instant>,
    spare: (mpsc::UnboundedSender<Spare>, mpsc::UnboundedReceiver<Spare>),
    progress: Progress,
}

impl Scheduler {
    pub async fn run(mut self) -> Result<(), JobError> {
        let drain = self.shared.job.drain.clone();
        let functions = self.elastic.as_ref().map(|elastic| elastic.functions.clone()).unwrap_or_default();
        self.restore().await?;
        loop {
            let draining = drain.is_cancelled();
            let mut wake_at = self.advance(draining);
            self.shared.job.metrics.set_progress(self.progress);
            if self.unfinished.is_empty() && self.durable.as_ref().is_none_or(Durable::owes_nothing) {
                while self.finalizing.join_next().await.is_some() {}
                return Ok(());
            }
            let is_busy = |id: &TaskId| self.tasks[*id].active && !self.tasks[*id].is_source();
            if !self.unfinished.iter().any(is_busy) && self.play() {
                tokio::task::consume_budget().await;
                continue;
            }
            wake_at = [self.consider_checkpoint(), self.steer(), self.dispatch()]
                .into_iter()
                .flatten()
                .fold(wake_at, Instant::min);

            let mut finished = tokio::select! {
                finished = self.steps.join_next_with_id(), if !self.steps.is_empty() => finished,
                Some(spare) = self.spare.1.recv() => {
                    self.take_back(spare);
                    None
                }
                Some(news) = Durable::news_of(&mut self.durable) => {
                    self.on_durable(news?)?;
                    None
                }
                Some(_) = self.finalizing.join_next() => None,
                () = functions.changed.notified() => None,
                () = drain.cancelled(), if !draining => None,
                () = tokio::time::sleep_until(wake_at) => None,
            };
            while let Some(result) = finished {
                let (id, result) = result?;
                self.finish(id, result?);
                finished = self.steps.try_join_next_with_id();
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
            let task = &mut self.tasks[id];
            if let Operator::TestStream(_) = task.operator {
                return self.script.is_playing();
            }
            task.clocks.watermark = task.input.map_or(time::END, |input| self.channels[input].watermark);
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
            if watermark == time::END {
                // A function is released only once nothing refers to it.
                self.tasks[id].lanes.iter_mut().for_each(|lane| lane.site = None);
            }
            watermark != time::END
        });
        self.unfinished = unfinished;
        wake_at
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
    fn finish(&mut self, id: Id, mut finished: Finished) {
        let Some(mut open) = self.open.remove(&id) else { return };
        self.seats.vacate(open.claim);
        if let Some(site) = open.booking.take() {
            site.booked.fetch_sub(1, Ordering::Relaxed);
        }
        if self.tasks[open.task].router.is_some() && finished.step.seconds != [0.0; 2] {
            self.observe_routed(&open, finished.step.seconds.iter().sum());
        } else {
            self.tasks[open.task].observe(open.elements, open.started.elapsed());
        }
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
    fn commit(&mut self, open: OpenStep, Finished { step, parcels, operator }: Finished) {
        self.deliver(open.task, open.lane, parcels);
        let cut = self.durable.as_mut().and_then(|durable| durable.cut_with((open.task, open.lane)));
        let is_awaited = cut.is_some();
        self.shared.job.metrics.commit(&step, cut.map(|cut| &mut cut.metrics));

        let (task, now) = (&mut self.tasks[open.task], Instant::now());
        let lane = &mut task.lanes[open.lane];
        step.unread.into_iter().rev().for_each(|item| lane.push_front(item));
        step.deferred.into_iter().for_each(|(item, delay)| lane.defer(item, now + delay.min(LONGEST_DELAY)));
        lane.holds.release(open.hold);
        lane.open -= 1;
        lane.leased -= open.elements;
        if let Some(operator) = operator {
            lane.outlook = operator.outlook();
            lane.operator = Some(operator);
        }

        let Some(durable) = &mut self.durable else {
            return step.finalize.into_iter().for_each(|bundle| drop(self.finalizing.spawn(bundle.finalize())));
        };
        durable.await_checkpoint(step.finalize);
        if is_awaited {
            durable.on_awaited((open.task, open.lane), lane);
        }
    }
}
