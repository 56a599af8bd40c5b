//! Gives the cluster's key to a VM that the service has started.
//!
//! A VM's user data can be read by the code of its job, and by anyone who may look at the account's instances. So it
//! holds no key, but a token that the worker trades for the key when it starts. After that the token is worth nothing.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use uuid::Uuid;

use crate::key::ClusterKey;
use crate::network::{Connection, Connections};
use crate::tls::{self, HANDSHAKE};

/// A key is so many hexadecimal digits.
const KEY_BYTES: usize = 64;

/// The service's end.
pub struct KeyServer {
    key: ClusterKey,
    certificate: String,
    valid: Mutex<HashSet<Uuid>>,
}

/// Valid until it is used or dropped.
pub struct JoinToken {
    server: Arc<KeyServer>,
    secret: Uuid,
}

impl KeyServer {
    /// Serves those who dial a [`crate::Listener`] without the key, and expect its `certificate`.
    pub fn start(key: ClusterKey, certificate: String, mut connections: Connections) -> Arc<Self> {
        let server = Arc::new(Self { key, certificate, valid: Mutex::default() });
        let serving = server.clone();
        tokio::spawn(async move {
            while let Some(connection) = connections.recv().await {
                tokio::spawn(timeout(HANDSHAKE, serving.clone().answer(connection)));
            }
        });
        server
    }

    /// A token for one VM.
    pub fn issue(self: &Arc<Self>) -> JoinToken {
        let secret = Uuid::new_v4();
        self.valid.lock().insert(secret);
        JoinToken { server: self.clone(), secret }
    }

    async fn answer(self: Arc<Self>, mut connection: Connection) -> io::Result<()> {
        let shown = Uuid::from_u128(connection.read_u128().await?);
        let is_valid = self.valid.lock().remove(&shown);
        if is_valid {
            connection.write_all(self.key.reveal().as_bytes()).await?;
        }
        connection.shutdown().await
    }
}

impl JoinToken {
    /// What [`fetch_key`] takes: the secret, and the certificate of the only server to show it to.
    pub fn reveal(&self) -> String {
        format!("{}.{}", self.secret.simple(), self.server.certificate)
    }
}

impl Drop for JoinToken {
    fn drop(&mut self) {
        self.server.valid.lock().remove(&self.secret);
    }
}

/// Trades `token` for the key of the service at `address`.
pub async fn fetch_key(address: &str, token: &str) -> io::Result<ClusterKey> {
    let parts = token.split_once('.').and_then(|(secret, rest)| Some((Uuid::try_parse(secret).ok()?, rest)));
    let (secret, certificate) = parts.ok_or_else(|| io::Error::other("it is not a token that a service has made"))?;
    let mut connection = tls::connect(address, certificate).await?;
    connection.write_u128(secret.as_u128()).await?;
    connection.flush().await?;
    let mut key = String::new();
    timeout(HANDSHAKE, connection.take(KEY_BYTES as u64).read_to_string(&mut key)).await??;
    if key.is_empty() {
        return Err(io::Error::other("the token has been used, or no job wants this VM any more"));
    }
    ClusterKey::parse(&key)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Network;

    #[tokio::test]
    async fn a_token_gives_the_key_once_and_only_while_it_is_held() {
        let key = ClusterKey::generate().unwrap();
        let listener = key.listen("127.0.0.1:0").await.unwrap();
        let address = listener.address.to_string();
        let server = KeyServer::start(key.clone(), listener.certificate, listener.functions);
        let (held, dropped) = (server.issue(), server.issue().reveal());
        assert_eq!(fetch_key(&address, &held.reveal()).await.unwrap().reveal(), key.reveal());
        for token in [held.reveal(), dropped, "nonsense".into()] {
            assert!(fetch_key(&address, &token).await.is_err());
        }
    }
}
