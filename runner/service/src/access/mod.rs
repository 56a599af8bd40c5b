//! Who may reach a service: its flags for TLS, for a token and for other users, and the listeners that they make.

pub mod gate;
mod guests;
mod listener;

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use http::HeaderMap;
use sponge_users::{Guest, Users};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use uuid::Uuid;

pub use self::guests::GuestArgs;
pub use self::listener::{Listener, refusal};

const TOKEN_BYTES: std::ops::RangeInclusive<usize> = 16..=1024;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Security")]
pub struct AccessArgs {
    /// The certificate chain of --listen and --ui, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The token that clients and the web page must show. The file is made if it is not there
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Listen beyond loopback even without TLS and a token. Whoever can connect can run any code as this user
    #[arg(long)]
    insecure: bool,
    #[command(flatten)]
    guests: GuestArgs,
}

#[derive(Clone)]
pub struct Access {
    tls: Option<TlsAcceptor>,
    token: Option<Arc<str>>,
    is_anywhere_allowed: bool,
}

impl AccessArgs {
    pub fn open(self) -> Result<Access> {
        self.guests.admit();
        let tls = self.tls_cert.zip(self.tls_key).map(|(chain, key)| acceptor(&chain, &key)).transpose()?;
        let token = self.token_file.as_deref().map(own_token).transpose()?.map(Arc::from);
        Ok(Access { is_anywhere_allowed: self.insecure || (tls.is_some() && token.is_some()), tls, token })
    }
}

impl Access {
    /// Listens on `address`, if that is loopback or is allowed not to be.
    ///
    /// On loopback with no token, it admits by user.
    pub async fn listen(&self, address: &str) -> Result<Listener> {
        let advice = "To listen there, give --tls-cert, --tls-key and --token-file, or else --insecure";
        let socket = bind(address, Some(advice).filter(|_| !self.is_anywhere_allowed)).await?;
        let is_by_user = !self.has_token() && socket.local_addr()?.ip().is_loopback();
        let users = Users::of_process().and((!is_by_user).then_some(Guest::Everyone));
        Ok(Listener::new(socket, self.tls.clone(), users)?)
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub fn has_token(&self) -> bool {
        self.token.is_some()
    }

    /// Whether a request has the token, if there is one.
    pub fn admits(&self, headers: &HeaderMap) -> bool {
        let shown = headers.get(http::header::AUTHORIZATION).and_then(|it| it.as_bytes().strip_prefix(b"Bearer "));
        self.token.as_ref().is_none_or(|token| shown.is_some_and(|shown| shown.ct_eq(token.as_bytes()).into()))
    }
}

/// With a `refusal`, only on loopback.
pub async fn bind(address: &str, refusal: Option<&str>) -> Result<TcpListener> {
    let failure = || format!("cannot listen on {address}");
    let found: Vec<_> = tokio::net::lookup_host(address).await.with_context(failure)?.collect();
    if let Some(refusal) = refusal {
        ensure!(found.iter().all(|each| each.ip().is_loopback()), "{address} is beyond loopback. {refusal}");
    }
    TcpListener::bind(&found[..]).await.with_context(failure)
}

fn acceptor(chain: &Path, key: &Path) -> Result<TlsAcceptor> {
    let certificates = CertificateDer::pem_file_iter(chain).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = certificates.with_context(|| format!("cannot read certificates in {}", chain.display()))?;
    ensure!(!certificates.is_empty(), "{} holds no certificate in PEM", chain.display());
    let secret =
        PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot read a key in {}", key.display()))?;
    #[allow(deprecated, reason = "the links use ring too, which is quick to build")]
    let mut config = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(certificates, secret)
        .with_context(|| format!("{} does not go with {}", key.display(), chain.display()))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

pub fn read_token(path: &Path) -> Result<String> {
    let mut text = String::new();
    let read = File::open(path).and_then(|file| file.take(4096).read_to_string(&mut text));
    read.with_context(|| format!("cannot read the token in {}", path.display()))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    ensure!(
        TOKEN_BYTES.contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "the token in {} must be one word of {} to {} ASCII characters",
        path.display(),
        TOKEN_BYTES.start(),
        TOKEN_BYTES.end()
    );
    Ok(token.into())
}

fn own_token(path: &Path) -> Result<String> {
    create_secret(path, &format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple()))?;
    read_token(path)
}

/// Writes a file for this user alone, unless it is there.
pub fn create_secret(path: &Path, secret: &str) -> Result<()> {
    let write = |mut file: File| writeln!(file, "{secret}").and_then(|()| file.sync_all());
    match File::options().write(true).create_new(true).mode(0o600).open(path).and_then(write) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            Err(error).with_context(|| format!("cannot write {}", path.display()))
        }
        _ => Ok(()),
    }
}
