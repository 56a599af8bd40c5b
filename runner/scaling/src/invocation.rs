//! One invocation of a function, from its invitation to its answer.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use sponge_coordinator::{Functions, HostedFunction};
use sponge_link::{Order, Request};
use sponge_plan::EnvironmentId;
use sponge_provider::InvokeError;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::Cloud;

/// A function that has not dialled by then is no longer waited for.
const DIAL_WITHIN: Duration = Duration::from_secs(90);
/// How long a second copy of an invocation gets to dial, once the first has been answered.
const TWIN_WITHIN: Duration = Duration::from_secs(1);

/// The function once it is ready, or why it will not be.
pub(crate) type Arrival = Result<HostedFunction, InvokeError>;

/// Returns when the provider has answered and the connection has ended. Until then, the function is billed.
///
/// If nobody waits for its arrival any more, it is released.
pub(crate) async fn run(
    cloud: Arc<Cloud>,
    function: String,
    functions: Arc<Functions>,
    environment: EnvironmentId,
    mut arrived: oneshot::Sender<Arrival>,
) {
    let mut expected = match functions.expect(environment).await {
        Ok(expected) => expected,
        Err(cause) => return drop(arrived.send(Err(InvokeError::Failed(cause)))),
    };
    let address = expected.invitation.address.clone();
    let mut invoked = cloud.provider.invoke(&function, Request::encode(Order::Join(expected.invitation.clone())));
    let (mut has_dialled, answer) = tokio::select! {
        biased;
        dialled = timeout(DIAL_WITHIN, expected.dialled()) => (dialled == Ok(true), None),
        answer = &mut invoked => (false, Some(answer)),
    };
    // If the invocation was delivered twice, the answer may be that of the copy whose token was refused.
    if let Some(Ok(_)) = answer {
        has_dialled = timeout(TWIN_WITHIN, expected.dialled()).await == Ok(true);
    }
    let is_answered = answer.is_some();
    let connection = async {
        let arrival = if has_dialled {
            tokio::select! {
                ready = expected.ready() => ready.map_err(InvokeError::Failed),
                () = arrived.closed() => return,
            }
        } else {
            let silent = || InvokeError::Failed(format!("The function did not dial {address}."));
            let error = answer.and_then(Result::err).unwrap_or_else(silent);
            match error {
                InvokeError::Failed(_) => expected.on_unreachable(),
                _ => drop(expected),
            }
            Err(error)
        };
        let status = arrival.as_ref().ok().map(|function| function.status.clone());
        drop(arrived.send(arrival));
        if let Some(status) = status {
            status.closed.cancelled().await;
        }
    };
    tokio::join!(connection, OptionFuture::from((!is_answered).then_some(invoked)));
}
