//! What the machines of a cluster need of a network, and gRPC on top of that.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use hyper_util::rt::TokioIo;
use sponge_sdk_host::grpc_server;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::service::Routes;
use tonic::transport::server::Connected;
use tonic::transport::{Channel, Endpoint};

/// Dials and listens. The real one is a [`crate::ClusterKey`].
pub trait Network: Send + Sync {
    /// Fails with [`io::ErrorKind::PermissionDenied`] if the other side is of another cluster.
    fn dial(&self, address: &str) -> BoxFuture<'static, io::Result<Dialled>>;

    /// Listens until the receivers of the listener are dropped.
    fn listen(&self, address: &str) -> BoxFuture<'static, io::Result<Listener>>;
}

/// A connection that this side has made.
pub struct Dialled {
    /// Its bytes.
    pub connection: Connection,
    /// The address of this end.
    pub near: IpAddr,
}

/// Connections as they come in.
pub type Connections = mpsc::Receiver<Connection>;

/// One port, which machines of the cluster and functions both dial.
pub struct Listener {
    /// Where it is bound.
    pub address: SocketAddr,
    /// From those that have shown the cluster's key.
    pub cluster: Connections,
    /// From those that have yet to show a token.
    pub functions: Connections,
    /// What functions are to expect, as an [`crate::Invitation`] holds it.
    pub certificate: String,
}

trait Duplex: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Duplex for T {}

/// A byte stream that is already secured.
pub struct Connection(Pin<Box<dyn Duplex>>);

impl Connection {
    /// On any stream.
    pub fn new(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        Self(Box::pin(stream))
    }

    /// Makes it the client's end of gRPC. The channel fails for good once the connection has.
    pub async fn into_channel(self) -> io::Result<Channel> {
        let mut unused = Some(self);
        let connector = tower::service_fn(move |_| {
            std::future::ready(unused.take().map(TokioIo::new).ok_or(io::Error::from(io::ErrorKind::NotConnected)))
        });
        let endpoint = Endpoint::from_static("http://sponge.invalid")
            .initial_stream_window_size(8 << 20)
            .initial_connection_window_size(32 << 20);
        endpoint.connect_with_connector(connector).await.map_err(io::Error::other)
    }
}

/// Serves `routes` on each connection, and takes new ones until the handle is dropped.
pub fn serve(routes: Routes, connections: Connections) -> AbortOnDropHandle<()> {
    let incoming = ReceiverStream::new(connections).map(Ok::<_, io::Error>);
    let serving = grpc_server().add_routes(routes).serve_with_incoming(incoming);
    AbortOnDropHandle::new(tokio::spawn(async move { drop(serving.await) }))
}

impl Connected for Connection {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_read(context, out)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.as_mut().poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_shutdown(context)
    }
}
