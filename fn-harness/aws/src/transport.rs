//! HTTP clients for the SDK.

use std::time::Duration;

use aws_smithy_http_client::pool::{Client, ConnectionPool};
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::{self, rustls_provider::CryptoMode};
use aws_types::sdk_config::SharedHttpClient;

/// A NAT gateway drops a connection that has been silent for 350 seconds.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// How requests travel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    /// TLS with the system's roots, through the environment's proxy if it has one.
    Aws,
    /// Plain HTTP, with no proxy.
    Plain,
}

impl Transport {
    /// A client that shares no connection with another.
    pub fn client(self) -> Result<SharedHttpClient, String> {
        let pool = ConnectionPool::builder().tcp_keepalive(KEEPALIVE);
        let pool = match self {
            Self::Aws => pool
                .proxy_config(ProxyConfig::from_env())
                .tls_provider(tls::Provider::Rustls(CryptoMode::Ring))
                .build_https(),
            Self::Plain => pool.build_http(),
        };
        let failure = |error: &dyn std::error::Error| format!("No HTTP client for AWS can be made: {error}.");
        let pool = pool.map_err(|error| failure(&error))?;
        Client::new(&pool).map(SharedHttpClient::new).map_err(|error| failure(&error))
    }
}
