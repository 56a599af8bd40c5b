//! Whether a job offloads, and to which functions.

use std::sync::Arc;
use std::time::Duration;

use sponge_engine::Functions;
use sponge_link::Workload;
use sponge_plan::{EnvironmentId, Plan};
use sponge_proto::job_api::job_message::MessageImportance as Importance;
use sponge_scaling::{Cloud, Function, Notice, Scaled, Unserved};
use tokio_util::task::AbortOnDropHandle;

use crate::execution::log;
use crate::job::Job;
use crate::options::JobOptions;

/// A submission waits this long for its functions to describe themselves. After that, the job asks as it runs.
const CHECK_WITHIN: Duration = Duration::from_secs(15);

/// What a job will offload to.
pub struct Offload {
    cloud: Arc<Cloud>,
    /// The environments with routers, each with its function if that has answered.
    functions: Vec<(EnvironmentId, Option<Function>)>,
}

impl Offload {
    /// Fails if the functions have all answered, and none can run an environment.
    pub async fn check(cloud: Arc<Cloud>, plan: &Plan) -> Result<Self, String> {
        let mut offload = Self::unchecked(cloud, plan);
        for (id, function) in &mut offload.functions {
            match tokio::time::timeout(CHECK_WITHIN, offload.cloud.function_for(&plan.environments[*id])).await {
                Ok(Err(Unserved::Mismatch(cause))) => return Err(cause),
                answer => *function = answer.ok().and_then(Result::ok),
            }
        }
        Ok(offload)
    }

    /// For a job that asks its functions as it runs.
    pub fn unchecked(cloud: Arc<Cloud>, plan: &Plan) -> Self {
        let routed = (0..plan.environments.len()).filter(|id| !plan.offloadable(*id).is_empty());
        Self { cloud, functions: routed.map(|id| (id, None)).collect() }
    }

    /// Scales the job until the handle is dropped. `None` if it has nothing to offload.
    pub fn start(
        self,
        job: &Arc<Job>,
        plan: &Plan,
        options: &JobOptions,
    ) -> Option<(Arc<Functions>, AbortOnDropHandle<()>)> {
        explain_obstacles(job, plan);
        let workloads = self.functions.into_iter().filter_map(|(id, function)| {
            let (name, logs) = (format!("{}-{id}", job.id), job.clone());
            let log = Arc::new(move |entry| log(&logs, entry));
            let workload = Workload::new(name, (plan, id), options.for_workers.clone(), options.start_timeout, log)?;
            Some((id, plan.environments[id].clone(), workload, function))
        });
        let workloads = Some(workloads.collect::<Vec<_>>()).filter(|workloads| !workloads.is_empty())?;
        let (functions, told) = (Arc::<Functions>::default(), job.clone());
        let scaled = Scaled {
            cloud: self.cloud,
            workloads,
            functions: functions.clone(),
            limits: options.limits,
            slots: options.settings.slots,
            latency_target: options.settings.latency_target.as_secs_f64(),
            metrics: job.metrics.clone(),
            tell: Box::new(move |notice| match notice {
                Notice::News(text) => told.journal.say(Importance::JobMessageBasic, text),
                Notice::Warning(text) => told.journal.say(Importance::JobMessageWarning, text),
            }),
        };
        Some((functions, AbortOnDropHandle::new(tokio::spawn(sponge_scaling::scale(scaled)))))
    }
}

/// Warns of each environment that runs a stream and cannot offload.
fn explain_obstacles(job: &Job, plan: &Plan) {
    for (id, environment) in plan.environments.iter().enumerate() {
        let mut streaming = plan.tasks.iter().filter(|task| !task.bounded).flat_map(|task| task.functions());
        if let Err(obstacle) = environment.for_functions()
            && streaming.any(|function| function.environment == id)
        {
            let text = format!("What runs in the environment {:?} never offloads: {obstacle}.", environment.id);
            job.journal.say(Importance::JobMessageWarning, text);
        }
    }
}
