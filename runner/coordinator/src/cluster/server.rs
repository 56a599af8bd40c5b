//! The calls that workers make to a service.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::BytesMut;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use sponge_exchange::ExchangeService;
use sponge_link::{Connections, Network, SILENCE, next_within, with_heartbeats};
use sponge_proto::control::cluster_server::{Cluster, ClusterServer};
use sponge_proto::control::{Admission, Empty, FileRequest, Piece, Registration, StateFile, admission, registration};
use sponge_store::{FileStore, Store, StoreError};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use super::registry::{Identity, Registered, Registry};

const PIECE_BYTES: usize = 1 << 20;

type Answers<T> = BoxStream<'static, Result<T, Status>>;

/// Takes in the workers whose `connections` come to `address`, for as long as the program runs.
pub fn take_workers(
    address: SocketAddr,
    connections: Connections,
    network: Arc<dyn Network>,
    identity: Identity,
) -> Arc<Registry> {
    let registry = Registry::new(address, identity, network);
    let routes =
        Routes::new(ClusterServer::new(ClusterService(registry.clone())).max_decoding_message_size(usize::MAX));
    tokio::spawn(sponge_link::serve(routes.add_service(ExchangeService::server(registry.clone())), connections));
    registry
}

struct ClusterService(Arc<Registry>);

impl ClusterService {
    fn store_of(&self, run: &str) -> Result<Store, Status> {
        let store = self.0.jobs.lock().get(run).and_then(|job| job.store.clone());
        store.ok_or_else(|| Status::not_found("the job has ended, or has no checkpoints"))
    }
}

/// The store is patient, so whatever it reports will not pass.
fn lasting(error: StoreError) -> Status {
    Status::data_loss(error.to_string())
}

#[tonic::async_trait]
impl Cluster for ClusterService {
    type RegisterStream = Answers<Admission>;
    type FetchFileStream = Answers<Piece>;

    async fn register(
        &self,
        request: Request<Streaming<Registration>>,
    ) -> Result<Response<Answers<Admission>>, Status> {
        let mut registrations = request.into_inner();
        let Ok(Registration { kind: Some(registration::Kind::Hello(hello)) }) =
            next_within(&mut registrations, SILENCE).await
        else {
            return Err(Status::invalid_argument("the first message is no hello"));
        };
        let (tell, told) = mpsc::channel(2);
        match self.0.admit(hello) {
            Ok(member) => drop(tokio::spawn(attend(self.0.clone(), member, registrations, tell))),
            Err(cause) => drop(tell.try_send(admission::Kind::Refusal(cause))),
        }
        let admissions = ReceiverStream::new(told).map(|kind| Admission { kind: Some(kind) });
        Ok(Response::new(with_heartbeats(admissions).map(Ok).boxed()))
    }

    async fn put_state_file(&self, request: Request<StateFile>) -> Result<Response<Empty>, Status> {
        let StateFile { run, name, content } = request.into_inner();
        self.store_of(&run)?.put_file(&name, content).await.map_err(lasting)?;
        Ok(Response::new(Empty {}))
    }

    async fn get_state_file(&self, request: Request<StateFile>) -> Result<Response<Piece>, Status> {
        let StateFile { run, name, .. } = request.into_inner();
        Ok(Response::new(Piece { data: self.store_of(&run)?.get_file(&name).await.map_err(lasting)? }))
    }

    async fn fetch_file(&self, request: Request<FileRequest>) -> Result<Response<Answers<Piece>>, Status> {
        let FileRequest { run, path } = request.into_inner();
        if !self.0.jobs.lock().get(&run).is_some_and(|job| job.files.contains(&path)) {
            return Err(Status::not_found("the job has ended, or has no such file"));
        }
        let pieces = stream::try_unfold(tokio::fs::File::open(path).await?, async |mut file| {
            let mut data = BytesMut::with_capacity(PIECE_BYTES);
            Ok((file.read_buf(&mut data).await? > 0).then(|| (Piece { data: data.freeze() }, file)))
        });
        Ok(Response::new(pieces.boxed()))
    }
}

/// Keeps a worker in the registry until its call ends.
async fn attend(
    registry: Arc<Registry>,
    member: Arc<Registered>,
    mut registrations: Streaming<Registration>,
    tell: mpsc::Sender<admission::Kind>,
) {
    drop(tell.try_send(admission::Kind::Welcome(Empty {})));
    let listen = async {
        while next_within(&mut registrations, SILENCE).await.is_ok() {
            member.leaving.cancel();
        }
    };
    let dismiss = async {
        member.leaving.cancelled().await;
        member.sessions.close();
        member.sessions.wait().await;
        drop(tell.try_send(admission::Kind::Dismissal(Empty {})));
        std::future::pending().await
    };
    tokio::select! {
        () = listen => {}
        () = dismiss => {}
    }
    registry.remove(&member);
}
