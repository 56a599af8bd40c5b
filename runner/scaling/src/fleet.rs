//! The open invocations of one environment of a job.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use sponge_coordinator::{Functions, HostedFunction};
use sponge_plan::EnvironmentId;
use sponge_provider::InvokeError;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::backoff::Backoff;
use crate::bill::Bill;
use crate::invocation::Arrival;
use crate::warming::WarmPool;
use crate::{Cloud, Function, Notice, cloud, invocation};

/// The same failure is reported no more often.
const COMPLAIN_EVERY: Duration = Duration::from_secs(60);

enum Phase {
    Starting(oneshot::Receiver<Arrival>),
    /// Ready, and kept open as a standby, or so that the rest of a round gets other sandboxes.
    Held(HostedFunction),
    Working(HostedFunction),
    Ending,
}

struct Invocation {
    phase: Phase,
    task: AbortOnDropHandle<()>,
    invoked_at: Instant,
    /// Whether it is open only for the warm pool.
    is_for_pool: bool,
}

pub(crate) struct Fleet {
    cloud: Arc<Cloud>,
    pub function: Function,

    environment: EnvironmentId,
    functions: Arc<Functions>,
    /// Oldest first.
    open: Vec<Invocation>,
    pool: WarmPool,
    backoff: Backoff,
    has_been_warm: bool,
    complained_at: Option<Instant>,
    is_out: bool,
    billed_to: Instant,
    pub bill: Bill,
}

impl Fleet {
    pub fn new(cloud: Arc<Cloud>, function: Function, environment: EnvironmentId, functions: Arc<Functions>) -> Self {
        let (open, backoff, has_been_warm, complained_at, is_out, bill) = Default::default();
        let (pool, billed_to) = (WarmPool::new(Instant::now()), Instant::now());
        Self {
            cloud,
            function,
            environment,
            functions,
            open,
            pool,
            backoff,
            has_been_warm,
            complained_at,
            is_out,
            billed_to,
            bill,
        }
    }

    pub fn open(&self) -> usize {
        self.open.len()
    }

    /// What those cost in an hour.
    pub fn dollars_per_hour(&self) -> f64 {
        3600.0 * self.open.len() as f64 * self.function.dollars_per_second
    }

    pub fn working(&self) -> usize {
        self.count(|phase| matches!(phase, Phase::Working(..)))
    }

    fn count(&self, counts: impl Fn(&Phase) -> bool) -> usize {
        self.open.iter().filter(|invocation| counts(&invocation.phase)).count()
    }

    /// Ready once a function has arrived, or has failed to.
    pub fn poll_arrivals(&mut self, context: &mut Context<'_>, tell: &dyn Fn(Notice)) -> Poll<()> {
        let mut progress = Poll::Pending;
        for index in 0..self.open.len() {
            let Phase::Starting(arrival) = &mut self.open[index].phase else { continue };
            let Poll::Ready(arrival) = arrival.poll_unpin(context) else { continue };
            progress = Poll::Ready(());
            self.open[index].phase = match arrival {
                Ok(Ok(function)) => {
                    self.backoff.on_success();
                    self.pool.on_start(self.open[index].invoked_at.elapsed());
                    if std::mem::take(&mut self.is_out) {
                        tell(Notice::News("Functions are available again.".into()));
                    }
                    Phase::Held(function)
                }
                Ok(Err(error)) => {
                    self.on_failure(&error, tell);
                    Phase::Ending
                }
                Err(_) => Phase::Ending,
            };
        }
        progress
    }

    fn on_failure(&mut self, error: &InvokeError, tell: &dyn Fn(Notice)) {
        let now = Instant::now();
        self.backoff.on_failure(now);
        if self.complained_at.is_none_or(|at| now - at > COMPLAIN_EVERY) {
            (self.complained_at, self.is_out) = (Some(now), matches!(error, InvokeError::Unavailable(_)));
            let rest = match self.working() {
                0 => "on its VM".into(),
                working => format!("with the {working} that it has"),
            };
            tell(Notice::Warning(format!("No further function can be had, so the job goes on {rest}. {error}")));
        }
    }

    /// Gets or releases functions, so that `target` work and `warm` stay warm, with at most `most` open.
    pub fn steer(&mut self, target: usize, warm: usize, most: usize, tell: &dyn Fn(Notice)) {
        let (now, target) = (Instant::now(), target.min(most));
        self.clear_up(now);
        self.put_to_work(target);

        let size = self.pool.size(warm, target).min(most);
        let is_in_round = self.pool.is_in_round(size, target > 0, now);
        let standby = if warm > 0 { self.pool.standby(target).min(most - target) } else { 0 };
        let wanted = if is_in_round { size.max(target) } else { target + standby };
        while self.backoff.allows(now) && self.alive() < wanted && self.open.len() < most {
            self.invoke(self.alive() >= target);
        }
        if is_in_round && self.count(|phase| matches!(phase, Phase::Starting(_))) > 0 {
            return;
        }
        if is_in_round {
            let ready = self.alive();
            self.pool.end_round(ready, size, now);
            if ready >= warm.min(most) && !std::mem::replace(&mut self.has_been_warm, true) {
                let verb = if ready == 1 { "function is" } else { "functions are" };
                tell(Notice::News(format!("{ready} {verb} warm.")));
            }
        }
        for invocation in self.open.iter_mut().filter(|it| matches!(it.phase, Phase::Held(_))).skip(standby) {
            invocation.phase = Phase::Ending;
        }
    }

    fn alive(&self) -> usize {
        self.count(|phase| !matches!(phase, Phase::Ending))
    }

    /// Has as near to `target` functions work as are ready.
    fn put_to_work(&mut self, target: usize) {
        let mut working = 0;
        for invocation in &mut self.open {
            invocation.phase = match std::mem::replace(&mut invocation.phase, Phase::Ending) {
                Phase::Working(..) if working >= target => Phase::Ending,
                phase => phase,
            };
            working += usize::from(matches!(invocation.phase, Phase::Working(..)));
        }
        for invocation in &mut self.open {
            invocation.phase = match std::mem::replace(&mut invocation.phase, Phase::Ending) {
                Phase::Held(function) if working < target => {
                    working += 1;
                    invocation.is_for_pool = false;
                    function.work();
                    Phase::Working(function)
                }
                phase => phase,
            };
        }
    }

    /// Bills the time that has passed, and lets go of the functions that have left.
    fn clear_up(&mut self, now: Instant) {
        let seconds = (now - std::mem::replace(&mut self.billed_to, now)).as_secs_f64();
        for invocation in &mut self.open {
            self.bill.add(invocation.is_for_pool, 0, seconds, seconds * self.function.dollars_per_second);
            let (Phase::Working(function) | Phase::Held(function)) = &invocation.phase else { continue };
            if function.status.dismissed.is_cancelled() || function.status.closed.is_cancelled() {
                self.pool.on_loss(now);
            }
            if function.status.leaving.is_cancelled() || function.is_misplaced() {
                invocation.phase = Phase::Ending;
            }
        }
        self.open.retain(|invocation| !(matches!(invocation.phase, Phase::Ending) && invocation.task.is_finished()));
    }

    fn invoke(&mut self, is_for_pool: bool) {
        let (arrived, arrival) = oneshot::channel();
        let running = invocation::run(
            self.cloud.clone(),
            self.function.name.clone(),
            self.functions.clone(),
            self.environment,
            arrived,
        );
        let task = AbortOnDropHandle::new(tokio::spawn(running));
        self.open.push(Invocation { phase: Phase::Starting(arrival), task, invoked_at: Instant::now(), is_for_pool });
        self.bill.add(is_for_pool, 1, 0.0, cloud::REQUEST);
    }
}
