//! One invocation's work: from dialling the VM until the VM hangs up, or time runs out.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use sponge_link::frame::Body;
use sponge_link::{Invitation, Receiver, Sender};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::bundle;
use crate::resident::{Resident, Residents};

/// A VM that is silent for this long is gone, and no longer worth being billed for.
pub(crate) const SILENCE: Duration = Duration::from_secs(20);
/// How long before its deadline a function asks to be released, at most.
const NOTICE: Duration = Duration::from_secs(10);
/// How long before its deadline it leaves in any case, at most.
const LAST_MOMENT: Duration = Duration::from_secs(1);

/// Returns why it ended.
pub(crate) async fn work(
    residents: &mut Residents,
    invitation: &Invitation,
    deadline: SystemTime,
) -> Result<&'static str> {
    let (now, left) = (Instant::now(), deadline.duration_since(SystemTime::now()).unwrap_or_default());
    let (notice_at, leave_at) = (now + left - NOTICE.min(left / 3), now + left - LAST_MOMENT.min(left / 10));

    let dialled = sponge_link::dial(invitation, residents.has(&invitation.workload)).await.with_context(|| {
        format!(
            "The function cannot reach the service at {}. Check that both are in one VPC, that a security group lets \
             the function in, and --function-address",
            invitation.address
        )
    });
    let Some(wire) = dialled? else { return Ok("refused") };
    let (sender, mut receiver) = wire.split();
    let mut resident = match residents.take(&invitation.workload, &mut receiver).await {
        Ok(Some(resident)) => resident,
        Ok(None) => return Ok("released"),
        Err(error) => return Err(give_up(error, sender, receiver).await),
    };
    *resident.link.lock() = Some(sender.clone());

    // An SDK that is still starting when the invocation ends goes on with that in the next.
    let primed = tokio::select! {
        primed = timeout_at(notice_at, resident.prime()) => primed.map_err(|_| "out of time"),
        () = hang_up(&mut receiver) => Err("released"),
    };
    let (ending, is_clean) = match primed {
        Ok(Ok(())) => serve(&resident, &sender, &mut receiver, notice_at, leave_at).await,
        Err(ending) => (ending, true),
        Ok(Err(error)) => {
            *resident.link.lock() = None;
            let error = give_up(error, sender, receiver).await;
            resident.stop().await;
            return Err(error);
        }
    };
    *resident.link.lock() = None;
    drop(receiver);
    if is_clean {
        residents.keep(resident);
    } else {
        // An SDK cannot be made to drop a bundle, and what it is stuck on would slow the next invocation.
        let _ = timeout_at(leave_at, resident.stop()).await;
    }
    Ok(ending)
}

async fn hang_up(receiver: &mut Receiver) {
    while let Ok(Some(_)) = receiver.next(SILENCE).await {}
}

async fn give_up(error: anyhow::Error, sender: Sender, mut receiver: Receiver) -> anyhow::Error {
    sender.send(0, Body::Unable(format!("{error:#}")));
    drop(sender);
    hang_up(&mut receiver).await;
    error
}

/// Runs bundles. Returns why it stopped, and whether every bundle had finished.
async fn serve(
    resident: &Resident,
    sender: &Sender,
    receiver: &mut Receiver,
    notice_at: Instant,
    leave_at: Instant,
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
                    let (executor, function) = (resident.executor.clone(), resident.functions.get(&start.function).cloned());
                    running.spawn(bundle::run(number, start, function, executor, sender.clone(), frames));
                }
                Ok(Some((number, Body::Close(())))) => drop(open.remove(&number)),
                Ok(Some((number, body))) => drop(open.get(&number).map(|bundle| bundle.send(body))),
                Ok(None) => break "released",
                Err(_) => break "cut off",
            },
            Some(finished) = running.join_next() => {
                is_clean &= finished.unwrap_or(false);
                if !resident.executor.is_warm() {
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
