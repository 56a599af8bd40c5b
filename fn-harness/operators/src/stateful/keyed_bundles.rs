//! One attempt at a step of a stateful stage: a bundle for each executor, over key groups that no other executor has.
//!
//! The bundles share one transaction, so they commit together or not at all.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::TryFutureExt;
use futures_util::future::join_all;
use sponge_coders::{Batch, Timer, TimerCodec, key_group};
use sponge_operator::{Collector, Step, WorkKind};
use sponge_plan::Stage;
use sponge_sdk_host::{Bundle, BundleError, Event};
use sponge_state::BundleAccess;

use super::Fired;
use crate::context::TaskContext;
use crate::executors::MeteredExecutor;
use crate::lease;
use crate::lease::{Attempt, Sinks, Success, unreadable};
use crate::retries::Failure;
use crate::state_api::BundleState;

/// Returns the timers that the bundles set or cleared.
pub(super) async fn run(
    task: &Arc<TaskContext>,
    step: &mut Step,
    stage: &Arc<Stage>,
    state: &BundleAccess,
    executors: &[Arc<MeteredExecutor>],
    input: &[Batch],
    fired: &[(usize, Timer)],
) -> Result<Fired, Failure> {
    let part_of = |key: &[u8]| key_group(key) % executors.len();
    let inputs = if executors.len() == 1 {
        vec![lease::encode(input.iter())]
    } else {
        let mut parts = vec![Vec::new(); executors.len()];
        input.iter().for_each(|batch| batch.for_each(|row| row.write(&mut parts[part_of(row.key)])));
        parts.into_iter().map(|part| Vec::from_iter((!part.is_empty()).then(|| part.into()))).collect()
    };
    let mut timers = vec![BTreeMap::<_, Vec<u8>>::new(); executors.len()];
    fired.iter().for_each(|(family, timer)| timer.write(timers[part_of(&timer.key)].entry(*family).or_default()));

    let parts = inputs.into_iter().zip(timers).zip(executors);
    let parts = parts.filter(|((input, timers), _)| !(input.is_empty() && timers.is_empty()));
    let running = parts.map(|((input, timers), executor)| {
        let (access, cache_tokens) = BundleState::new(task, step, stage, Some(state.clone()));
        let timers = timers.into_iter().map(|(family, bytes)| (family, bytes.into())).collect();
        let bundle = Bundle {
            function: stage.function.clone(),
            input,
            columnar: Vec::new(),
            timers,
            state: Some(access),
            cache_tokens,
        };
        follow(task, stage, executor, bundle, step.output.fresh()).map_err(|error| (executor.clone(), error))
    });
    // A failure waits for the others: a function restarts its SDK after a bundle that was abandoned.
    let finished: Vec<_> = join_all(running.collect::<Vec<_>>()).await.into_iter().collect::<Result<_, _>>()?;

    let mut changes = Vec::new();
    for (output, timers, success) in finished {
        step.output.append(output);
        changes.extend(timers);
        success.commit(task, step);
    }
    Ok(changes)
}

async fn follow(
    task: &Arc<TaskContext>,
    stage: &Arc<Stage>,
    executor: &Arc<MeteredExecutor>,
    bundle: Bundle,
    output: Collector,
) -> Result<(Collector, Fired, Success), BundleError> {
    let mut attempt = Attempt::start(task, executor, WorkKind::Other, bundle);
    let (mut sinks, mut written) =
        (Sinks::new(task, stage, output), vec![Vec::new(); stage.function.timer_families.len()]);
    let outcome = loop {
        match attempt.next().await {
            output @ (Event::Data { .. } | Event::Columnar { .. }) => sinks.receive(output)?,
            Event::Timers { family, bytes } => written[family].extend_from_slice(&bytes),
            Event::Finished(outcome) => break outcome?,
            _ => {}
        }
    };
    let (codec, mut changes) = (TimerCodec { key: task.input.key.clone(), window: task.input.window }, Vec::new());
    for (family, bytes) in written.iter().enumerate() {
        changes.extend(codec.read_all(bytes).map_err(unreadable)?.into_iter().map(|timer| (family, timer)));
    }
    Ok((sinks.finish()?, changes, attempt.succeed(outcome)))
}
