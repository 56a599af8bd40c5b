//! The two directions of the call between a function and its worker.

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use sponge_proto::function::Frame;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tonic::Streaming;

use crate::heartbeats::{CLOSED, next_within, with_heartbeats};

pub use sponge_proto::function::frame::Body;

/// The frames of [`Sender::send_in_turn`] that wait at once.
const TURNS: usize = 4;

/// Queues frames. Its direction closes when the last clone is dropped.
#[derive(Clone)]
pub struct Sender {
    frames: mpsc::UnboundedSender<(Frame, Option<OwnedSemaphorePermit>)>,
    turns: std::sync::Arc<Semaphore>,
}

impl Sender {
    /// Also returns what gRPC is to send.
    pub(crate) fn new() -> (Self, impl Stream<Item = Frame> + Send + 'static) {
        let (frames, mut queue) = mpsc::unbounded_channel();
        let sent = stream::poll_fn(move |context| queue.poll_recv(context)).map(|(frame, _turn)| frame);
        (Self { frames, turns: Semaphore::new(TURNS).into() }, with_heartbeats(sent))
    }

    /// For a frame of a bundle, whose size bounds what waits. That the other side has gone is for the receiver to report.
    pub fn send(&self, bundle: u64, body: Body) {
        let _ = self.frames.send((Frame { bundle, body: Some(body) }, None));
    }

    /// For one of many frames: waits until few others are queued.
    pub async fn send_in_turn(&self, body: Body) {
        let turn = self.turns.clone().acquire_owned().await.ok();
        let _ = self.frames.send((Frame { bundle: 0, body: Some(body) }, turn));
    }
}

/// Reads frames.
pub struct Receiver(pub(crate) Streaming<Frame>);

impl Receiver {
    /// The next frame and its bundle, or `None` once the other side has closed. Safe to cancel.
    ///
    /// Fails if nothing arrives for as long as `silence`.
    pub async fn next(&mut self, silence: Duration) -> Result<Option<(u64, Body)>, String> {
        match next_within(&mut self.0, silence).await {
            Ok(frame) => Ok(frame.body.map(|body| (frame.bundle, body))),
            Err(cause) if cause == CLOSED => Ok(None),
            Err(cause) => Err(cause),
        }
    }
}
