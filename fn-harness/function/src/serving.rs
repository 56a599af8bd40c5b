//! Runs the bundles that a worker sends.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use sponge_link::{Body, Receiver, Sender};
use sponge_plan::Function;
use sponge_sdk_host::Executor;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::bundle;

/// A worker that is silent for this long is gone, and no longer worth being billed for.
pub(crate) const SILENCE: Duration = Duration::from_secs(20);

/// When an invocation must end.
#[derive(Debug, Clone, Copy)]
pub struct Deadlines {
    /// From then on, it asks to be released.
    pub notice_at: Instant,
    /// Then it leaves in any case.
    pub leave_at: Instant,
}

/// Runs bundles. Returns why it stopped, and whether every bundle had finished.
///
/// `functions` are by the id of their descriptor.
pub async fn serve_bundles(
    executor: &Arc<dyn Executor>,
    functions: &HashMap<String, Arc<Function>>,
    sender: &Sender,
    receiver: &mut Receiver,
    Deadlines { notice_at, leave_at }: Deadlines,
) -> (&'static str, bool) {
    sender.send(0, Body::Ready(()));
    let (mut open, mut running) = (HashMap::new(), JoinSet::new());
    let (mut has_given_notice, mut is_clean) = (false, true);
    let ending = loop {
        tokio::select! {
            frame = receiver.next(SILENCE) => match frame {
                Ok(Some((number, Body::Start(start)))) => {
                    let (deliver, frames) = mpsc::unbounded_channel();
                    open.insert(number, deliver);
                    let (executor, function) = (executor.clone(), functions.get(&start.function).cloned());
                    running.spawn(bundle::run(number, start, function, executor, sender.clone(), frames));
                }
                Ok(Some((number, Body::Close(())))) => drop(open.remove(&number)),
                Ok(Some((number, body))) => drop(open.get(&number).map(|bundle| bundle.send(body))),
                Ok(None) => break "released",
                Err(_) => break "cut off",
            },
            Some(finished) = running.join_next() => {
                is_clean &= finished.unwrap_or(false);
                if !executor.is_warm() {
                    // Its SDK has died. The next invocation starts another before it takes bundles.
                    sender.send(0, Body::Leaving(()));
                }
            }
            () = sleep_until(notice_at), if !has_given_notice => {
                has_given_notice = true;
                sender.send(0, Body::Leaving(()));
            }
            () = sleep_until(leave_at) => break "out of time",
        }
    };
    drop(open);
    while let Some(finished) = running.join_next().await {
        is_clean &= finished.unwrap_or(false);
    }
    (ending, is_clean)
}
