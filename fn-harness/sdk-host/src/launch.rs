//! Starts a worker in its environment, watches it, and cleans up after it.

use std::io::ErrorKind;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use prost::Message;
use sponge_proto::fn_api::beam_fn_external_worker_pool_client::BeamFnExternalWorkerPoolClient as PoolClient;
use sponge_proto::fn_api::{StartWorkerRequest, StopWorkerRequest};
use sponge_proto::pipeline::{self as pb, DockerPayload, ExternalPayload, ProcessPayload};
use sponge_proto::urns::env;
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::time::timeout;
use tonic::transport::Channel;

use crate::process::Process;
use crate::shared::Shared;
use crate::worker::Worker;

/// How long a worker has to tear down its DoFns.
const GRACE: Duration = Duration::from_secs(5);

/// How long a loopback worker that is no longer needed has to connect.
const LAST_CALL: Duration = Duration::from_secs(1);

/// The pause before a worker pool that has closed a connection is dialled again.
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(200);

/// How often a process is started that is killed from outside before it has connected.
const STARTS: usize = 5;

/// The choices of an any-of environment, quickest first.
const PREFERENCE: [&str; 4] = [env::EXTERNAL, env::PROCESS, env::DEFAULT, env::DOCKER];

const WITHOUT_DOCKER: &str = "Run without Docker: use --runner=beam_sponge.SpongeRunner (Java: --runner=SpongeRunner), \
    or add --environment_type=LOOPBACK (Java: --defaultEnvironmentType=LOOPBACK).";

enum Launched {
    /// With the address of the pool.
    Pooled(PoolClient<Channel>, String),
    Process(Process),
    Container(Process),
}

/// Whether workers are processes, rather than the threads of a loopback pool. A pool says so by asking to start eagerly.
pub(crate) fn is_process(choice: &pb::Environment) -> bool {
    let is_eager = |pool: ExternalPayload| pool.params.get("start").is_some_and(|start| start == "eager");
    choice.urn != env::EXTERNAL || ExternalPayload::decode(&*choice.payload).is_ok_and(is_eager)
}

/// The address of the pool, if that is a part of the program that has submitted the job, and so will not come back.
pub(crate) fn launcher_pool(choice: &pb::Environment) -> Option<String> {
    let pool = ExternalPayload::decode(&*choice.payload).ok().filter(|_| choice.urn == env::EXTERNAL)?;
    pool.endpoint.filter(|_| pool.params.contains_key("in_launcher")).map(|endpoint| endpoint.url)
}

/// Runs until the worker has gone and nothing of it is left.
pub(crate) async fn supervise(shared: Arc<Shared>, worker: Arc<Worker>) {
    let environment = &shared.environments[worker.environment];
    let mut choices: Vec<_> = environment.choices.iter().enumerate().collect();
    choices.sort_by_key(|(_, choice)| PREFERENCE.iter().position(|urn| *urn == choice.urn));
    let mut failures = Vec::new();
    for (index, choice) in choices {
        worker.choice.store(index, Ordering::Relaxed);
        match run(&shared, &worker, choice).await {
            Ok(()) => break,
            Err(failure) => failures.push(failure),
        }
    }
    worker.give_up(format!("No SDK worker started for environment {:?}. {}", environment.id, failures.join(" ")));
    shared.workers.lock().remove(&worker.id);
}

/// Fails only if the worker never connects.
async fn run(shared: &Shared, worker: &Worker, choice: &pb::Environment) -> Result<(), String> {
    let mut launched = None;
    let connect = async {
        let mut starts = 0;
        loop {
            let launched = launched.insert(launch(shared, worker, choice).await?);
            let Some(exit) = worker.connected.run_until_cancelled(launched.exited()).await else { return Ok(()) };
            starts += 1;
            if starts == STARTS || !matches!(launched, Launched::Process(process) if process.was_killed) {
                return Err(format!("{exit} before it connected; its output says why."));
            }
        }
    };
    let given_up = async {
        worker.gone.cancelled().await;
        // A thread cannot be killed. It ends quietly if it may connect first, and noisily if it finds nobody.
        if !is_process(choice) {
            tokio::time::sleep(LAST_CALL).await;
        }
    };
    let connected = tokio::select! {
        connected = timeout(shared.config.start_timeout, connect) => Some(connected),
        () = given_up => None,
    };
    let connected = match connected {
        Some(Ok(connected)) => connected,
        Some(Err(_)) => Err(format!(
            "It did not connect within {:?} (sdk_start_timeout). Check that its command or worker pool starts a Beam \
             SDK harness, that this can reach {}, and what it printed.",
            shared.config.start_timeout, shared.endpoint.url
        )),
        None => Ok(()),
    };
    let Some(mut launched) = launched else { return connected };
    if connected.is_ok()
        && let Some(exit) = worker.gone.run_until_cancelled(launched.watch(shared, worker, choice)).await
    {
        worker.give_up(format!("{exit}."));
    }
    launched.stop(worker).await;
    connected
}

async fn launch(shared: &Shared, worker: &Worker, choice: &pb::Environment) -> Result<Launched, String> {
    let flags = [format!("--id={}", worker.id), format!("--provision_endpoint={}", shared.endpoint.url)];
    let spawn = |command: &mut Command| {
        let program = command.as_std().get_program().to_owned();
        Process::spawn(command, &shared.secrets).map_err(|error| format!("{program:?} cannot be run: {error}."))
    };
    // The planner has checked that the payloads decode.
    match choice.urn.as_str() {
        env::EXTERNAL => {
            start_in_pool(shared, worker, ExternalPayload::decode(&*choice.payload).unwrap_or_default()).await
        }
        env::PROCESS => {
            let process = ProcessPayload::decode(&*choice.payload).unwrap_or_default();
            let mut command = Command::new(process.command);
            command.envs(process.env).env(crate::boot::DIRECTORY_VARIABLE, directory(shared, worker));
            spawn(command.args(flags)).map(Launched::Process)
        }
        env::DOCKER => {
            let image = DockerPayload::decode(&*choice.payload).unwrap_or_default().container_image;
            if !docker(&["version"]).await {
                return Err(format!(
                    "It needs Docker to run {image:?}, and no Docker engine answers. {WITHOUT_DOCKER}"
                ));
            }
            if image.starts_with('-') {
                return Err(format!("{image:?} is not the name of an image."));
            }
            let run = ["run", "--rm", "--network=host", &format!("--name={}", container(worker)), &image];
            spawn(Command::new("docker").args(run).args(flags)).map(Launched::Container)
        }
        _ => {
            let program =
                std::env::current_exe().map_err(|error| format!("Sponge cannot find its own program: {error}."))?;
            let mut command = Command::new(program);
            command.arg("boot").env(crate::boot::DIRECTORY_VARIABLE, directory(shared, worker));
            spawn(command.args(flags)).map(Launched::Process)
        }
    }
}

fn directory(shared: &Shared, worker: &Worker) -> std::path::PathBuf {
    crate::boot::shared_directory(&shared.config.directory, worker.environment, worker.choice.load(Ordering::Relaxed))
}

fn container(worker: &Worker) -> String {
    format!("sponge-{}", worker.id)
}

async fn docker(arguments: &[&str]) -> bool {
    let mut command = Command::new("docker");
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
    command.status().await.is_ok_and(|status| status.success())
}

async fn start_in_pool(shared: &Shared, worker: &Worker, pool: ExternalPayload) -> Result<Launched, String> {
    let url = pool.endpoint.unwrap_or_default().url;
    let mut client = PoolClient::connect(format!("http://{url}")).await.map_err(|_| {
        format!("Its worker pool at {url:?} cannot be reached. A loopback pool lasts only while the submitting program runs.")
    })?;
    let endpoint = Some(shared.endpoint.clone());
    let request = StartWorkerRequest {
        worker_id: worker.id.clone(),
        control_endpoint: endpoint.clone(),
        logging_endpoint: endpoint.clone(),
        artifact_endpoint: endpoint.clone(),
        provision_endpoint: endpoint,
        params: pool.params,
    };
    let error =
        client.start_worker(request).await.map_or_else(|status| status.to_string(), |reply| reply.into_inner().error);
    if error.is_empty() {
        Ok(Launched::Pooled(client, url))
    } else {
        Err(format!("Its worker pool at {url:?} refused: {error}"))
    }
}

/// Returns once nothing listens at `url` any more.
pub(crate) async fn pool_has_gone(url: &str) {
    loop {
        match TcpStream::connect(url).await {
            // The pool closes an idle connection in time, and the system does when the pool's process ends.
            Ok(mut connection) => drop(tokio::io::copy(&mut connection, &mut tokio::io::sink()).await),
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => return,
            Err(_) => {}
        }
        tokio::time::sleep(LOOK_AGAIN_AFTER).await;
    }
}

impl Launched {
    async fn exited(&mut self) -> String {
        match self {
            Self::Pooled(_, url) => {
                pool_has_gone(url).await;
                format!("Its worker pool at {url:?} has gone")
            }
            Self::Process(process) | Self::Container(process) => process.exited().await,
        }
    }

    /// Waits for its end, and lowers its priority if the job is told to meanwhile.
    async fn watch(&mut self, shared: &Shared, worker: &Worker, choice: &pb::Environment) -> String {
        if let Some(exit) = shared.giving_way.run_until_cancelled(self.exited()).await {
            return exit;
        }
        self.give_way(worker, choice).await;
        self.exited().await
    }

    /// Sponge's own pool takes a second request for a worker as one to lower its priority.
    async fn give_way(&mut self, worker: &Worker, choice: &pb::Environment) {
        match self {
            Self::Pooled(pool, _) if is_process(choice) => {
                let (worker_id, params) = (worker.id.clone(), [("priority".into(), "low".into())].into());
                drop(pool.start_worker(StartWorkerRequest { worker_id, params, ..Default::default() }).await);
            }
            Self::Process(process) => process.give_way(),
            _ => {}
        }
    }

    async fn stop(self, worker: &Worker) {
        let grace = if worker.connected.is_cancelled() { GRACE } else { Duration::ZERO };
        match self {
            Self::Pooled(mut pool, _) => {
                drop(timeout(GRACE, pool.stop_worker(StopWorkerRequest { worker_id: worker.id.clone() })).await)
            }
            Self::Process(process) => process.stop(grace).await,
            Self::Container(client) => {
                client.stop(grace).await;
                let _ = timeout(GRACE, docker(&["rm", "--force", &container(worker)])).await;
            }
        }
    }
}
