//! The decisions of a coordinator: inputs and the time go in, and actions come out.

mod checkpoints;
mod membership;
mod placement;
mod probe;
#[cfg(test)]
mod tests;

use std::time::Duration;

use sponge_exchange::{Assignment, Member};
use sponge_operator::JobError;
use sponge_progress::WorkerId;
use sponge_proto::control::command::Kind as Command;
use sponge_proto::control::{Empty, Mode, ProbeReply, Rescale, SetMode, Start, Urgency};
use tokio::time::Instant;

use self::membership::Standing;
use self::probe::Probe;

pub(crate) use self::checkpoints::CheckpointSchedule;
pub(crate) use self::membership::Membership;

/// A job that loses this many workers without reaching a checkpoint is taken to be what kills them.
const MOST_LOSSES: usize = 10;
/// Workers that go together are found lost within this time, and count as one loss.
const LOST_TOGETHER: Duration = Duration::from_secs(10);
/// The first and the longest time that a job stands still for its running steps to end, so that workers can come or
/// go. After that it runs for as long, and tries again.
const STOP_PATIENCE: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(60));

/// It stands still at least this long for a worker that leaves, which may have only two minutes.
const LEAVING_PATIENCE: Duration = Duration::from_secs(30);

/// Before it stands still, a job takes checkpoints until one is this quick, but at most so many. Only the first begins
/// later than the patience.
const QUICK_CHECKPOINT: Duration = Duration::from_millis(500);
const MOST_PREPARATIONS: usize = 4;
const PREPARING_PATIENCE: Duration = Duration::from_secs(20);

/// How a job is to come to a stand.
#[derive(Debug, Clone, Copy)]
pub struct PauseTerms {
    /// Whether it stops its sources at once. Otherwise it runs on until little is left to store.
    pub is_urgent: bool,
    /// This long after that, what is still on its way becomes a part of the checkpoint.
    pub patience: Duration,
}

#[derive(Debug)]
pub(crate) enum Input {
    /// Its SDKs are up.
    Ready(Member),
    Leaving(WorkerId),
    Lost(WorkerId, String),
    Running(WorkerId),
    Finished(WorkerId),
    ProbeReply(WorkerId, ProbeReply),
    WantsCheckpoint(Urgency),
    Snapshot(WorkerId),
    Written,

    /// The job is to checkpoint and stand still.
    Pause(PauseTerms),
    Resume,
    Drain,
}

#[derive(Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "most are commands, and none is kept")]
pub(crate) enum Action {
    Send(WorkerId, Command),
    /// Let a worker go.
    Release(WorkerId),
    /// The job runs on these workers.
    Started(Vec<WorkerId>),
    /// The job goes back to its latest checkpoint, for this cause.
    RollBack(String),
    /// Store the snapshots that have come.
    Write {
        is_draining: bool,
    },
    /// A checkpoint that began then is stored.
    Stored {
        begun_at: Instant,
    },
    Paused,
    End,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Unstarted,
    /// The workers are taking their shares.
    Starting,
    Running,
    /// The job runs on and takes checkpoints, so that little is left to store or to send while it stands still.
    Preparing {
        begun: usize,
        since: Instant,
    },
    /// Running steps end, so that workers can come or go.
    Stopping {
        until: Instant,
    },
    /// The four phases of a pause. First the sources stop, and what is on its way arrives.
    Settling {
        until: Instant,
    },
    Checkpointing {
        has_begun: bool,
    },
    Finalizing,
    Paused,
}

impl Phase {
    fn mode(self) -> Mode {
        match self {
            Self::Unstarted | Self::Starting | Self::Running | Self::Preparing { .. } => Mode::Running,
            Self::Settling { .. } => Mode::Settling,
            _ => Mode::Stopped,
        }
    }
}

pub(crate) struct Coordinator {
    membership: Membership,
    /// `None` for a job without a store.
    checkpoints: Option<CheckpointSchedule>,
    probe: Probe,
    phase: Phase,
    epoch: u64,
    is_draining: bool,
    /// Set while a pause is asked for.
    pause: Option<PauseTerms>,
    /// Why the job has to go back to a checkpoint, and how often it has to the latest.
    loss: Option<String>,
    losses: usize,
    lost_at: Option<Instant>,
    /// When the job may next stop for workers to come or go, and for how long.
    stop_at: Option<Instant>,
    stop_patience: Duration,
    actions: Vec<Action>,
}

impl Coordinator {
    pub fn new(membership: Membership, checkpoints: Option<CheckpointSchedule>) -> Self {
        Self {
            membership,
            checkpoints,
            probe: Probe::default(),
            phase: Phase::Unstarted,
            epoch: 0,
            is_draining: false,
            pause: None,
            loss: None,
            losses: 0,
            lost_at: None,
            stop_at: None,
            stop_patience: STOP_PATIENCE.0,
            actions: Vec::new(),
        }
    }

    /// What workers say of an earlier one no longer counts.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Those that have a part in the job.
    pub fn active_workers(&self) -> Vec<WorkerId> {
        self.membership.active()
    }

    /// The worker of each key group.
    pub fn owners(&self) -> &[WorkerId] {
        &self.membership.assignment().owners
    }

    /// Has the job start with these, as far as the shares of its workers allow.
    pub fn prefer_owners(&mut self, owners: Vec<WorkerId>) {
        self.membership.prefer_owners(owners);
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    pub fn on(&mut self, input: Input, now: Instant) {
        match input {
            Input::Ready(member) => self.membership.add(member),
            Input::Leaving(worker) => {
                self.membership.on_leaving(worker);
                (self.stop_at, self.stop_patience) = (None, self.stop_patience.max(LEAVING_PATIENCE));
                if let Phase::Stopping { .. } = self.phase {
                    self.enter(Phase::Stopping { until: now + self.stop_patience });
                }
            }
            Input::Lost(worker, cause) => {
                if self.membership.remove(worker) {
                    self.loss.get_or_insert(cause);
                }
                self.actions.push(Action::Release(worker));
            }
            Input::Running(worker) => self.membership.on_running(worker),

            Input::Finished(worker) => self.membership.on_finished(worker),
            Input::ProbeReply(worker, reply) => self.probe.on_reply(worker, reply, now),
            Input::Pause(terms) => self.pause = Some(terms),
            Input::Resume => {
                self.pause = None;
                if matches!(
                    self.phase,
                    Phase::Settling { .. } | Phase::Checkpointing { .. } | Phase::Finalizing | Phase::Paused
                ) {
                    self.enter(Phase::Running);
                }
            }
            Input::Drain => {
                self.is_draining = true;
                self.send_all(&Command::Drain(Empty {}));
            }
            of_checkpoint => self.on_checkpoint(of_checkpoint),
        }
    }

    fn on_checkpoint(&mut self, input: Input) {
        let Some(checkpoints) = &mut self.checkpoints else { return };
        match input {
            Input::WantsCheckpoint(urgency) => checkpoints.want(urgency),
            Input::Snapshot(worker) if self.loss.is_none() => {
                self.actions.extend(checkpoints.on_snapshot(worker).map(|is_draining| Action::Write { is_draining }));
            }
            Input::Written => {
                let (id, begun_at) = checkpoints.on_write_ended();
                self.losses = 0;
                self.actions.push(Action::Stored { begun_at });
                self.send_all(&Command::CheckpointComplete(id));
            }

            _ => {}
        }
    }

    /// Decides what is to be done `now`. Returns when to come back, if that is before the next input.
    pub fn poll(&mut self, now: Instant) -> Result<Option<Instant>, JobError> {
        self.release_idle();
        let wake_at = loop {
            if self.loss.is_some() && !self.restart(now)? {
                break None;
            }
            let before = self.phase;
            let wake_at = self.advance(now);
            if self.phase == before {
                break wake_at;
            }
        };
        Ok(wake_at)
    }

    fn release_idle(&mut self) {
        self.actions.extend(self.membership.release_idle().into_iter().map(Action::Release));
    }

    /// Returns false if that has to wait.
    fn restart(&mut self, now: Instant) -> Result<bool, JobError> {
        let Some(checkpoints) = &mut self.checkpoints else {
            return Err(JobError::Lost(self.loss.take().unwrap_or_default()));
        };
        // A write that was dropped might still land, and the log would take that for another service's.
        if checkpoints.is_writing() || self.phase == Phase::Paused {
            return Ok(false);
        }
        let cause = self.loss.take().unwrap_or_default();
        if self.phase != Phase::Starting || self.lost_at.is_none_or(|at| now - at > LOST_TOGETHER) {
            (self.losses, self.lost_at) = (self.losses + 1, Some(now));
        }
        if self.losses >= MOST_LOSSES {
            return Err(JobError::External(format!(
                "{cause}. That has happened {} times since the last checkpoint.",
                self.losses
            )));
        }
        checkpoints.restart(now);
        self.actions.push(Action::RollBack(cause));
        self.phase = Phase::Unstarted;
        Ok(true)
    }

    fn advance(&mut self, now: Instant) -> Option<Instant> {
        let is_idle = self.checkpoints.as_ref().is_none_or(CheckpointSchedule::is_idle);
        let findings = self.probe.take_findings();

        match self.phase {
            Phase::Unstarted => self.start(),
            Phase::Starting if self.membership.standing() > Some(Standing::Starting) => {
                self.membership.retire_unassigned();
                // A worker that has left must be accounted for before the next checkpoint.
                self.release_idle();
                self.actions.push(Action::Started(self.membership.active()));
                self.phase = Phase::Running;
            }
            Phase::Starting => {}
            _ if self.membership.standing() == Some(Standing::Finished) => {
                self.actions.extend(is_idle.then_some(Action::End))
            }
            Phase::Running | Phase::Stopping { .. } if self.pause.is_some() => {
                self.enter(Phase::Preparing { begun: 0, since: now })
            }
            Phase::Preparing { begun, since } => self.prepare(begun, since, now),
            Phase::Running => return self.run(now),
            Phase::Stopping { .. } if !self.membership.wants_change() => self.enter(Phase::Running),
            Phase::Stopping { .. } if is_idle && findings.is_some_and(|it| it.can_hand_over) => self.rescale(),
            Phase::Stopping { until } if now >= until => {
                self.stop_at = Some(now + self.stop_patience);
                self.stop_patience = STOP_PATIENCE.1.min(2 * self.stop_patience);
                self.enter(Phase::Running);
            }
            Phase::Stopping { until } => {
                if self.checkpoints.as_ref().is_some_and(CheckpointSchedule::is_wanted) {
                    self.begin_checkpoint(now);
                }
                return earliest([Some(until), self.send_probe(now)]);
            }
            Phase::Settling { until } if now >= until || findings.is_some_and(|it| it.is_settled) => {
                self.enter(Phase::Checkpointing { has_begun: false });
            }
            Phase::Settling { until } => {
                return earliest([Some(until), self.checkpoint_when_due(now), self.send_probe(now)]);
            }
            Phase::Checkpointing { has_begun: false } if is_idle => {
                self.begin_checkpoint(now);
                self.phase = Phase::Checkpointing { has_begun: true };
            }
            Phase::Checkpointing { .. } if is_idle => self.phase = Phase::Finalizing,
            Phase::Finalizing if findings.is_some_and(|it| it.has_finalized) => {
                self.actions.push(Action::Paused);
                self.phase = Phase::Paused;
            }
            Phase::Finalizing => return self.send_probe(now),
            Phase::Checkpointing { .. } | Phase::Paused => {}
        }
        None
    }

    fn run(&mut self, now: Instant) -> Option<Instant> {
        let stop_at = self.membership.wants_change().then(|| self.stop_at.unwrap_or(now));
        if stop_at.is_some_and(|at| at <= now) {
            self.phase = Phase::Preparing { begun: 0, since: now };
            return None;
        }
        earliest([stop_at, self.checkpoint_when_due(now)])
    }

    /// Goes on with the preparation of a pause or a handover, for which so many checkpoints have `begun`.
    fn prepare(&mut self, begun: usize, since: Instant, now: Instant) {
        let is_prepared = self.checkpoints.as_ref().is_none_or(|checkpoints| {
            let was_quick = now - checkpoints.begun_at() <= QUICK_CHECKPOINT;
            let has_tried_enough = begun == MOST_PREPARATIONS || now - since > PREPARING_PATIENCE;
            checkpoints.is_idle() && begun > 0 && (was_quick || has_tried_enough)
        });
        match self.pause {
            Some(terms) if terms.is_urgent || is_prepared => {
                self.enter(Phase::Settling { until: now + terms.patience })
            }
            None if !self.membership.wants_change() => self.phase = Phase::Running,
            None if is_prepared => self.enter(Phase::Stopping { until: now + self.stop_patience }),
            _ if self.checkpoints.as_ref().is_some_and(CheckpointSchedule::is_idle) => {
                self.begin_checkpoint(now);
                self.phase = Phase::Preparing { begun: begun + 1, since };
            }
            _ => {}
        }
    }

    /// Starts all workers that want to stay from the latest checkpoint.
    fn start(&mut self) {
        self.epoch += 1;
        self.membership.reassign();
        self.membership.retire_unassigned();
        self.release_idle();
        self.send_all(&self.start_command(None));
        self.phase = Phase::Starting;
    }

    fn rescale(&mut self) {
        let previous = self.membership.assignment().clone();
        self.membership.reassign();
        for worker in self.membership.active() {
            let command = match previous.member(worker) {
                Some(_) => Command::Rescale(Rescale { assignment: Some(self.membership.assignment().into()) }),
                None => self.start_command(Some(&previous)),
            };
            self.actions.push(Action::Send(worker, command));
        }
        (self.phase, self.stop_at, self.stop_patience) = (Phase::Starting, None, STOP_PATIENCE.0);
    }

    fn start_command(&self, previous: Option<&Assignment>) -> Command {
        let (assignment, previous) = (Some(self.membership.assignment().into()), previous.map(Into::into));
        Command::Start(Start { epoch: self.epoch, assignment, is_draining: self.is_draining, previous })
    }

    /// Tells the workers what they may start in `phase`.
    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.probe.reset();
        for worker in self.membership.active() {
            let order = SetMode { mode: phase.mode().into(), is_leaving: self.membership.is_leaving(worker) };
            self.actions.push(Action::Send(worker, Command::SetMode(order)));
        }
    }

    fn checkpoint_when_due(&mut self, now: Instant) -> Option<Instant> {
        let due = self.checkpoints.as_ref()?.due(self.is_draining)?;
        if due <= now {
            self.begin_checkpoint(now);
        }
        Some(due).filter(|due| *due > now)
    }

    fn begin_checkpoint(&mut self, now: Instant) {
        if let Some(checkpoints) = self.checkpoints.as_mut().filter(|checkpoints| checkpoints.is_idle()) {
            let id = checkpoints.begin(&self.membership.active(), self.is_draining, now);
            self.send_all(&Command::Checkpoint(id));
        }
    }

    /// Returns when the next is due.
    fn send_probe(&mut self, now: Instant) -> Option<Instant> {
        if let Some(id) = self.probe.begin(&self.membership.active(), now) {
            self.send_all(&Command::Probe(id));
        }
        self.probe.next_at()
    }

    fn send_all(&mut self, command: &Command) {
        self.actions.extend(self.membership.active().into_iter().map(|worker| Action::Send(worker, command.clone())));
    }
}

fn earliest<const N: usize>(times: [Option<Instant>; N]) -> Option<Instant> {
    times.into_iter().flatten().min()
}
