//! `beam-sponge serve`.

use std::io::Write;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use sponge_proto::admin::admin_server::AdminServer;
use sponge_proto::job_api::artifact_staging_service_server::ArtifactStagingServiceServer;
use sponge_proto::job_api::job_service_server::JobServiceServer;
use sponge_store::Store;
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;

use crate::cloud::CloudArgs;
use crate::data_dir::WorkingFolder;
use crate::registry::Registry;
use crate::rpc::Api;
use crate::stop::stop_request;

/// How long clients have to read the last state of their jobs.
const LAST_WORDS: Duration = Duration::from_millis(500);

#[derive(Debug, clap::Args)]
pub struct ServeArgs {
    /// Where to listen. Whoever can connect can run any code as this user
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8099")]
    listen: String,
    /// Where jobs keep their files. With it they outlive the service [default: the system's temporary folder]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where jobs and their checkpoints are kept: a folder, or s3://BUCKET/PREFIX [default: `store` in --data-dir]
    #[arg(long, value_name = "LOCATION")]
    store: Option<String>,
    /// The number of cores that a job uses [default: all]
    #[arg(long, value_name = "N")]
    slots: Option<NonZeroU16>,
    /// Stop when standard input closes, as it does when the parent process ends
    #[arg(long)]
    exit_with_stdin: bool,
    #[command(flatten)]
    cloud: CloudArgs,
}

pub async fn serve(args: ServeArgs) -> Result<()> {
    let has_data_dir = args.data_dir.is_some();
    let parent = std::path::absolute(args.data_dir.unwrap_or_else(std::env::temp_dir))?;
    let directory = WorkingFolder::create(&parent, has_data_dir)
        .with_context(|| format!("cannot create a folder in {}", parent.display()))?;
    let store = args.store.or_else(|| has_data_dir.then(|| parent.join("store").display().to_string()));
    let store = store.as_deref().map(Store::open).transpose()?;
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    let slots = args.slots.map_or_else(cores, |slots| slots.get().into());

    let told_to_stop = stop_request(args.exit_with_stdin)?;
    let connected = args.cloud.connect().await?;
    let cloud = connected.as_ref().map(|connected| connected.cloud.clone());
    let registry = Arc::new(Registry::new(directory.folder.path().into(), slots, cloud, store));
    let listener =
        TcpListener::bind(&args.listen).await.with_context(|| format!("cannot listen on {}", args.listen))?;
    // Only after binding, so that a second service that was started by mistake takes no job from the first.
    registry.recover().await?;
    writeln!(std::io::stdout(), "Listening on {}", listener.local_addr()?)?;

    let closed = registry.closing.clone().cancelled_owned();
    let server = sponge_sdk_host::grpc_server()
        .add_service(JobServiceServer::new(Api(registry.clone())).max_decoding_message_size(usize::MAX))
        .add_service(ArtifactStagingServiceServer::new(Api(registry.clone())).max_decoding_message_size(usize::MAX))
        .add_service(AdminServer::new(Api(registry.clone())))
        .serve_with_incoming_shutdown(TcpIncoming::from(listener).with_nodelay(Some(true)), closed);
    let server = tokio::spawn(server);
    told_to_stop.await;
    registry.close().await;
    if let Some(connected) = connected {
        connected.close().await;
    }
    let _ = tokio::time::timeout(LAST_WORDS, server).await;
    Ok(())
}
