//! A second attempt at a bundle, on the VM, for when a function takes unusually long over it. The first to finish counts.

use std::sync::Arc;
use std::time::Duration;

use sponge_coders::Batch;
use sponge_operator::{Collector, Step, WorkKind};
use sponge_plan::{Route, Stage};
use sponge_sdk_host::{Bundle, BundleError, Event};

use crate::context::TaskContext;
use crate::executors::MeteredExecutor;
use crate::lease;
use crate::lease::{Attempt, Sinks, Success};
use crate::state_api::BundleState;

pub(crate) struct Hedge {
    task: Arc<TaskContext>,
    after: Duration,
    executor: Arc<MeteredExecutor>,
    /// All but its input, which is encoded only if it is needed.
    bundle: Bundle,
    input: Vec<Batch>,
    sinks: Sinks,
}

impl Hedge {
    /// `None` unless the bundle of `step` is with a function, and may run twice at once.
    ///
    /// One with state may not, nor one that reads a source, keeps the panes of a key in order, or asks for stable input,
    /// as writers do. A bounded one is split instead.
    pub fn of(task: &Arc<TaskContext>, stage: &Arc<Stage>, step: &Step, first: &MeteredExecutor) -> Option<Self> {
        let plan = &task.plan;
        if !first.is_function || plan.route != Some(Route::Bundles) || plan.bounded || plan.stable_input {
            return None;
        }
        let (state, cache_tokens) = BundleState::new(task, step, stage, None);
        let function = stage.function.clone();
        Some(Self {
            task: task.clone(),
            after: task.breaker.lock().hedge_after(task.job.settings.latency_target),
            executor: task.local_executor(function.environment, step.route.slot).clone(),
            bundle: Bundle {
                function,
                input: Vec::new(),
                columnar: Vec::new(),
                timers: Vec::new(),
                state: Some(state),
                cache_tokens,
            },
            input: step.input.iter().map(|item| item.batch.clone()).collect(),
            sinks: Sinks::new(task, stage, step.output.fresh()),
        })
    }

    /// Waits for its time, and returns the output of the whole bundle.
    pub async fn run(self) -> Result<(Collector, Success), BundleError> {
        let Self { task, after, executor, bundle, input, mut sinks } = self;
        tokio::time::sleep(after).await;
        let bundle = Bundle { input: lease::encode(input.iter()), ..bundle };
        let mut attempt = Attempt::start(&task, &executor, WorkKind::Other, bundle);
        loop {
            match attempt.next().await {
                output @ (Event::Data { .. } | Event::Columnar { .. }) => sinks.receive(output)?,
                Event::Finished(Ok(outcome)) if outcome.residuals.is_empty() => {
                    return Ok((sinks.finish()?, attempt.succeed(outcome)));
                }
                Event::Finished(Ok(_)) => return Err(BundleError::Failed("It left work undone.".into())),
                Event::Finished(Err(error)) => return Err(error),
                _ => {}
            }
        }
    }
}
