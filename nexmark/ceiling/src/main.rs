//! `sponge-ceiling JOB`: how fast an SDK harness runs a job's fused stages when its runner does nothing else.
//!
//! `JOB` holds a `PrepareJobRequest` whose artifacts are local files. The job runs once on the engine, which puts the
//! input of every stage on a [`tape`]. A new harness is then fed that tape, and its output is thrown away. The
//! program prints, as JSON, when that ended and the user metrics of it.

mod answers;
mod replay;
mod tape;
mod totals;

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use prost::Message;
use sponge_coordinator::Job;
use sponge_operators::Settings;
use sponge_proto::job_api::PrepareJobRequest;
use sponge_sdk_host::{Host, HostConfig};
use sponge_state::{Memory, Space};

use crate::tape::{Recorder, Tape};

const START_TIMEOUT: Duration = Duration::from_secs(300);
const MEMORY_BYTES: usize = 8 << 30;

#[tokio::main]
async fn main() -> Result<()> {
    let path = std::env::args().nth(1).context("usage: sponge-ceiling JOB")?;
    let job = PrepareJobRequest::decode(&*std::fs::read(&path).with_context(|| format!("cannot read {path}"))?)?;
    let plan = sponge_dag::plan(&job.pipeline.unwrap_or_default(), false)?;
    let (directory, slots) = (tempfile::tempdir()?, std::thread::available_parallelism()?.get());
    let space = Space::new(Memory::new(MEMORY_BYTES), directory.path())?;
    let config = || HostConfig {
        job_id: "ceiling".into(),
        options: job.pipeline_options.clone().unwrap_or_default(),
        slots,
        start_timeout: START_TIMEOUT,
        directory: directory.path().into(),
        space: space.clone(),
        log: Arc::new(drop),
    };

    let (host, tape) = (Host::start(&plan, config()).await?, Arc::new(Tape::new(&plan)));
    let record = |executors: Vec<_>| executors.into_iter().map(|inner| Recorder::around(inner, &tape)).collect();
    let executors = host.executors().into_iter().map(record).collect();

    let (environments, functions) = (plan.environments.clone(), plan.functions.clone());
    let local = Job::local(plan, Settings::for_slots(slots), executors, space.clone());
    sponge_coordinator::run(Job { warn: Arc::new(|text| eprintln!("{text}")), ..local }).await?;
    host.stop().await;

    let host = Host::start(&sponge_plan::Plan { environments, functions, ..Default::default() }, config()).await?;
    host.ready().await?;
    let totals = replay::run(tape.chains(slots), &host.executors(), slots).await?;
    let ended_at = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as u64;
    host.stop().await;
    println!("{}", serde_json::json!({ "ended_at": ended_at, "sums": totals.sums, "least": totals.least }));
    Ok(())
}
