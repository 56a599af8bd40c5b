//! `beam-sponge worker`.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use sponge_link::{ClusterKey, fetch_key};
use sponge_worker::program::{Config, launch_harnesses, work};
use tokio_util::sync::CancellationToken;

use crate::build_name::BUILD;
use crate::cluster::read_key;
use crate::data_dir::WorkingFolder;
use crate::ec2::spot_notice;
use crate::logging::LogArgs;
use crate::machine::MachineArgs;
use crate::stop::stop_request;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct WorkerArgs {
    /// Where the service takes workers: its --worker-listen
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    coordinator: String,
    /// A copy of the service's --cluster-key
    #[arg(long, value_name = "FILE", required_unless_present = "join_token")]
    cluster_key: Option<PathBuf>,
    /// What a VM that the service has started trades for that key, once
    #[arg(long, value_name = "TOKEN", conflicts_with = "cluster_key")]
    join_token: Option<String>,
    /// Where the service, other workers and functions dial in [default: a free port on the interface that reaches the service]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// What they are told to dial [default: where they dial in]
    #[arg(long, value_name = "HOST:PORT", requires = "listen", value_parser = host_and_port)]
    address: Option<String>,
    /// Where jobs keep their files, and data that does not fit in memory [default: the system's temporary folder]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    pub resources: MachineArgs,
    /// Fail after this long without a service [default: wait for ever]
    #[arg(long, value_name = "SECONDS")]
    give_up_after: Option<u32>,
    /// Leave when EC2's instance metadata, or the stand-in for it at URL, gives notice
    #[arg(long, value_name = "URL", require_equals = true)]
    spot_notices: Option<Option<String>>,
    /// The name under which the service has started this VM
    #[arg(long, value_name = "NAME")]
    machine: Option<String>,
    /// Leave when standard input closes, as it does when the parent process ends
    #[arg(long)]
    exit_with_stdin: bool,
    #[command(flatten)]
    guests: crate::access::GuestArgs,
    #[command(flatten)]
    log: LogArgs,
}

fn host_and_port(text: &str) -> Result<String, &'static str> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() => Ok(text.into()),
        _ => Err("it must be HOST:PORT"),
    }
}

async fn trade(coordinator: &str, token: &str) -> Result<ClusterKey> {
    // The code of its job runs as the same user, and could otherwise read the key from this process.
    #[cfg(target_os = "linux")]
    // SAFETY: this call takes no pointer.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0)
    };
    fetch_key(coordinator, token).await.with_context(|| format!("cannot get the cluster key from {coordinator}"))
}

pub async fn worker(args: WorkerArgs) -> Result<()> {
    args.guests.admit();
    args.log.start();
    let key = match &args.cluster_key {
        Some(path) => read_key(path)?,
        None => trade(&args.coordinator, &args.join_token.unwrap_or_default()).await?,
    };
    let (directory, leaving) = (WorkingFolder::within(args.data_dir.as_deref())?, CancellationToken::new());
    let config = Config {
        build: BUILD.into(),
        coordinator: args.coordinator,
        listen: args.listen,
        address: args.address,
        network: Arc::new(key),
        launcher: launch_harnesses,
        slots: args.resources.slots(),
        shared_slots: args.resources.shared_slots(),
        memory: args.resources.memory(),
        directory: directory.folder.path().into(),
        machine: args.machine,
        open_store: Box::new(sponge_store::Store::open_as_worker),
        give_up_after: args.give_up_after.map(|seconds| Duration::from_secs(seconds.into())),
        say: Box::new(|news| drop(writeln!(std::io::stdout(), "{news}"))),
    };
    let told_to_stop = stop_request(args.exit_with_stdin)?;
    let leave = async {
        tokio::select! {
            () = told_to_stop => {}
            notice = spot_notice(args.spot_notices.as_ref().and_then(Option::as_deref)), if args.spot_notices.is_some() => notice?,
        }
        leaving.cancel();
        std::future::pending().await
    };
    tokio::select! {
        ended = work(config, leaving.clone()) => ended,
        failed = leave => failed,
    }
}
