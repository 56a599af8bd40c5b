//! A partition of a stateful stage: the state and timers of its keys, and the bundles that change them.
//!
//! For each key, a bundle holds either elements or timers. An SDK runs whatever timers it was sent, even one that the
//! bundle has cleared by then, so a bundle has at most one for each key and window.

mod in_order;
mod keyed_bundles;
mod speculation;
#[cfg(test)]
mod tests;
mod waiting;
mod wind_down;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sponge_coders::time::{Millis, wall_clock};
use sponge_coders::{Batch, BatchBuilder, Pane, Row, Timer, TimerFiring, Window, iterable, time};
use sponge_operator::{ExecutorId, JobError, Operator, Pending, Step};
use sponge_plan::{Stage, TimerDomain};
use sponge_state::{Key, KeyReader, Owner, StateError, Summary, Tag, Timers, Transaction, UserState, Writes};
use sponge_windows::{Clocks, Strategy};
use tokio::time::Instant;

use self::speculation::Speculation;
use self::wind_down::{Firing, LONGEST_PAUSE, Verdict, WindDown};
use crate::context::TaskContext;
use crate::retries::Retries;

pub(crate) use self::waiting::Waiting;

/// Timers, each with the index of its family.
type Fired = Vec<(usize, Timer)>;

/// The most timers, or sorted elements, in a bundle.
const MAX_RELEASED: usize = 20_000;

const DAY: Millis = 86_400_000;
/// The least pause before a timer that waits for something fires again, once the input has ended.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

pub(crate) struct Stateful {
    task: Arc<TaskContext>,
    stage: Arc<Stage>,
    strategy: Strategy,
    domains: Vec<TimerDomain>,
    /// The id of each state, and whether it is a buffer.
    states: Vec<(String, bool)>,
    user: UserState,
    timers: Timers,
    wind_down: WindDown,
    /// The ids of the executors among which the keys were last divided.
    last_executors: Vec<ExecutorId>,
    /// The windows that have seen an element and have not expired.
    windows: BTreeSet<Window>,
    /// Whether elements wait for the watermark.
    sorts: bool,
    /// For time-sorted input, how much longer they wait. Those that come later still are dropped.
    delay: Option<Millis>,
    waiting: Waiting,
    early: Speculation<in_order::Output>,
    /// Whether it wants a step at once, for rows that are not due.
    has_more: bool,
}

impl Stateful {
    pub fn new(task: Arc<TaskContext>, stage: Arc<Stage>, spec: &sponge_plan::Stateful) -> Self {
        let timers = timers_of(&stage, spec);
        Self {
            task,
            stage,
            strategy: spec.strategy.clone(),
            domains: spec.timer_domains.clone(),
            states: spec.states.iter().map(|state| (state.id.clone(), state.is_buffer)).collect(),
            user: UserState::default(),
            wind_down: WindDown::default(),
            timers,
            last_executors: Vec::new(),
            windows: BTreeSet::new(),
            sorts: spec.time_sorted || spec.ordered,
            delay: spec.time_sorted.then_some(spec.strategy.allowed_lateness),
            waiting: Waiting::default(),
            early: Speculation::new(),
            has_more: false,
        }
    }

    /// Takes the input, less what is too late, and takes note of its windows.
    fn admit(&mut self, step: &mut Step) -> Result<Vec<Batch>, StateError> {
        let (watermark, codec) = (step.clocks.watermark, self.task.input.window);
        let expiry_family = self.domains.iter().position(|domain| *domain == TimerDomain::Expiry);
        let (mut admitted, mut dropped, mut open) = (Vec::new(), 0, Vec::new());
        for item in std::mem::take(&mut step.input) {
            let (batch, mut kept) = (item.batch, None::<BatchBuilder>);
            for run in batch.runs() {
                let mut expired = 0;
                open.clear();
                codec.for_each(run.windows, |window| match watermark > self.strategy.expiry(&window) {
                    true => expired += 1,
                    false => open.push(window),
                });
                for window in open.iter().filter(|window| self.windows.insert((*window).clone())) {
                    put_open_window(&mut step.state, window)?;
                }
                for (family, window) in
                    expiry_family.iter().flat_map(|family| open.iter().map(|window| (*family, window)))
                {
                    run.rows
                        .clone()
                        .try_for_each(|row| self.set_expiry_timer(&mut step.state, family, batch.key(row), window))?;
                }
                if expired > 0 {
                    dropped += expired * self.task.elements.rows(&batch, run.rows.clone());
                }
                if expired > 0 && kept.is_none() {
                    let builder = kept.insert(BatchBuilder::default());
                    batch.slice(0..run.rows.start).for_each(|row| builder.push(row));
                }
                if let Some(builder) = kept.as_mut().filter(|_| !open.is_empty()) {
                    let mut windows = Vec::new();
                    iterable::put_count(&mut windows, open.len());
                    open.iter().for_each(|window| window.write(&mut windows));
                    batch.slice(run.rows).for_each(|row| builder.push(Row { windows: &windows, ..row }));
                }
            }
            admitted.extend(kept.map_or(Some(batch.clone()), |mut builder| builder.finish()));
        }
        step.counts.dropped += dropped;
        Ok(admitted)
    }

    fn set_expiry_timer(
        &mut self,
        state: &mut Transaction,
        family: usize,
        key: &[u8],
        window: &Window,
    ) -> Result<(), StateError> {
        let at = self.strategy.expiry(window);
        let firing = Some(TimerFiring { at, hold: window.max_timestamp(), pane: Pane::NO_FIRING.into() });
        self.timers.apply(
            state,
            family,
            &Timer { key: key.into(), tag: Box::default(), window: window.clone(), firing },
            at,
        )
    }

    /// The earliest time of an element that has not been processed for good.
    fn first_unsettled(&self) -> Millis {
        self.waiting.first().min(self.early.first())
    }

    async fn advance(&mut self, step: &mut Step) -> Result<(), JobError> {
        let limit = self.task.job.settings.max_bundle_size.min(MAX_RELEASED);
        let had_input = !step.input.is_empty();
        let input = self.admit(step)?;
        let fired = if self.sorts {
            self.in_order(step, &input, limit).await?
        } else {
            let fired =
                if had_input { Vec::new() } else { self.timers.take_due(&mut step.state, &step.clocks, limit)? };
            self.run(step, &input, &fired).await.map(|()| fired)?
        };

        let is_expired = |window: &Window| step.clocks.watermark > self.strategy.expiry(window);
        let mut expired: BTreeSet<_> = fired.into_iter().map(|(_, timer)| timer.window).filter(is_expired).collect();
        let unsettled = self.first_unsettled();
        while !had_input
            && let Some(window) =
                self.windows.first().filter(|it| is_expired(it) && unsettled > self.strategy.expiry(it))
        {
            let all = Key::new(Tag::OpenWindow);
            step.state.clear(&(all.to_vec()..all.window(window).range().end));
            expired.extend(self.windows.pop_first());
        }
        // A window with timers keeps its state until the last of them has fired.
        for window in expired.iter().filter(|window| !self.windows.contains(window)) {
            if !self.timers.has_any(&step.state, window)? {
                UserState::forget(&mut step.state, window)?;
            }
        }
        Ok(self.timers.refresh(&step.state)?)
    }

    /// Returns the writes to user state, and the timers that were set or cleared.
    async fn attempt(
        &mut self,
        step: &mut Step,
        input: &[Batch],
        fired: &[(usize, Timer)],
    ) -> Result<(Writes, Fired), JobError> {
        let mut retries = Retries::default();
        loop {
            let executors = self.task.executors_for(&step.route, self.stage.function.environment);
            let last_executors: Vec<_> = executors.iter().map(|executor| executor.id).collect();
            if std::mem::replace(&mut self.last_executors, last_executors) != self.last_executors {
                self.user.rotate_token();
            }
            let access = self.user.begin(step.state.nested(self.early.writes()));
            let ran = keyed_bundles::run(&self.task, step, &self.stage, &access, &executors, input, fired).await;
            let writes = access.end()?.ok_or_else(|| JobError::Bug("an attempt has ended twice".into()))?;
            match ran {
                Ok(changes) => {
                    retries.succeed(&self.task);
                    return Ok((writes, changes));
                }
                Err(failure) => {
                    drop(writes);
                    self.user.rotate_token();
                    retries.after(failure, &self.task, &mut step.route, step.health, &self.stage.function).await?;
                }
            }
        }
    }

    async fn run(&mut self, step: &mut Step, input: &[Batch], fired: &[(usize, Timer)]) -> Result<(), JobError> {
        if input.is_empty() && fired.is_empty() {
            return Ok(());
        }
        let (writes, mut changes) = self.attempt(step, input, fired).await?;
        step.state.apply(writes)?;
        if step.clocks.watermark == time::END && !fired.is_empty() {
            self.end_timer_loops(&step.state, &mut changes).await?;
        }

        let now = wall_clock();
        for (family, timer) in changes {
            let mut due = timer.firing.as_ref().map_or(0, |firing| firing.at);
            // SDKs count from the wall clock, even where a `TestStream` keeps the time.
            if self.domains[family] == TimerDomain::Processing && self.task.job.lockstep && due > now - DAY {
                due -= now - step.clocks.processing;
            }
            self.timers.apply(&mut step.state, family, &timer, due)?;
        }
        Ok(())
    }

    /// Clears those of the timers in `changes` that would keep the job alive for ever, and paces those that wait.
    async fn end_timer_loops(&mut self, state: &Transaction, changes: &mut Fired) -> Result<(), JobError> {
        let job = &self.task.job;
        let (mut has_urgent, mut pause, mut given_up) = (false, None::<Duration>, 0);
        for (family, timer) in changes.iter_mut().filter(|(family, _)| self.domains[*family] == TimerDomain::Processing)
        {
            let Some(due) = timer.firing.as_ref().map(|firing| firing.at) else { continue };
            let state = Summary::of(state, &self.states, &timer.key, &timer.window)?;
            let due_in = Duration::from_millis(due.saturating_sub(wall_clock()).max(0) as u64);
            let firing = Firing { state, due_in, is_draining: job.drain.is_cancelled() };
            match self.wind_down.judge(*family, timer, firing, Instant::now()) {
                Verdict::Fire => has_urgent = true,
                Verdict::Wait => pause = Some(due_in.min(pause.unwrap_or(LONGEST_PAUSE))),
                Verdict::Drop => timer.firing = None,
                Verdict::GiveUp => {
                    timer.firing = None;
                    given_up += 1;
                }
            }
        }
        if given_up > 0 {
            (job.warn)(format!(
                "The input of {:?} has ended, and {given_up} of its processing-time timers are dropped: they keep \
                 setting themselves again, though the state of their keys does not shrink.",
                self.task.plan.name
            ));
        }
        if let Some(pause) = pause.filter(|_| !has_urgent) {
            tokio::time::sleep(pause.max(SHORTEST_PAUSE)).await;
        }
        Ok(())
    }
}

impl Operator for Stateful {
    fn process<'a>(&'a mut self, step: &'a mut Step) -> BoxFuture<'a, Result<(), JobError>> {
        self.advance(step).boxed()
    }

    fn pending(&self) -> Pending {
        let (first, unsettled) = (self.waiting.first(), self.first_unsettled());
        let release = if self.has_more {
            time::MIN
        } else if first == time::END {
            first
        } else {
            self.due_at(first)
        };
        let expiry = self.windows.first().map(|window| self.strategy.expiry(window)).filter(|at| *at < unsettled);
        let (timers, [barrier, deadline]) = (self.timers.wake_at(), self.early.wake_at());
        let by_watermark = timers.watermark.min(release).min(barrier).min(expiry.map_or(time::END, |at| at + 1));
        Pending {
            hold: self.timers.hold().min(unsettled),
            wake_at: Clocks { watermark: by_watermark, processing: timers.processing.min(deadline), ..Clocks::NEVER },
            side_revision: None,
        }
    }

    fn open(&mut self, state: &mut Transaction) -> Result<(), StateError> {
        // A run counts only as long as one of its key groups does, so the windows are written again for them all.
        for record in state.scan(Key::new(Tag::OpenWindow).range()).and_then(|mut scan| scan.take(usize::MAX))? {
            let window = KeyReader::new(&record.key).window()?;
            put_open_window(state, &window)?;
            self.windows.insert(window);
        }
        self.waiting.open(state)?;
        speculation::take_back_rows(state, &mut self.waiting)?;
        self.timers.refresh(state)
    }
}

pub(crate) fn put_open_window(state: &mut Transaction, window: &Window) -> Result<(), StateError> {
    state.put(&Key::new(Tag::OpenWindow).window(window), Owner::SHARED, &[])
}

pub(crate) fn timers_of(stage: &Stage, spec: &sponge_plan::Stateful) -> Timers {
    let ids = stage.function.timer_families.iter().map(|(_, id)| id.clone());
    Timers::new(ids.zip(spec.timer_domains.iter().copied()).collect())
}
