//! A stand-in for AWS Lambda and EC2 on loopback.
//!
//! It serves the Invoke API to callers and the Runtime API to real processes, which it freezes between invocations,
//! ends at the time limit, and harms on request. A VM is a worker process that starts after a boot time.

mod api;
mod control;
mod ec2;
mod faults;
mod guard;
mod invocation;
mod isolation;
mod ledger;
mod listener;
mod payload;
mod pool;
mod reaper;
mod relay;
mod runtime_api;
mod sandbox;
mod settings;
mod tree;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::serve::Listener;
use tokio_util::task::AbortOnDropHandle;

use crate::ec2::Ec2;
use crate::isolation::Isolation;
use crate::listener::GuardedListener;
use crate::pool::Pool;
pub use crate::settings::Settings;

/// The name of the one function that the stand-in has.
pub const FUNCTION: &str = "sponge";
const FUNCTION_ARN: &str = "arn:aws:lambda:us-east-1:000000000000:function:sponge";

/// A running stand-in. Dropping it kills every sandbox and removes their folders.
pub struct LocalCloud {
    address: SocketAddr,
    pool: Arc<Pool>,
    server: AbortOnDropHandle<()>,
}

impl LocalCloud {
    /// Starts serving at `listen`, a loopback `HOST:PORT`. Raises this process's soft limit on open files.
    pub async fn start(listen: &str, settings: Settings) -> anyhow::Result<Self> {
        settings.check()?;
        let (host, port) = split_address(listen).with_context(|| format!("{listen:?} is not HOST:PORT"))?;
        ensure!(
            is_loopback(host),
            "The local cloud has no authentication, so it listens only on loopback, not on {listen}"
        );
        let listener =
            GuardedListener::bind((host, port)).await.with_context(|| format!("Cannot listen on {listen}"))?;
        let address = listener.local_addr()?;

        let isolation = Isolation::probe(&settings).await?;
        let pool = Pool::start(settings, isolation)?;
        let ec2 = Arc::new(Ec2::new(pool.clone()));
        let routes = api::routes().merge(ec2::routes(ec2.clone())).merge(control::routes(ec2));
        let routes = routes.layer(axum::middleware::from_fn(guard::refuse_web_pages)).with_state(pool.clone());
        let closed = pool.closed.clone().cancelled_owned();
        let server = AbortOnDropHandle::new(tokio::spawn(async move {
            let _ = axum::serve(listener, routes).with_graceful_shutdown(closed).await;
        }));
        Ok(Self { address, pool, server })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Kills every sandbox, fails the open invocations and stops listening.
    pub async fn stop(mut self) {
        let pool = self.pool.clone();
        let _ = tokio::task::spawn_blocking(move || pool.close()).await;
        self.pool.tasks.wait().await;
        let _ = tokio::time::timeout(Duration::from_secs(1), &mut self.server).await;
    }
}

impl Drop for LocalCloud {
    fn drop(&mut self) {
        self.pool.close();
    }
}

/// The host, without an IPv6 address's brackets, and the port.
fn split_address(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    Some((host.trim_matches(['[', ']']), port.parse().ok()?))
}

/// Resolves no names: whoever owns one decides where it points.
fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
}
