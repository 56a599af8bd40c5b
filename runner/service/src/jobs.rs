//! `beam-sponge jobs`.

use anyhow::{Context, Result, anyhow};
use sponge_proto::admin::SavepointRequest;
use sponge_proto::admin::admin_client::AdminClient;

#[derive(Debug, clap::Args)]
pub struct JobsArgs {
    /// The service
    #[arg(long, global = true, value_name = "HOST:PORT", default_value = "127.0.0.1:8099")]
    endpoint: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Copy the state of a running job, and print what to give another job as its savepoint_path
    Savepoint {
        /// The job's id
        job: String,
    },
}

pub async fn jobs(JobsArgs { endpoint, command }: JobsArgs) -> Result<()> {
    let connected = AdminClient::connect(format!("http://{endpoint}")).await;
    let mut service = connected.with_context(|| format!("no service answers at {endpoint}"))?;
    let Command::Savepoint { job } = command;
    let answer = service.savepoint(SavepointRequest { job_id: job }).await;
    println!("{}", answer.map_err(|status| anyhow!("{}", status.message()))?.get_ref().path);
    Ok(())
}
