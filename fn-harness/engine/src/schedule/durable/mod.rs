//! What the loop of a job with a store does besides: it decides when to checkpoint, and holds back what must wait for that.

mod cut;
mod queue;
mod restore;
mod rewind;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use sponge_plan::{Operator, TaskId, TaskName};
use sponge_store::{Log, StoreError};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::cut::{Cut, Saved};
use super::Scheduler;
use super::task::Task;
use crate::context::wall_clock;
use crate::lease::Unfinalized;
use crate::{Checkpoint, JobError};

/// With this many bundles for each slot waiting to be finalized, a checkpoint is taken at once. With twice as many,
/// their tasks wait.
const UNFINALIZED: usize = 16;

/// Where a job keeps its checkpoints, and how often.
pub struct Durability {
    /// The job starts from the latest checkpoint here. While the lock is held, it makes no other.
    pub log: Arc<Mutex<Log>>,
    /// The time from one checkpoint to the next.
    pub interval: Duration,
    /// Requests to stand still.
    pub pauses: mpsc::UnboundedReceiver<Pause>,
}

/// Asks a job to stop its sources, finish what is on its way, checkpoint, and then stand still.
pub struct Pause {
    /// After this long, what is still on its way becomes a part of the checkpoint.
    pub patience: Duration,
    /// Gets what lets the job go on when it is dropped. Dropping the receiver withdraws the request.
    pub reply: oneshot::Sender<DropGuard>,
}

enum Stance {
    Running,
    /// Until that time at most.
    Settling(Instant, oneshot::Sender<DropGuard>),
    /// The checkpoint is under way.
    Stopping(oneshot::Sender<DropGuard>),
    Paused(CancellationToken),
}

pub(super) struct Durable {
    setting: Durability,
    names: Vec<TaskName>,
    /// When the last checkpoint began, or else the job.
    cut_at: Instant,
    cut: Option<Cut>,
    saving: JoinSet<Result<Saved, JobError>>,
    /// Gives the size of the checkpoint.
    writing: JoinSet<Result<u64, StoreError>>,
    /// Bundles that have committed since the last cut, and those that it covers.
    unfinalized: [Vec<Unfinalized>; 2],
    /// Whether the last cut knew that the job drains.
    was_draining: bool,
    stance: Stance,
    /// After a restore at another size, only the tasks from this one on may run. See [`restore`].
    frontier: TaskId,
    /// Whether the job has ever gone back to a checkpoint, and how often to the latest.
    has_rewound: bool,
    losses: usize,
}

/// Something for [`Scheduler::on_durable`].
pub(super) enum News {
    Saved(Saved),
    Written(Result<u64, StoreError>),
    Pause(Pause),
    Resumed,
}

impl Durable {
    pub fn new(setting: Durability, names: Vec<TaskName>) -> Self {
        let (cut, saving, writing, unfinalized, was_draining, frontier, has_rewound, losses) = Default::default();
        let (cut_at, stance) = (Instant::now(), Stance::Running);
        Self {
            setting,
            names,
            cut_at,
            cut,
            saving,
            writing,
            unfinalized,
            was_draining,
            stance,
            frontier,
            has_rewound,
            losses,
        }
    }

    /// Safe to cancel.
    pub async fn news(&mut self) -> Result<News, JobError> {
        let is_running = matches!(self.stance, Stance::Running);
        let resumed = async {
            match &mut self.stance {
                Stance::Running => std::future::pending().await,
                Stance::Settling(_, reply) | Stance::Stopping(reply) => reply.closed().await,
                Stance::Paused(resume) => resume.cancelled().await,
            }
        };
        Ok(tokio::select! {
            Some(saved) = self.saving.join_next() => News::Saved(saved??),
            Some(written) = self.writing.join_next() => News::Written(written?),
            Some(pause) = self.setting.pauses.recv(), if is_running => News::Pause(pause),
            () = resumed => News::Resumed,
        })
    }

    pub fn await_checkpoint(&mut self, bundles: Vec<Unfinalized>) {
        self.unfinalized[0].extend(bundles);
    }

    /// Whether lanes are writing out their state.
    pub fn is_cutting(&self) -> bool {
        self.cut.is_some()
    }

    fn is_under_way(&self) -> bool {
        self.cut.is_some() || !self.writing.is_empty()
    }

    /// Whether the job may end.
    pub fn owes_nothing(&self) -> bool {
        !self.is_under_way() && self.unfinalized[0].is_empty()
    }

    pub async fn news_of(durable: &mut Option<Self>) -> Option<Result<News, JobError>> {
        OptionFuture::from(durable.as_mut().map(Self::news)).await
    }
}

impl Task {
    fn has_unstable_input(&self) -> bool {
        self.lanes.iter().any(|lane| !lane.unstable.is_empty())
    }
}

impl Scheduler {
    /// Starts a checkpoint if one is due. Otherwise returns when one will be.
    pub(super) fn consider_checkpoint(&mut self) -> Option<Instant> {
        let (durable, now) = (self.durable.as_mut()?, Instant::now());
        let tasks = || self.unfinished.iter().map(|&id| &self.tasks[id]);
        while durable.frontier > 0
            && !self.tasks[durable.frontier..].iter().any(|task| task.active && !task.is_source())
        {
            durable.frontier -= 1;
        }
        if durable.is_under_way() || durable.frontier > 0 || self.moving_to.is_some() {
            return None;
        }
        let (job, waiting) = (&self.shared.job, durable.unfinalized[0].len());
        let is_awaited = waiting > 0 || tasks().any(Task::has_unstable_input);
        let is_settled = || {
            let is_moving = |task: &Task| task.active && !task.is_splittable();
            self.open.is_empty() && !tasks().any(|task| is_moving(task) || task.has_unstable_input())
        };
        let is_urgent = waiting >= UNFINALIZED * self.seats.slots()
            || (is_awaited && self.open.is_empty() && tasks().all(|task| task.context.bounded))
            || job.drain.is_cancelled() != durable.was_draining;
        let gap = match () {
            () if is_urgent => Duration::ZERO,
            () if is_awaited => durable.setting.interval.min(job.settings.latency_target / 2),
            () if self.unfinished.is_empty() => return None,
            () => durable.setting.interval,
        };
        let mut due = durable.cut_at + gap;
        durable.stance = match std::mem::replace(&mut durable.stance, Stance::Running) {
            Stance::Running => Stance::Running,
            Stance::Settling(until, reply) if now >= until || is_settled() => {
                due = now;
                Stance::Stopping(reply)
            }
            Stance::Settling(until, reply) => {
                due = due.min(until);
                Stance::Settling(until, reply)
            }
            Stance::Stopping(reply) if self.finalizing.is_idle() => {
                let resume = CancellationToken::new();
                drop(reply.send(resume.clone().drop_guard()));
                durable.stance = Stance::Paused(resume);
                return None;
            }
            still => {
                durable.stance = still;
                return None;
            }
        };
        if now < due {
            return Some(due);
        }
        (durable.cut_at, durable.was_draining) = (now, job.drain.is_cancelled());
        self.cut();
        None
    }

    /// Whether checkpoints keep task `id` from starting a step.
    pub(super) fn is_held(&self, id: TaskId) -> bool {
        let (Some(durable), task) = (&self.durable, &self.tasks[id]) else { return false };
        let unfinalized = || durable.unfinalized.iter().flatten();
        let is_crowded = unfinalized().count() >= 2 * UNFINALIZED * self.seats.slots();
        let is_stopped = match durable.stance {
            Stance::Running => false,
            Stance::Settling(..) => task.is_splittable(),
            Stance::Stopping(_) | Stance::Paused(_) => true,
        };
        is_stopped
            || (durable.frontier > 0 && (id < durable.frontier || task.is_source()))
            || (is_crowded && unfinalized().any(|bundle| Arc::ptr_eq(&bundle.task, &task.context)))
            || self.is_frozen(id)
    }

    /// A gate whose step will be in a checkpoint must see no side input that will not.
    pub(super) fn is_frozen(&self, id: TaskId) -> bool {
        let Some(cut) = self.durable.as_ref().and_then(|durable| durable.cut.as_ref()) else { return false };
        matches!(self.tasks[id].operator, Operator::View(_))
            && cut.awaited_tasks().any(|task| matches!(self.tasks[task].operator, Operator::Gate(_)))
    }

    pub(super) fn on_durable(&mut self, news: News) -> Result<(), JobError> {
        let Some(durable) = &mut self.durable else { return Ok(()) };
        match news {
            News::Saved(saved) => self.on_saved(saved),
            News::Written(written) => {
                let (bytes, metrics) = (written?, &self.shared.job.metrics);
                durable.losses = 0;
                metrics.count("checkpoints", 1);
                metrics.gauge("checkpoint_bytes", bytes);
                metrics.gauge("checkpoint_milliseconds", durable.cut_at.elapsed().as_millis() as u64);
                let seconds = durable.cut_at.elapsed().as_secs_f64();
                metrics.status.add_checkpoint(Checkpoint { at: wall_clock(), bytes, seconds });
                for bundle in std::mem::take(&mut durable.unfinalized[1]) {
                    self.finalizing.start(bundle);
                }
                self.tasks.iter_mut().flat_map(|task| &mut task.lanes).for_each(|lane| lane.release_stable());
            }
            News::Pause(Pause { patience, reply }) => {
                // A batch has no moment at which nothing is on its way.
                let is_stream = self.unfinished.iter().any(|&id| !self.tasks[id].context.bounded);
                let until = Instant::now() + if is_stream { patience } else { Duration::ZERO };
                durable.stance = Stance::Settling(until, reply);
            }
            News::Resumed => durable.stance = Stance::Running,
        }
        Ok(())
    }
}
