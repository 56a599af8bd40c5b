//! One invocation, from its slot to its answer.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use crate::faults::Kind;
use crate::ledger::{Outcome, since_epoch};
use crate::pool::{Listing, Phase, Pool, Slot};
use crate::runtime_api::{Answer, Call, Event};
use crate::sandbox::Sandbox;
use crate::{relay, tree};

/// Initialization that takes longer counts against the time limit.
const INIT_LIMIT: Duration = Duration::from_secs(10);
/// How long an answer is held for the runtime to ask for more, so that the caller's next invocation finds it idle.
const SETTLING: Duration = Duration::from_secs(1);
const CHECK_MEMORY_EVERY: Duration = Duration::from_millis(200);
/// A slowed sandbox alternates between these.
const SLOW_RUNNING: Duration = Duration::from_millis(10);
const SLOW_STOPPED: Duration = Duration::from_millis(90);

/// Runs it to its end, whether or not anyone waits. There is no answer if the stand-in stops first.
pub(crate) fn start(pool: &Arc<Pool>, slot: Slot, request: &str, payload: Bytes) -> oneshot::Receiver<Answer> {
    let (caller, answer) = oneshot::channel();
    let invocation = Invocation {
        pool: pool.clone(),
        request: request.to_owned(),
        caller: Some(caller),
        answer: None,
        landed: None,
    };
    pool.tasks.spawn(invocation.run(slot, payload));
    answer
}

struct Invocation {
    pool: Arc<Pool>,
    request: String,
    caller: Option<oneshot::Sender<Answer>>,
    /// What the runtime has answered.
    answer: Option<Answer>,
    /// Confirms the strike that ended it.
    landed: Option<oneshot::Sender<()>>,
}

impl Invocation {
    async fn run(mut self, mut slot: Slot, payload: Bytes) {
        let pool = self.pool.clone();
        let line = pool.ledger.lock().open(slot.id, slot.sandbox.is_none());
        let ending = pool.closed.run_until_cancelled(self.attend(&mut slot, payload)).await;
        let ending = ending.filter(|_| !pool.closed.is_cancelled());
        if let Some(sandbox) = slot.sandbox.take_if(|_| !matches!(ending, Some(Ok(_)))) {
            sandbox.end().await;
        }
        let Some(Ok(answer) | Err(answer)) = ending else { return };
        // What befalls a runtime after it has answered does not change the answer.
        let answer = self.answer.unwrap_or(answer);
        pool.ledger.lock().close(line, answer.outcome);
        pool.release(slot);
        if let Some(landed) = self.landed {
            let _ = landed.send(());
        }
        if let Some(caller) = self.caller {
            let _ = caller.send(answer);
        }
    }

    /// `Ok` leaves the sandbox frozen and fit for reuse.
    async fn attend(&mut self, slot: &mut Slot, payload: Bytes) -> Result<Answer, Answer> {
        let pool = self.pool.clone();
        let (id, cold) = (slot.id, slot.sandbox.is_none());
        let sandbox = self.occupy(slot).await.map_err(|error| self.crash("Runtime.InvalidEntrypoint", error))?;
        let (payload, _relay) =
            relay::interpose(payload, pool.settings.bandwidth_mbps, sandbox.doors.as_ref())
                .await
                .map_err(|error| self.crash("Sandbox.Failure", format!("Cannot open a relay: {error}")))?;

        let (sender, mut strikes) = mpsc::unbounded_channel();
        let pid = sandbox.pid;
        let list = |state| pool.list(Listing { id, pid, state, strikes: sender.clone() });
        let limit = Duration::from_secs_f64(pool.settings.time_limit);
        let mut deadline = Instant::now() + limit;
        let mut suspension = None;
        if cold {
            let delay = Duration::from_secs_f64(pool.settings.cold_start);
            suspension = Some(Suspension::begin(sandbox, delay, false));
            deadline += delay + INIT_LIMIT;
            list(Phase::Starting);
        } else {
            sandbox.thaw();
        }

        let (mut delivered, mut settled, mut check_memory_at) = (false, None, Instant::now());
        loop {
            if let Some(waiting) = sandbox.waiting.take() {
                if !delivered {
                    delivered = true;
                    deadline = deadline.min(Instant::now() + limit);
                    list(Phase::Busy);
                }
                let deadline_ms = (since_epoch() + (deadline - Instant::now())).as_millis();
                let _ = waiting.send(Event { request: self.request.clone(), deadline_ms, payload: payload.clone() });
            }
            let wake = suspension.as_ref().map(|suspension| suspension.wake);
            tokio::select! {
                // A runtime may answer and exit at once.
                biased;
                () = sleep_until(deadline) => return Err(self.timeout()),
                Some(call) = sandbox.api.calls.recv() => match call {
                    Call::Next(waiting) => {
                        sandbox.waiting = Some(waiting);
                        if let Some(answer) = self.answer.take() {
                            sandbox.freeze();
                            return Ok(answer);
                        }
                    }
                    Call::Answer { request, answer, accepted } => {
                        if request == self.request && self.answer.is_none() {
                            self.answer = Some(answer);
                            settled = Some(Instant::now() + SETTLING);
                            let _ = accepted.send(());
                        }
                    }
                    Call::InitError(body) if !delivered => return Err(Answer { outcome: Outcome::Crashed, body }),
                    Call::InitError(_) => {}
                },
                status = sandbox.child.wait() => return Err(self.exit(status)),
                Some((strike, landed)) = strikes.recv() => {
                    if let Kind::Freeze | Kind::Slow = strike.kind {
                        suspension = Some(Suspension::begin(sandbox, strike.duration(), strike.kind == Kind::Slow));
                        let _ = landed.send(());
                    } else {
                        self.landed = Some(landed);
                        let killed = Ok(ExitStatus::from_raw(libc::SIGKILL));
                        return Err(if strike.kind == Kind::Kill { self.exit(killed) } else { self.timeout() });
                    }
                }
                () = sleep_until(check_memory_at) => {
                    check_memory_at = Instant::now() + CHECK_MEMORY_EVERY;
                    if tree::own_memory(pid) > u64::from(pool.settings.memory_mb) << 20 {
                        return Err(self.crash("Runtime.OutOfMemory", "Runtime exited with error: signal: killed"));
                    }
                }
                () = sleep_until(wake.unwrap_or(deadline)), if wake.is_some() => {
                    suspension = suspension.and_then(|suspension| suspension.step(sandbox));
                }
                () = sleep_until(settled.unwrap_or(deadline)), if settled.is_some() => {
                    settled = None;
                    if let Some((caller, answer)) = self.caller.take().zip(self.answer.clone()) {
                        let _ = caller.send(answer);
                    }
                }
            }
        }
    }

    /// The slot's sandbox, started if need be.
    async fn occupy<'a>(&self, slot: &'a mut Slot) -> io::Result<&'a mut Sandbox> {
        let Pool { settings, isolation, reaper, faults, .. } = &*self.pool;
        let no_route = faults.lock().no_route;
        let folder = slot.folder.take().map_or_else(|| reaper.folder(), Ok)?;
        let folder = slot.folder.insert(folder);
        let sandbox = match slot.sandbox.take() {
            Some(sandbox) => sandbox,
            None => Sandbox::start(slot.id, folder.path(), settings, isolation, no_route, reaper).await?,
        };
        Ok(slot.sandbox.insert(sandbox))
    }

    fn timeout(&self) -> Answer {
        let (request, limit) = (&self.request, self.pool.settings.time_limit);
        let message = format!("RequestId: {request} Error: Task timed out after {limit:.2} seconds");
        Answer::failure(Outcome::Timeout, "Sandbox.Timedout", &message)
    }

    fn exit(&self, status: io::Result<ExitStatus>) -> Answer {
        let how = match status.map_or((None, None), |status| (status.code(), status.signal())) {
            (Some(code @ 1..), _) => format!("with error: exit status {code}"),
            (_, Some(libc::SIGKILL)) => "with error: signal: killed".to_owned(),
            (_, Some(signal)) => format!("with error: signal: {signal}"),
            _ => "without providing a reason".to_owned(),
        };
        self.crash("Runtime.ExitError", format!("Runtime exited {how}"))
    }

    fn crash(&self, kind: &str, cause: impl std::fmt::Display) -> Answer {
        Answer::failure(Outcome::Crashed, kind, &format!("RequestId: {} Error: {cause}", self.request))
    }
}

/// A time in which a sandbox is stopped, throughout or for most of each cycle.
struct Suspension {
    until: Instant,
    wake: Instant,
}

impl Suspension {
    fn begin(sandbox: &mut Sandbox, duration: Duration, cycling: bool) -> Self {
        sandbox.freeze();
        let now = Instant::now();
        Self { until: now + duration, wake: now + if cycling { duration.min(SLOW_STOPPED) } else { duration } }
    }

    fn step(self, sandbox: &mut Sandbox) -> Option<Self> {
        let now = Instant::now();
        if now < self.until && !sandbox.is_frozen() {
            return Some(Self::begin(sandbox, self.until - now, true));
        }
        sandbox.thaw();
        (now < self.until).then_some(Self { wake: now + SLOW_RUNNING, ..self })
    }
}
