//! Shows that the other end of a stream is alive. The empty message of a stream's type is its heartbeat.

use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, stream};
use tokio::time::timeout;
use tonic::Status;

/// A side that has had nothing to say for this long says so.
const HEARTBEAT: Duration = Duration::from_millis(500);

/// A machine that sends not even a heartbeat for this long is gone.
pub const SILENCE: Duration = Duration::from_secs(5);

/// Why a stream has ended, unless it was silence.
pub const CLOSED: &str = "the connection was closed";

/// Fills the pauses in `messages`.
pub fn with_heartbeats<T: Default + Send + 'static>(
    messages: impl Stream<Item = T> + Send + 'static,
) -> impl Stream<Item = T> + Send + Unpin + 'static {
    let next = |mut messages: BoxStream<'static, T>| async move {
        let message = timeout(HEARTBEAT, messages.next()).await.unwrap_or_else(|_| Some(T::default()));
        Some((message?, messages))
    };
    stream::unfold(messages.boxed(), next).boxed()
}

/// The next message that is no heartbeat, or else why there will be none. Safe to cancel.
pub async fn next_within<T: Default + PartialEq>(
    messages: &mut (impl Stream<Item = Result<T, Status>> + Unpin),
    silence: Duration,
) -> Result<T, String> {
    loop {
        match timeout(silence, messages.next()).await {
            Ok(Some(Ok(message))) if message == T::default() => {}
            Ok(Some(Ok(message))) => return Ok(message),
            Ok(_) => return Err(CLOSED.into()),
            Err(_) => return Err(format!("it was silent for {silence:?}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_pause_is_silence_only_without_heartbeats() {
        let slow = || stream::once(tokio::time::sleep(3 * SILENCE)).map(|()| 7);
        assert_eq!(next_within(&mut slow().map(Ok).boxed(), SILENCE).await, Err("it was silent for 5s".into()));
        let mut kept_alive = with_heartbeats(slow()).map(Ok);
        assert_eq!(next_within(&mut kept_alive, SILENCE).await, Ok(7));
        assert_eq!(next_within(&mut kept_alive, SILENCE).await, Err(CLOSED.into()));
    }
}
