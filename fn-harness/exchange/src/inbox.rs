//! The receiving ends of links, and the gRPC service that fills them or passes a link on.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use sponge_progress::WorkerId;
use sponge_proto::exchange::exchange_client::ExchangeClient;
use sponge_proto::exchange::exchange_server::ExchangeServer;
use sponge_proto::exchange::{Ack, Frame, LinkId, Packet, exchange_server};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use crate::frame::weight;
use crate::link::Dialer;

/// The frames of a link that wait for the worker's loop. Beyond that, they wait on the network.
const CAPACITY: usize = 32;

/// Frames are acknowledged once they come to this much, and at least this often.
const ACK_BYTES: usize = 1 << 20;
const ACK_EVERY: Duration = Duration::from_secs(1);

/// The inboxes of one worker in one job. Each is made by the side that needs it first.
#[derive(Default)]
pub struct Inboxes(Mutex<Open>);

#[derive(Default)]
struct Open {
    /// Links of an earlier one are refused.
    epoch: u64,
    by_link: HashMap<(u64, WorkerId), Inbox>,
}

struct Inbox {
    /// The call that fills it has the lock.
    filling: Arc<tokio::sync::Mutex<Filling>>,
    /// Ends that call.
    replaced: CancellationToken,
    receiver: Option<mpsc::Receiver<Frame>>,
}

struct Filling {
    frames: mpsc::Sender<Frame>,
    count: u64,
}

impl Default for Inbox {
    fn default() -> Self {
        let (frames, receiver) = mpsc::channel(CAPACITY);
        let filling = Arc::new(Filling { frames, count: 0 }.into());
        Self { filling, replaced: CancellationToken::new(), receiver: Some(receiver) }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.replaced.cancel();
    }
}

impl Inboxes {
    /// Drops those of earlier epochs.
    pub(crate) fn begin(&self, epoch: u64) {
        let mut open = self.0.lock();
        open.epoch = epoch;
        open.by_link.retain(|(of, _), _| *of >= epoch);
    }

    /// What `from` sends in `epoch`. It can be taken once.
    pub(crate) fn take(&self, epoch: u64, from: WorkerId) -> mpsc::Receiver<Frame> {
        let taken = self.0.lock().by_link.entry((epoch, from)).or_default().receiver.take();
        taken.unwrap_or_else(|| mpsc::channel(1).1)
    }

    /// Takes the packets of a call, in place of any earlier call of the link. Returns its acknowledgements.
    fn fill(&self, link: &LinkId, mut packets: Streaming<Packet>) -> Result<Acks, Status> {
        let mut open = self.0.lock();
        if link.epoch < open.epoch {
            return Err(Status::aborted("the job has gone back to a checkpoint"));
        }
        let inbox = open.by_link.entry((link.epoch, WorkerId(link.from))).or_default();
        std::mem::take(&mut inbox.replaced).cancel();
        let (filling, (acknowledge, acknowledged)) = (inbox.filling.clone(), watch::channel(None));
        tokio::spawn(inbox.replaced.clone().run_until_cancelled_owned(async move {
            let (mut filling, mut bytes) = (filling.lock().await, 0);
            acknowledge.send_replace(Some(filling.count));
            while let Ok(Some(packet)) = packets.message().await {
                for frame in packet.frames {
                    bytes += weight(&frame);
                    filling.frames.send(frame).await.ok()?;
                    filling.count += 1;
                }
                acknowledge.send_if_modified(|count| {
                    *count = Some(filling.count);
                    bytes >= ACK_BYTES
                });
                bytes %= ACK_BYTES;
            }
            Some(())
        }));
        let acks = stream::unfold(acknowledged, async |mut acknowledged| {
            loop {
                if let Ok(Err(_)) = timeout(ACK_EVERY, acknowledged.changed()).await {
                    return None;
                }
                let count = *acknowledged.borrow_and_update();
                if let Some(frames) = count {
                    return Some((Ok(Ack { frames }), acknowledged));
                }
            }
        });
        Ok(acks.boxed())
    }
}

/// Where the frames of a link go.
pub enum Destination {
    /// To a worker in this process.
    Here(Arc<Inboxes>),
    /// On to another, which the sender cannot reach.
    Relay(Arc<dyn Dialer>),
}

/// Finds the receiver of a link among the jobs of a process.
pub trait Directory: Send + Sync + 'static {
    /// `None` if the process has no part in that run.
    fn find(&self, run: &str, to: WorkerId) -> Option<Destination>;
}

/// Serves the links of all jobs of a process.
pub struct ExchangeService(Arc<dyn Directory>);

impl ExchangeService {
    /// What to add to a gRPC server.
    pub fn server(directory: Arc<dyn Directory>) -> ExchangeServer<Self> {
        ExchangeServer::new(Self(directory)).max_decoding_message_size(usize::MAX)
    }
}

type Acks = BoxStream<'static, Result<Ack, Status>>;

#[tonic::async_trait]
impl exchange_server::Exchange for ExchangeService {
    type PushStream = Acks;

    async fn push(&self, request: Request<Streaming<Packet>>) -> Result<Response<Acks>, Status> {
        let mut packets = request.into_inner();
        let first = packets.message().await?.unwrap_or_default();
        let link = first.link.as_ref().ok_or_else(|| Status::invalid_argument("the first packet names no link"))?;
        match self.0.find(&link.run, WorkerId(link.to)).ok_or_else(|| Status::not_found("no such worker is here"))? {
            Destination::Here(inboxes) => inboxes.fill(link, packets).map(Response::new),
            Destination::Relay(dialer) => {
                let channel = dialer.dial(&link.address).await?;
                let rest = tokio_stream::StreamExt::map_while(packets, Result::ok);
                let acks = ExchangeClient::new(channel).push(stream::iter([first]).chain(rest)).await?;
                Ok(Response::new(acks.into_inner().boxed()))
            }
        }
    }
}
