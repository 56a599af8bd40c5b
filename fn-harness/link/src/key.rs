//! The secret that the VMs of a cluster share. Each makes the same certificate from it, and accepts no other.

use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer, ServerName};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore, ServerConfig};

use crate::network::{Connection, Dialled, Listener, Network};
use crate::tls::{self, CLUSTER_NAME, HANDSHAKE, crypto};

/// What stands before the seed of an Ed25519 key in PKCS #8 (RFC 8410).
const PKCS8: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Secures connections in both directions.
#[derive(Clone)]
pub struct ClusterKey {
    server: Arc<ServerConfig>,
    connector: TlsConnector,
    secret: [u8; 32],
    public: Vec<u8>,
}

impl ClusterKey {
    /// A new one.
    pub fn generate() -> io::Result<Self> {
        let mut secret = [0; 32];
        crypto().secure_random.fill(&mut secret).map_err(|_| io::Error::other("the system gives no random bytes"))?;
        Self::derive(&secret).map_err(io::Error::other)
    }

    /// Reads what [`Self::reveal`] gives.
    pub fn parse(text: &str) -> io::Result<Self> {
        let digits: Option<Vec<_>> = text.trim().chars().map(|digit| digit.to_digit(16)).collect();
        let digits = digits
            .filter(|digits| digits.len() == 64)
            .ok_or_else(|| io::Error::other("a key is 64 hexadecimal digits"))?;
        Self::derive(&std::array::from_fn(|at| (16 * digits[2 * at] + digits[2 * at + 1]) as u8))
            .map_err(io::Error::other)
    }

    /// The secret, as text.
    pub fn reveal(&self) -> String {
        hex(&self.secret)
    }

    /// Tells it from other keys, and is no secret.
    pub fn fingerprint(&self) -> String {
        hex(&self.public[..8])
    }

    fn derive(secret: &[u8; 32]) -> Result<Self, Failure> {
        let key = PrivatePkcs8KeyDer::from([&PKCS8[..], secret].concat());
        let signer = rcgen::KeyPair::from_pkcs8_der_and_sign_algo(&key, &rcgen::PKCS_ED25519)?;
        let chain = vec![rcgen::CertificateParams::new([CLUSTER_NAME.to_owned()])?.self_signed(&signer)?.der().clone()];
        let mut roots = RootCertStore::empty();
        roots.add(chain[0].clone())?;
        let (roots, key) = (Arc::new(roots), PrivateKeyDer::from(key));

        let mut server = ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(WebPkiClientVerifier::builder_with_provider(roots.clone(), crypto()).build()?)
            .with_single_cert(chain.clone(), key.clone_key())?;
        server.send_tls13_tickets = 0;
        let client = ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)?;
        let (server, connector) = (Arc::new(server), Arc::new(client).into());
        Ok(Self { server, connector, secret: *secret, public: signer.public_key_raw().into() })
    }

    async fn connect(self, address: String) -> io::Result<Dialled> {
        let stream = timeout(HANDSHAKE, TcpStream::connect(address)).await??;
        stream.set_nodelay(true)?;
        let near = stream.local_addr()?.ip();
        let name = ServerName::try_from(CLUSTER_NAME).map_err(io::Error::other)?;
        let explain = |error: io::Error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => {
                io::Error::new(io::ErrorKind::PermissionDenied, "it has another cluster key")
            }
            _ => error,
        };
        let secured = timeout(HANDSHAKE, self.connector.connect(name, stream)).await?.map_err(explain)?;
        Ok(Dialled { connection: Connection::new(secured), near })
    }
}

impl Network for ClusterKey {
    fn dial(&self, address: &str) -> BoxFuture<'static, io::Result<Dialled>> {
        self.clone().connect(address.into()).boxed()
    }

    fn listen(&self, address: &str) -> BoxFuture<'static, io::Result<Listener>> {
        let (address, server) = (address.to_owned(), self.server.clone());
        async move { tls::listen(&address, Some(server)).await }.boxed()
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_same_secret_reaches_the_cluster_and_a_function_only_the_gateway() {
        let [ours, other] = [(); 2].map(|()| ClusterKey::generate().unwrap());
        let mut listener = ours.listen("127.0.0.1:0").await.unwrap();
        let address = listener.address.to_string();
        assert_eq!(other.dial(&address).await.err().unwrap().kind(), io::ErrorKind::PermissionDenied);
        let _function = tls::connect(&address, &listener.certificate).await.unwrap();
        assert!(listener.functions.recv().await.is_some() && listener.cluster.is_empty());
        let _worker = ClusterKey::parse(&ours.reveal()).unwrap().dial(&address).await.unwrap();
        assert!(listener.cluster.recv().await.is_some() && listener.functions.is_empty());
    }
}
