//! The stand-in's ports. Whoever reaches them can run code or read a job's keys, so they keep other users out.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::serve::Listener;
use sponge_users::{Stranger, Users};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream, ToSocketAddrs};

/// How long a refused client has to read why.
const LINGER: Duration = Duration::from_secs(1);

/// Accepts the connections of this process's user, of root, and of those that `--allow-user` names.
pub(crate) struct GuardedListener {
    socket: TcpListener,
    users: Users,
}

impl GuardedListener {
    pub async fn bind(address: impl ToSocketAddrs) -> io::Result<Self> {
        Ok(Self { socket: TcpListener::bind(address).await?, users: Users::of_process() })
    }
}

impl Listener for GuardedListener {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        loop {
            let (stream, address) = Listener::accept(&mut self.socket).await;
            match self.users.check(&stream).await {
                Ok(()) => {
                    let _ = stream.set_nodelay(true);
                    return (stream, address);
                }
                Err(stranger) => drop(tokio::spawn(tokio::time::timeout(LINGER, refuse(stream, stranger)))),
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

/// Reads the request away afterwards, since closing with unread input would reset the connection and lose the answer.
async fn refuse(mut stream: TcpStream, stranger: Stranger) -> io::Result<u64> {
    let answer = format!("HTTP/1.1 403 Forbidden\r\ncontent-type: text/plain\r\nconnection: close\r\n\r\n{stranger}\n");
    stream.write_all(answer.as_bytes()).await?;
    stream.shutdown().await?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
}
