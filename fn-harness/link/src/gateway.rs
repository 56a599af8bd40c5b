//! Where functions dial in.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use crate::frame::Body;
use crate::{Invitation, Wire, tls};

/// The longest frame from a caller that has shown no token yet.
const HELLO_BYTES: usize = 1024;
/// The pause after a failure to accept, which mostly means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

type Expected = Arc<Mutex<HashMap<String, oneshot::Sender<Caller>>>>;

/// A TLS listener that admits each function once.
pub struct Gateway {
    address: String,
    certificate: String,
    expected: Expected,
    _listening: AbortOnDropHandle<()>,
}

/// A function that has shown its token.
pub struct Caller {
    pub(crate) wire: Wire,
    pub(crate) is_set_up: bool,
}

/// Admits one function, for as long as it is kept.
pub struct Ticket {
    /// What to invoke the function with.
    pub invitation: Invitation,
    /// Resolves when the function has dialled.
    pub caller: oneshot::Receiver<Caller>,
    expected: Expected,
}

impl Gateway {
    /// Listens on `listen`. Functions are told to dial `advertised`, or else that address.
    pub async fn bind(listen: &str, advertised: Option<String>) -> io::Result<Self> {
        let listener = TcpListener::bind(listen).await?;
        let local = listener.local_addr()?;
        if advertised.is_none() && local.ip().is_unspecified() {
            return Err(io::Error::other("functions cannot dial that address; name one with --function-address"));
        }
        let ((acceptor, certificate), expected) = (tls::new_identity()?, Expected::default());
        let listening = AbortOnDropHandle::new(tokio::spawn(accept(listener, acceptor, expected.clone())));
        let address = advertised.unwrap_or_else(|| local.to_string());
        Ok(Self { address, certificate, expected, _listening: listening })
    }

    /// What functions are told to dial.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// A ticket with a new token.
    pub fn ticket(&self, workload: &str) -> Ticket {
        let token = format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
        let (admit, caller) = oneshot::channel();
        self.expected.lock().insert(token.clone(), admit);
        let (address, certificate) = (self.address.clone(), self.certificate.clone());
        let invitation = Invitation { address, certificate, token, workload: workload.into() };
        Ticket { invitation, caller, expected: self.expected.clone() }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.expected.lock().remove(&self.invitation.token);
    }
}

async fn accept(listener: TcpListener, acceptor: TlsAcceptor, expected: Expected) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                drop(tokio::spawn(timeout(tls::HANDSHAKE, admit(stream, acceptor.clone(), expected.clone()))))
            }
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

async fn admit(stream: TcpStream, acceptor: TlsAcceptor, expected: Expected) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut wire = Wire::new(acceptor.accept(stream).await?);
    wire.receiver.most_bytes = HELLO_BYTES;
    let Some((_, Body::Hello(hello))) = wire.receiver.next(tls::HANDSHAKE).await? else { return Ok(()) };
    let Some(admit) = expected.lock().remove(&hello.token) else { return Ok(()) };
    wire.receiver.most_bytes = usize::MAX;
    wire.send(Body::Welcome(())).await?;
    drop(admit.send(Caller { wire, is_set_up: hello.is_set_up }));
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;
    use crate::dial;

    async fn gateway() -> Gateway {
        Gateway::bind("127.0.0.1:0", None).await.unwrap()
    }

    #[tokio::test]
    async fn a_token_admits_one_caller_while_its_ticket_is_kept() {
        let gateway = gateway().await;
        let mut ticket = gateway.ticket("job");
        let guessed = Invitation { token: "0".repeat(64), ..ticket.invitation.clone() };
        assert!(dial(&guessed, false).await.unwrap().is_none());
        assert!(dial(&ticket.invitation, true).await.unwrap().is_some());
        assert!((&mut ticket.caller).await.unwrap().is_set_up);
        assert!(dial(&ticket.invitation, true).await.unwrap().is_none());

        let withdrawn = gateway.ticket("job").invitation.clone();
        assert!(dial(&withdrawn, false).await.unwrap().is_none());
    }

    #[tokio::test]
    async fn a_function_shows_its_token_to_no_other_certificate() {
        let (gateway, other) = (gateway().await, gateway().await);
        let ticket = gateway.ticket("job");
        let misled = Invitation { certificate: other.certificate.clone(), ..ticket.invitation.clone() };
        assert!(dial(&misled, false).await.is_err());

        TcpStream::connect(gateway.address()).await.unwrap().write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
        assert!(dial(&ticket.invitation, false).await.unwrap().is_some());
    }
}
