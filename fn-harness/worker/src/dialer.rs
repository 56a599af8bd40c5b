//! How the exchange reaches other workers.

use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sponge_exchange::Dialer;
use sponge_link::Network;
use tonic::transport::Channel;

/// Dials over the cluster's network.
pub struct NetworkDialer {
    /// That network.
    pub network: Arc<dyn Network>,
    /// The address of the service. `None` in the service itself.
    pub service: Option<String>,
}

impl Dialer for NetworkDialer {
    fn dial(&self, address: &str) -> BoxFuture<'static, io::Result<Channel>> {
        let address = self.service.as_deref().filter(|_| address.is_empty()).unwrap_or(address);
        let dialling = self.network.dial(address);
        async { dialling.await?.connection.into_channel().await }.boxed()
    }

    fn has_relay(&self) -> bool {
        self.service.is_some()
    }
}
