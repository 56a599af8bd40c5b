//! Turmoil's network as that of a cluster. A first byte stands in for the name in a TLS handshake.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use sponge_link::{Connection, Dialled, Listener, Network};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::sync::mpsc;
use turmoil::net::{TcpListener, TcpStream};

pub const PORT: u16 = 7000;
const CLUSTER: u8 = 0;
const FUNCTION: u8 = 1;

/// One host's end of the network.
#[derive(Default, Clone)]
pub struct Simulated {
    /// All that its sockets have sent and received.
    pub bytes: Arc<AtomicU64>,
}

impl Simulated {
    async fn connect(self, host: String, role: u8) -> io::Result<Dialled> {
        let connecting = tokio::time::timeout(std::time::Duration::from_secs(2), TcpStream::connect((host, PORT)));
        let mut stream = connecting.await??;
        stream.write_u8(role).await?;
        Ok(Dialled { near: stream.local_addr()?.ip(), connection: Connection::new(Counted(stream, self.bytes)) })
    }

    pub async fn dial_as_function(host: &str) -> io::Result<Connection> {
        Ok(Self::default().connect(host.into(), FUNCTION).await?.connection)
    }
}

impl Network for Simulated {
    fn dial(&self, host: &str) -> BoxFuture<'static, io::Result<Dialled>> {
        Box::pin(self.clone().connect(host.into(), CLUSTER))
    }

    fn listen(&self, _: &str) -> BoxFuture<'static, io::Result<Listener>> {
        let bytes = self.bytes.clone();
        Box::pin(async move {
            let socket = TcpListener::bind(("0.0.0.0", PORT)).await?;
            let ((to_cluster, cluster), (to_gateway, functions)) = (mpsc::channel(16), mpsc::channel(16));
            let listener = Listener { address: socket.local_addr()?, cluster, functions, certificate: String::new() };
            tokio::spawn(async move {
                loop {
                    let (mut stream, _) = tokio::select! {
                        Ok(accepted) = socket.accept() => accepted,
                        () = to_cluster.closed() => return,
                    };
                    let (servers, bytes) = ([to_cluster.clone(), to_gateway.clone()], bytes.clone());
                    tokio::spawn(async move {
                        let role = stream.read_u8().await.ok()?;
                        servers[usize::from(role)].send(Connection::new(Counted(stream, bytes))).await.ok()
                    });
                }
            });
            Ok(listener)
        })
    }
}

struct Counted(TcpStream, Arc<AtomicU64>);

impl AsyncRead for Counted {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = out.filled().len();
        let read = Pin::new(&mut self.0).poll_read(context, out);
        self.1.fetch_add((out.filled().len() - before) as u64, Ordering::Relaxed);
        read
    }
}

impl AsyncWrite for Counted {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = std::task::ready!(Pin::new(&mut self.0).poll_write(context, bytes))?;
        self.1.fetch_add(written as u64, Ordering::Relaxed);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
