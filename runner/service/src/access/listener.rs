//! Accepts connections, with or without TLS, and notes whether their users are admitted. A slow handshake holds up no other.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use sponge_users::{Stranger, Users};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tonic::transport::server::Connected;

const HANDSHAKE: Duration = Duration::from_secs(10);
const HANDSHAKES_AT_ONCE: usize = 512;
/// The pause after a failure to accept, which mostly means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Listener {
    pub address: SocketAddr,
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    users: Users,
}

impl Listener {
    pub fn new(socket: TcpListener, tls: Option<TlsAcceptor>, users: Users) -> io::Result<Self> {
        Ok(Self { address: socket.local_addr()?, socket, tls, users })
    }

    pub fn incoming(self) -> impl Stream<Item = io::Result<Connection>> {
        let accepted = stream::unfold(self.socket, async |socket| {
            loop {
                match socket.accept().await {
                    Ok((stream, _)) => return Some((stream, socket)),
                    Err(_) => sleep(ACCEPT_PAUSE).await,
                }
            }
        });
        let secured = accepted.map(move |stream| secure(stream, self.tls.clone(), self.users.clone()));
        secured
            .buffer_unordered(HANDSHAKES_AT_ONCE)
            .filter_map(|connection| std::future::ready(connection.ok().map(Ok)))
    }
}

async fn secure(stream: TcpStream, tls: Option<TlsAcceptor>, users: Users) -> io::Result<Connection> {
    stream.set_nodelay(true)?;
    let admission = Admission(users.check(&stream).await);
    let stream: Pin<Box<dyn Duplex>> = match tls {
        Some(tls) => Box::pin(timeout(HANDSHAKE, tls.accept(stream)).await??),
        None => Box::pin(stream),
    };
    Ok(Connection { stream, admission })
}

/// A connection that is not admitted is served too, so that its requests can be told why. Each of them carries this.
#[derive(Clone, Copy)]
pub struct Admission(Result<(), Stranger>);

/// Why the user behind a request is not admitted, if so.
pub fn refusal<B>(request: &http::Request<B>) -> Option<Stranger> {
    request.extensions().get::<Admission>().map_or(Some(Stranger::Unknown), |admission| admission.0.err())
}

trait Duplex: AsyncRead + AsyncWrite + Send {}
impl<T: AsyncRead + AsyncWrite + Send> Duplex for T {}

pub struct Connection {
    stream: Pin<Box<dyn Duplex>>,
    admission: Admission,
}

impl Connected for Connection {
    type ConnectInfo = Admission;

    fn connect_info(&self) -> Admission {
        self.admission
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_read(context, into)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.stream.as_mut().poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_shutdown(context)
    }
}
