//! Runs the finalization callbacks of committed bundles.
//!
//! Those of a source run in the order of their commits, so that an older offset never lands behind a newer one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use sponge_operator::Finalizer;
use sponge_operators::TaskContext;
use sponge_plan::TaskId;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

/// A callback that takes longer no longer holds up those behind it.
const PATIENCE: Duration = Duration::from_secs(60);

/// A committed bundle that has asked to be finalized.
pub(crate) struct Unfinalized {
    pub task: Arc<TaskContext>,
    pub finalize: Finalizer,
    pub had_elements: bool,
}

#[derive(Default)]
pub(crate) struct Finalizers {
    running: JoinSet<()>,
    /// For each source, what is set when its latest bundle has had its turn.
    latest: HashMap<TaskId, CancellationToken>,
}

impl Finalizers {
    pub fn start(&mut self, Unfinalized { task, finalize, .. }: Unfinalized) {
        let done = CancellationToken::new();
        let before = if task.plan.is_splittable() { self.latest.insert(task.id, done.clone()) } else { None };
        self.running.spawn(async move {
            let turn = done.drop_guard();
            if let Some(before) = before {
                before.cancelled().await;
            }
            let mut finalizing = finalize();
            if tokio::time::timeout(PATIENCE, &mut finalizing).await.is_err() {
                drop(turn);
                finalizing.await;
            }
        });
    }

    /// Whether no callback is running.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    /// Waits for one to end; `None` if none is running. Safe to cancel.
    pub async fn next(&mut self) -> Option<()> {
        self.running.join_next().await.map(drop)
    }

    pub async fn finish(mut self) {
        while self.next().await.is_some() {}
    }
}
