//! TLS with a certificate that a worker makes for itself, and that a function learns from its invocation.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::{PrivatePkcs8KeyDer, ServerName};
use tokio_rustls::rustls::server::Acceptor;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{LazyConfigAcceptor, TlsConnector};

use crate::network::{Connection, Listener};

/// Certificates are pinned, so their names need not be those of hosts. The name that is asked for tells who is calling.
pub(crate) const CLUSTER_NAME: &str = "sponge.invalid";
const FUNCTION_NAME: &str = "function.sponge.invalid";

/// How long each step of connecting may take.
pub(crate) const HANDSHAKE: Duration = Duration::from_secs(10);

/// The pause after a failure to accept, which mostly means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but the other provider adds minutes to a build")]
pub(crate) fn crypto() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// Returns a configuration with a new key, and its certificate as an invitation holds it.
fn new_identity() -> io::Result<(Arc<ServerConfig>, String)> {
    let made = rcgen::generate_simple_self_signed([FUNCTION_NAME.to_owned()]).map_err(io::Error::other)?;
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let mut config = ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key.into()))
        .map_err(io::Error::other)?;
    config.send_tls13_tickets = 0;
    Ok((Arc::new(config), BASE64_STANDARD.encode(made.cert.der())))
}

/// Listens for functions and, with the `cluster`'s configuration, for its machines.
pub(crate) async fn listen(address: &str, cluster: Option<Arc<ServerConfig>>) -> io::Result<Listener> {
    let (socket, (identity, certificate)) = (TcpListener::bind(address).await?, new_identity()?);
    let ((to_cluster, from_cluster), (to_gateway, functions)) = (mpsc::channel(16), mpsc::channel(16));
    let listener = Listener { address: socket.local_addr()?, cluster: from_cluster, functions, certificate };
    let unwanted = [to_cluster.clone(), to_gateway.clone()];
    let admit = move |stream: TcpStream| {
        let for_functions = (identity.clone(), to_gateway.clone());
        let for_cluster = cluster.clone().map(|config| (config, to_cluster.clone()));
        async move {
            stream.set_nodelay(true).ok()?;
            let hello = LazyConfigAcceptor::new(Acceptor::default(), stream).await.ok()?;
            let is_function = hello.client_hello().server_name() == Some(FUNCTION_NAME);
            let (config, server) = if is_function { for_functions } else { for_cluster? };
            server.send(Connection::new(hello.into_stream(config).await.ok()?)).await.ok()
        }
    };
    tokio::spawn(async move {
        loop {
            tokio::select! {
                accepted = socket.accept() => match accepted {
                    Ok((stream, _)) => drop(tokio::spawn(timeout(HANDSHAKE, admit(stream)))),
                    Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
                },
                _ = futures_util::future::join_all(unwanted.iter().map(mpsc::Sender::closed)) => return,
            }
        }
    });
    Ok(listener)
}

/// Connects as a function, to the holder of `certificate` alone.
pub(crate) async fn connect(address: &str, certificate: &str) -> io::Result<Connection> {
    let mut roots = RootCertStore::empty();
    let certificate = BASE64_STANDARD.decode(certificate).map_err(io::Error::other)?;
    roots.add(certificate.into()).map_err(io::Error::other)?;
    let config = ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let name = ServerName::try_from(FUNCTION_NAME).map_err(io::Error::other)?;
    let stream = timeout(HANDSHAKE, TcpStream::connect(address)).await??;
    stream.set_nodelay(true)?;
    Ok(Connection::new(timeout(HANDSHAKE, TlsConnector::from(Arc::new(config)).connect(name, stream)).await??))
}
