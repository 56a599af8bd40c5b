//! One invocation of a function, from its ticket to its answer.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use sponge_link::{Order, RemoteExecutor, Request, Workload};
use sponge_provider::InvokeError;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::Cloud;

/// A function that has not dialled by then is no longer waited for.
const DIAL_WITHIN: Duration = Duration::from_secs(90);
/// How long a second copy of an invocation gets to dial, once the first has been answered.
const TWIN_WITHIN: Duration = Duration::from_secs(1);

/// The function once it is ready, or why it will not be.
pub(crate) type Arrival = Result<RemoteExecutor, InvokeError>;

/// Returns when the provider has answered and the link has ended. Until then, the function is billed.
pub(crate) async fn run(
    cloud: Arc<Cloud>,
    function: String,
    workload: Arc<Workload>,
    arrived: oneshot::Sender<Arrival>,
) {
    let mut ticket = cloud.gateway.ticket(&workload.name);
    let payload = Request::encode(Order::Join(ticket.invitation.clone()));
    let mut invoked = cloud.provider.invoke(&function, payload);

    let (mut caller, answer) = tokio::select! {
        biased;
        caller = timeout(DIAL_WITHIN, &mut ticket.caller) => (caller.ok().and_then(Result::ok), None),
        answer = &mut invoked => (None, Some(answer)),
    };
    // If the invocation was delivered twice, the answer may be that of the copy whose token was refused.
    if let Some(Ok(_)) = answer {
        caller = timeout(TWIN_WITHIN, &mut ticket.caller).await.ok().and_then(Result::ok);
    }
    drop(ticket);

    let is_answered = answer.is_some();
    let link = async {
        let silent = || InvokeError::Failed("The function did not dial the service.".into());
        let arrival = match caller {
            Some(caller) => RemoteExecutor::connect(caller, &workload).await.map_err(InvokeError::Failed),
            None => Err(answer.and_then(Result::err).unwrap_or_else(silent)),
        };
        let status = arrival.as_ref().ok().map(|executor| executor.status.clone());
        drop(arrived.send(arrival));
        if let Some(status) = status {
            status.closed.cancelled().await;
        }
    };
    tokio::join!(link, OptionFuture::from((!is_answered).then_some(invoked)));
}
