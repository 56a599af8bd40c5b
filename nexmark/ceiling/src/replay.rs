//! The runner that does nothing else: it starts the next bundle, and drops its output.

use std::sync::Arc;

use anyhow::{Result, bail};
use bytes::Bytes;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use sponge_sdk_host::{Bundle, Event, Executor, Outcome};

use crate::tape::Chain;
use crate::totals::Totals;

/// Keeps two bundles in flight for each slot.
pub async fn run(chains: Vec<Chain>, executors: &[Vec<Arc<dyn Executor>>], slots: usize) -> Result<Totals> {
    let (chains, totals) = (Mutex::new(chains.into_iter()), Mutex::new(Totals::default()));
    let next = || chains.lock().next();
    let slot = async |number: usize| {
        while let Some(chain) = next() {
            for bundle in chain {
                let executors = &executors[bundle.function.environment];
                finish(&*executors[number % executors.len()], bundle, &totals).await?;
            }
        }
        anyhow::Ok(())
    };
    try_join_all((0..2 * slots).map(slot)).await?;
    Ok(totals.into_inner())
}

/// Runs a bundle, and whatever it defers.
async fn finish(executor: &dyn Executor, mut bundle: Bundle, totals: &Mutex<Totals>) -> Result<()> {
    loop {
        let (function, state, cache_tokens) =
            (bundle.function.clone(), bundle.state.clone(), bundle.cache_tokens.clone());
        let outcome = outcome(executor, bundle).await?;
        totals.lock().add(&outcome.metrics)?;
        let rest: Vec<_> = outcome.residuals.into_iter().filter_map(|root| Some(root.application?.element)).collect();
        if rest.is_empty() {
            return Ok(());
        }
        bundle = Bundle {
            function,
            input: vec![Bytes::from(rest.concat())],
            columnar: Vec::new(),
            timers: Vec::new(),
            state,
            cache_tokens,
        };
    }
}

async fn outcome(executor: &dyn Executor, bundle: Bundle) -> Result<Outcome> {
    let mut session = executor.start(bundle);
    while let Some(event) = session.events.recv().await {
        if let Event::Finished(outcome) = event {
            return Ok(outcome?);
        }
    }
    bail!("the SDK went away")
}
