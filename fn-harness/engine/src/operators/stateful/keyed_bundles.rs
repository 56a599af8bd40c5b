//! One attempt at a step of a stateful stage: a bundle for each site, over key groups that no other site has.
//!
//! The bundles share one transaction, so they commit together or not at all.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::TryFutureExt;
use futures_util::future::join_all;
use sponge_coders::{Batch, Timer, TimerCodec, key_group};
use sponge_plan::Stage;
use sponge_sdk_host::{Bundle, BundleError, Event};

use super::Fired;
use crate::context::TaskContext;
use crate::lease::{self, Attempt, Sinks, Success, unreadable};
use crate::outbox::Outbox;
use crate::retries::Failure;
use crate::sites::{Duty, Site};
use crate::state::{BundleState, Store};
use crate::step::{Step, compute};

/// Returns the timers that the bundles set or cleared.
pub(super) async fn run(
    step: &mut Step,
    stage: &Arc<Stage>,
    store: &Store,
    sites: &[Arc<Site>],
    input: &[Batch],
    fired: &[(usize, Timer)],
) -> Result<Fired, Failure> {
    let part_of = |key: &[u8]| key_group(key) % sites.len();
    let inputs = if sites.len() == 1 {
        vec![lease::encode(input.iter())]
    } else {
        let mut parts = vec![Vec::new(); sites.len()];
        input.iter().for_each(|batch| batch.for_each(|row| row.write(&mut parts[part_of(row.key)])));
        parts.into_iter().map(|part| Vec::from_iter((!part.is_empty()).then(|| part.into()))).collect()
    };
    let mut timers = vec![BTreeMap::<_, Vec<u8>>::new(); sites.len()];
    fired.iter().for_each(|(family, timer)| timer.write(timers[part_of(&timer.key)].entry(*family).or_default()));

    let parts = inputs.into_iter().zip(timers).zip(sites);
    let parts = parts.filter(|((input, timers), _)| !(input.is_empty() && timers.is_empty()));
    let running = parts.map(|((input, timers), site)| {
        let (state, cache_tokens) = BundleState::new(step, stage, Some(store.begin()));
        let timers = timers.into_iter().map(|(family, bytes)| (family, bytes.into())).collect();
        let bundle = Bundle { function: stage.function.clone(), input, timers, state: Some(state), cache_tokens };
        follow(step.task.clone(), stage, site, bundle).map_err(|error| (site.clone(), error))
    });
    // A failure waits for the others: a function restarts its SDK after a bundle that was abandoned.
    let finished: Vec<_> = join_all(running.collect::<Vec<_>>()).await.into_iter().collect::<Result<_, _>>()?;

    let mut changes = Vec::new();
    for (outbox, timers, success) in finished {
        step.outbox.append(outbox);
        changes.extend(timers);
        success.commit(step);
    }
    Ok(changes)
}

async fn follow(
    task: Arc<TaskContext>,
    stage: &Arc<Stage>,
    site: &Arc<Site>,
    bundle: Bundle,
) -> Result<(Outbox, Fired, Success), BundleError> {
    let mut attempt = Attempt::start(&task, site, Duty::Other, bundle);
    let (mut sinks, mut written) = (Sinks::new(&task, stage), vec![Vec::new(); stage.function.timer_families.len()]);
    let outcome = loop {
        match attempt.next().await {
            Event::Data { sink, bytes } => compute(bytes.len(), || sinks.receive(sink, &bytes))?,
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
