//! The program that lends a machine to a service.
//!
//! It registers with the service, and stays in the cluster for as long as that call lasts. For each job, the service
//! dials it back and sends the plan. Other workers and functions dial the same port.

mod config;
mod server;
mod session;
mod staged_files;
mod state_files;

use std::io;
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use sponge_exchange::ExchangeService;
use sponge_link::{Connection, Dialled, Gateway, SILENCE, next_within, serve, with_heartbeats};
use sponge_proto::control::cluster_client::ClusterClient;
use sponge_proto::control::{Empty, Hello, Registration, admission, registration};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::service::Routes;

use self::server::WorkerService;
use self::session::Machine;

pub use self::config::{Config, Launcher, Sdks, StoreOpener, launch_harnesses};

const REDIAL_EVERY: Duration = Duration::from_millis(500);
/// How long its jobs have to move their work elsewhere. A Spot notice gives two minutes.
const LEAVING_PATIENCE: Duration = Duration::from_secs(110);

enum Parting {
    Dismissed,
    Lost(String),
}

/// Serves until it is dismissed, or is `leaving` and has handed its work over. Fails if it is refused, or gives up.
pub async fn work(config: Config, leaving: CancellationToken) -> Result<()> {
    let mut listening = None;
    let ended = stay_connected(Arc::new(config), &leaving, &mut listening).await;
    if let Some((machine, _serving)) = listening {
        machine.end_sessions().await;
    }
    ended
}

/// A wrong key or a malformed address. The system reports some routes and firewalls alike, but those may change.
fn is_lasting(error: &io::Error) -> bool {
    error.raw_os_error().is_none() && matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidInput)
}

type Listening = (Arc<Machine>, AbortOnDropHandle<()>);

async fn stay_connected(
    config: Arc<Config>,
    leaving: &CancellationToken,
    listening: &mut Option<Listening>,
) -> Result<()> {
    let Config { coordinator, network, say, give_up_after, .. } = &*config;
    let (mut alone_since, mut has_said) = (Instant::now(), false);
    while let Some(dialled) = leaving.run_until_cancelled(network.dial(coordinator)).await {
        let cause = match dialled {
            Ok(Dialled { connection, near }) => {
                let (machine, _) = match listening {
                    Some(listening) => listening,
                    None => listening.insert(listen(&config, near).await?),
                };
                let Parting::Lost(cause) = register(machine, connection, leaving).await? else {
                    break;
                };
                (alone_since, has_said) = (Instant::now(), false);
                cause
            }
            Err(error) if is_lasting(&error) => bail!("cannot join the service at {coordinator}: {error}"),
            Err(error) if error.kind() == ErrorKind::InvalidData => format!("{error}. Is that its --worker-listen?"),
            Err(error) => error.to_string(),
        };
        if give_up_after.is_some_and(|patience| alone_since.elapsed() >= patience) {
            bail!("the service at {coordinator} has been out of reach for {:.0?}: {cause}", alone_since.elapsed());
        } else if !std::mem::replace(&mut has_said, true) {
            say(format!("Waiting for the service at {coordinator}: {cause}"));
        }
        leaving.run_until_cancelled(sleep(REDIAL_EVERY)).await;
    }
    Ok(())
}

/// `near` is the address of the interface that reaches the service.
async fn listen(config: &Arc<Config>, near: IpAddr) -> Result<Listening> {
    let listen = config.listen.clone().unwrap_or_else(|| SocketAddr::new(near, 0).to_string());
    let listener = config.network.listen(&listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    let ip = if listener.address.ip().is_unspecified() { near } else { listener.address.ip() };
    let address = config.address.clone().unwrap_or_else(|| SocketAddr::new(ip, listener.address.port()).to_string());
    let machine = Machine::new(config.clone(), Gateway::new(address, listener.certificate, listener.functions));
    let routes =
        Routes::new(WorkerService::server(machine.clone())).add_service(ExchangeService::server(machine.clone()));
    Ok((machine, serve(routes, listener.cluster)))
}

/// Stays in the cluster for as long as it can.
async fn register(here: &Machine, connection: Connection, leaving: &CancellationToken) -> Result<Parting> {
    let (Config { coordinator, slots, machine, say, .. }, address) = (&*here.config, here.gateway.address());
    let (tell, told) = mpsc::channel(2);
    let tell = |kind| drop(tell.try_send(Registration { kind: Some(kind) }));
    tell(registration::Kind::Hello(Hello {
        version: here.config.build.clone(),
        address: address.into(),
        slots: *slots as u32,
        machine: machine.clone(),
        instance: here.instance.clone(),
    }));
    let call = async {
        let mut client = ClusterClient::new(connection.into_channel().await.ok()?);
        client.register(with_heartbeats(ReceiverStream::new(told))).await.ok()
    };
    let Ok(Some(response)) = timeout(SILENCE, call).await else {
        return Ok(Parting::Lost("it does not answer as this version of Sponge does".into()));
    };
    let mut admissions = response.into_inner();
    let follow = async {
        loop {
            match next_within(&mut admissions, SILENCE).await.map(|admission| admission.kind) {
                Ok(Some(admission::Kind::Welcome(_))) => say(format!("Joined {coordinator} as {address}")),
                Ok(Some(admission::Kind::Refusal(cause))) => {
                    bail!("the service at {coordinator} refuses this worker: {cause}")
                }
                Ok(_) => return Ok(Parting::Dismissed),
                Err(cause) => return Ok(Parting::Lost(cause)),
            }
        }
    };
    let leave = async {
        leaving.cancelled().await;
        tell(registration::Kind::Leaving(Empty {}));
        sleep(LEAVING_PATIENCE).await;
    };
    tokio::select! {
        parting = follow => parting,
        () = leave => bail!("its jobs have not moved their work within {LEAVING_PATIENCE:?}"),
    }
}
