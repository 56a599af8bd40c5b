//! `beam-sponge serve`.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::middleware;
use sd_notify::NotifyState;
use sponge_proto::admin::admin_server::AdminServer;
use sponge_proto::expansion_api::expansion_service_server::ExpansionServiceServer;
use sponge_proto::job_api::artifact_staging_service_server::ArtifactStagingServiceServer;
use sponge_proto::job_api::job_service_server::JobServiceServer;
use sponge_store::Store;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::access::{Access, AccessArgs, Listener, gate};
use crate::cloud::CloudArgs;
use crate::cluster::ClusterArgs;
use crate::data_dir::WorkingFolder;
use crate::durable::StoreSetting;
use crate::expansion::Expansions;
use crate::limits::Limits;
use crate::logging::LogArgs;
use crate::machine::MachineArgs;
use crate::profiles::ProfileArgs;
use crate::registry::Registry;
use crate::resources::Resources;
use crate::rpc::Api;
use crate::stop::stop_request;
use crate::web;

const USUAL_UI: &str = "127.0.0.1:8074";
/// How long clients have to read the last state of their jobs.
const LAST_WORDS: Duration = Duration::from_millis(500);
const LAST_SWEEP: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
pub struct ServeArgs {
    /// A TOML file of settings, named as these flags are. A flag overrides it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the job, artifact and expansion APIs are. With port 0, the first line of output names the port
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8099")]
    listen: String,
    /// Where the web page and /metrics are, or `off` [default: 127.0.0.1:8074, or a free port if that is taken]
    #[arg(long, value_name = "HOST:PORT")]
    ui: Option<String>,
    /// A host name by which browsers ask for a page that has no token, besides `localhost`
    #[arg(long, value_name = "NAME")]
    ui_host: Vec<String>,
    /// Where jobs keep their files. With it batches outlive the service too [default: the system's temporary folder]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where jobs and their checkpoints are kept: a folder, or s3://BUCKET/PREFIX [default: `store` in --data-dir, or
    /// else, for streams, `beam-sponge/store` in the user's state folder]
    #[arg(long, value_name = "LOCATION")]
    pub store: Option<String>,
    #[command(flatten)]
    profiles: ProfileArgs,
    #[command(flatten)]
    pub resources: MachineArgs,
    /// Stop when standard input closes, as it does when the parent process ends
    #[arg(long)]
    exit_with_stdin: bool,
    #[command(flatten)]
    logs: LogArgs,
    #[command(flatten)]
    access: AccessArgs,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    pub cloud: CloudArgs,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

pub async fn serve(args: ServeArgs) -> Result<()> {
    args.logs.start();
    let access = args.access.open()?;
    let directory = WorkingFolder::within(args.data_dir.as_deref())?;
    let own_store = args.data_dir.as_ref().map(|parent| std::path::absolute(parent.join("store"))).transpose()?;
    let store = args.store.or_else(|| own_store.map(|folder| folder.display().to_string()));
    let store = store.as_deref().map(Store::open).transpose()?;

    let told_to_stop = stop_request(args.exit_with_stdin)?;
    let connected = args.cloud.connect().await?;
    let cluster = args.cluster.open(connected.as_ref().and_then(|it| it.stand_in_url.as_deref())).await?;
    let (listener, page) = (access.listen(&args.listen).await?, listen_for_page(&access, args.ui.as_deref()).await?);
    // A free port is another each time, and a service that ends with its parent is not started again by itself.
    let can_come_back = !args.listen.ends_with(":0") && !args.exit_with_stdin;
    let address = can_come_back.then(|| listener.address.to_string());
    let store = store.map_or(StoreSetting::User { address }, StoreSetting::Given);
    let registry = Arc::new(Registry::new(Resources {
        directory: directory.folder.path().into(),
        slots: args.resources.slots(),
        shared_slots: args.resources.shared_slots(),
        profiles: args.profiles.open(args.data_dir.as_deref()),
        memory: args.resources.memory(),
        cloud: connected.as_ref().map(|connected| connected.cloud.clone()),
        cluster: cluster.clone(),
        store,
        limits: args.limits,
    }));
    // Only after binding, so that a second service that was started by mistake takes no job from the first.
    registry.recover().await?;
    writeln!(std::io::stdout(), "Listening on {}", listener.address)?;
    if let Some(registry) = &cluster.registry {
        // A client that has started the service may have read its one line and closed the pipe.
        _ = writeln!(std::io::stdout(), "Taking workers on {}", registry.address);
    }
    let sweeper =
        cluster.vm_pool.clone().map(|vm_pool| tokio::spawn(async move { vm_pool.keep_sweeping(complain).await }));

    let (closed, (routes, health)) = (CancellationToken::new(), grpc_routes(&registry, &access).await?);
    tracing::info!(address = %listener.address, tls = access.has_tls(), token = access.has_token(), "service listens");
    let server = sponge_sdk_host::grpc_server().add_routes(routes);
    let server =
        tokio::spawn(server.serve_with_incoming_shutdown(listener.incoming(), closed.clone().cancelled_owned()));
    if let Some(page) = page {
        let scheme = if access.has_tls() { "https" } else { "http" };
        _ = writeln!(std::io::stdout(), "Web page on {scheme}://{}", page.address);
        let routes = Routes::from(web::routes(registry.clone(), access, args.ui_host));
        tokio::spawn(Server::builder().accept_http1(true).add_routes(routes).serve_with_incoming(page.incoming()));
    }
    tokio::spawn(registry.clone().tidy());
    _ = sd_notify::notify(false, &[NotifyState::Ready]);

    told_to_stop.await;
    tracing::info!("service stops");
    _ = sd_notify::notify(false, &[NotifyState::Stopping]);
    health.set_service_status("", ServingStatus::NotServing).await;
    health.set_not_serving::<JobServiceServer<Api>>().await;
    registry.close().await;
    closed.cancel();
    if let Some((vm_pool, sweeper)) = cluster.vm_pool.zip(sweeper) {
        sweeper.abort();
        if let Ok(Err(cause)) = tokio::time::timeout(LAST_SWEEP, vm_pool.sweep()).await {
            complain(&cause);
        }
    }
    if let Some(connected) = connected {
        connected.close().await;
    }
    let _ = tokio::time::timeout(LAST_WORDS, server).await;
    Ok(())
}

async fn listen_for_page(access: &Access, address: Option<&str>) -> Result<Option<Listener>> {
    Ok(Some(match address {
        Some("off") => return Ok(None),
        Some(address) => access.listen(address).await?,
        None => match access.listen(USUAL_UI).await {
            Ok(listener) => listener,
            Err(_) => access.listen("127.0.0.1:0").await?,
        },
    }))
}

async fn grpc_routes(registry: &Arc<Registry>, access: &Access) -> Result<(Routes, HealthReporter)> {
    let (api, most) = (|| Api(registry.clone()), registry.resources.limits.max_pipeline_size);
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<JobServiceServer<Api>>().await;
    let reflection = || {
        let served = [
            "job_management.v1.JobService",
            "job_management.v1.ArtifactStagingService",
            "expansion.v1.ExpansionService",
        ];
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(sponge_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .with_service_name("sponge.v1.Admin")
            .with_service_name("grpc.health.v1.Health");
        served.iter().fold(builder, |builder, name| builder.with_service_name(format!("org.apache.beam.model.{name}")))
    };
    let routes = Routes::new(JobServiceServer::new(api()).max_decoding_message_size(most))
        .add_service(ArtifactStagingServiceServer::new(api()).max_decoding_message_size(most))
        .add_service(ExpansionServiceServer::new(Expansions).max_decoding_message_size(most))
        .add_service(AdminServer::new(api()))
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    let guarded = routes.into_axum_router().layer(middleware::from_fn_with_state(access.clone(), gate::admit));
    Ok((guarded.into(), health))
}

fn complain(cause: &str) {
    tracing::error!(cause, "VMs that are no longer wanted may still be running");
}
