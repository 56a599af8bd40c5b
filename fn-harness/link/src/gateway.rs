//! Where functions dial in.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use sponge_proto::function::gateway_client::GatewayClient;
use sponge_proto::function::gateway_server::{self, GatewayServer};
use sponge_proto::function::{Frame, Hello};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tonic::service::Routes;
use tonic::{Code, Request, Response, Status, Streaming};
use uuid::Uuid;

use crate::frames::{Body, Receiver, Sender};
use crate::network::{Connection, Connections, serve};
use crate::order::Invitation;
use crate::tls::{self, HANDSHAKE};

/// The header of the token. No message is read from a caller that has shown none.
const TOKEN: &str = "sponge-token";

/// By token, where the function goes that shows it.
#[derive(Clone, Default)]
struct Expected(Arc<Mutex<HashMap<String, oneshot::Sender<Caller>>>>);

/// A server that admits each function once.
pub struct Gateway {
    address: String,
    certificate: String,
    expected: Expected,
    _serving: AbortOnDropHandle<()>,
}

/// A function that has shown its token.
pub struct Caller {
    pub(crate) sender: Sender,
    pub(crate) receiver: Receiver,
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
    /// Serves the functions of a [`crate::Listener`]. They are told to dial `address`.
    pub fn new(address: String, certificate: String, connections: Connections) -> Self {
        let expected = Expected::default();
        let routes = Routes::new(GatewayServer::new(expected.clone()).max_decoding_message_size(usize::MAX));
        Self { address, certificate, expected, _serving: serve(routes, connections) }
    }

    /// Listens on `listen`, for functions alone. They are told to dial `advertised`, or else that address.
    pub async fn bind(listen: &str, advertised: Option<String>) -> io::Result<Self> {
        let listener = tls::listen(listen, None).await?;
        if advertised.is_none() && listener.address.ip().is_unspecified() {
            return Err(io::Error::other("functions cannot dial that address; name one with --function-address"));
        }
        let address = advertised.unwrap_or_else(|| listener.address.to_string());
        Ok(Self::new(address, listener.certificate, listener.functions))
    }

    /// What functions are told to dial.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// A ticket with a new token.
    pub fn ticket(&self, workload: &str) -> Ticket {
        let token = format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
        let (admit, caller) = oneshot::channel();
        self.expected.0.lock().insert(token.clone(), admit);
        let (address, certificate) = (self.address.clone(), self.certificate.clone());
        let invitation = Invitation { address, certificate, token, workload: workload.into() };
        Ticket { invitation, caller, expected: self.expected.clone() }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.expected.0.lock().remove(&self.invitation.token);
    }
}

#[tonic::async_trait]
impl gateway_server::Gateway for Expected {
    type JoinStream = BoxStream<'static, Result<Frame, Status>>;

    async fn join(&self, request: Request<Streaming<Frame>>) -> Result<Response<Self::JoinStream>, Status> {
        let token = request.metadata().get(TOKEN).and_then(|token| token.to_str().ok());
        let admit = token.and_then(|token| self.0.lock().remove(token));
        let admit = admit.ok_or_else(|| Status::permission_denied("the token is spent or unknown"))?;
        let mut receiver = Receiver(request.into_inner());
        let Ok(Some((_, Body::Hello(Hello { is_set_up })))) = receiver.next(HANDSHAKE).await else {
            return Err(Status::invalid_argument("the first frame is no hello"));
        };
        let (sender, frames) = Sender::new();
        drop(admit.send(Caller { sender, receiver, is_set_up }));
        Ok(Response::new(frames.map(Ok).boxed()))
    }
}

/// Connects to the worker that has sent `invitation`, and shows the token. `None` if that is spent or unknown.
pub async fn dial(invitation: &Invitation, is_set_up: bool) -> io::Result<Option<(Sender, Receiver)>> {
    join(tls::connect(&invitation.address, &invitation.certificate).await?, invitation, is_set_up).await
}

/// The same, on a connection that is there.
pub async fn join(
    connection: Connection,
    invitation: &Invitation,
    is_set_up: bool,
) -> io::Result<Option<(Sender, Receiver)>> {
    let (sender, frames) = Sender::new();
    sender.send(0, Body::Hello(Hello { is_set_up }));
    let mut request = Request::new(frames);
    request.metadata_mut().insert(TOKEN, invitation.token.parse().map_err(io::Error::other)?);
    let mut client = GatewayClient::new(connection.into_channel().await?).max_decoding_message_size(usize::MAX);
    match timeout(HANDSHAKE, client.join(request)).await? {
        Ok(response) => Ok(Some((sender, Receiver(response.into_inner())))),
        Err(refusal) if refusal.code() == Code::PermissionDenied => Ok(None),
        Err(error) => Err(io::Error::other(error.message())),
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;
    use tokio::net::TcpStream;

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
