//! One invocation's work: from dialling the worker until the worker hangs up, or time runs out.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use sponge_link::{Body, Invitation, Receiver, Sender};
use tokio::time::{Instant, timeout_at};

use crate::resident::Residents;
use crate::serving::{Deadlines, SILENCE, serve_bundles};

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
            "The function cannot reach the service or worker at {}. Check that both are in one VPC, that a security group lets \
             the function in, and --function-address or the worker's --address",
            invitation.address
        )
    });
    let Some((sender, mut receiver)) = dialled? else { return Ok("refused") };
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
        Ok(Ok(())) => {
            let deadlines = Deadlines { notice_at, leave_at };
            serve_bundles(&resident.executor, &resident.functions, &sender, &mut receiver, deadlines).await
        }
        Err(ending) => (ending, true),
        Ok(Err(error)) => {
            *resident.link.lock() = None;
            let error = give_up(error, sender, receiver).await;
            resident.stop().await;
            return Err(error);
        }
    };
    *resident.link.lock() = None;
    drop((sender, receiver));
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
    hang_up(&mut receiver).await;
    error
}
