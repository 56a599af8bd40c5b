//! Whether a job offloads, and to which functions and VMs.

use std::sync::Arc;
use std::time::Duration;

use sponge_coordinator::Functions;
use sponge_plan::{EnvironmentId, Plan};
use sponge_proto::job_api::job_message::MessageImportance as Importance;
use sponge_scaling::{Cloud, Function, Notice, Scaled, Unserved, VmPool};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::job::Job;
use crate::options::JobOptions;
use crate::resources::Resources;

/// A submission waits this long for its functions to describe themselves. After that, the job asks as it runs.
const CHECK_WITHIN: Duration = Duration::from_secs(15);

/// What a job that was planned with routers will scale with.
pub struct Offload {
    cloud: Option<Arc<Cloud>>,
    vm_pool: Option<Arc<VmPool>>,
    /// The environments with routers, each with its function if that has answered.
    functions: Vec<(EnvironmentId, Option<Function>)>,
    /// Why others, which have only bounded stages, get no function.
    unserved: Vec<String>,
}

impl Offload {
    /// Whether a job with these options may have functions or VMs.
    pub fn is_possible(resources: &Resources, options: &JobOptions) -> bool {
        Self::new(resources, options, &Plan::default()).has_source()
    }

    pub fn new(resources: &Resources, options: &JobOptions, plan: &Plan) -> Self {
        let routed = (0..plan.environments.len()).filter(|id| !plan.offloadable(*id).is_empty());
        Self {
            cloud: resources.cloud.clone().filter(|_| options.limits.max_functions > 0),
            vm_pool: resources.cluster.vm_pool.clone().filter(|_| options.limits.max_vms > 0),
            functions: routed.map(|id| (id, None)).collect(),
            unserved: Vec::new(),
        }
    }

    fn has_source(&self) -> bool {
        self.cloud.is_some() || self.vm_pool.is_some()
    }

    /// Fails if the functions have all answered, and none can run a stream. Without this, the job asks as it runs.
    pub async fn check(&mut self, plan: &Plan) -> Result<(), String> {
        let Some(cloud) = &self.cloud else { return Ok(()) };
        for (id, _) in std::mem::take(&mut self.functions) {
            match tokio::time::timeout(CHECK_WITHIN, cloud.function_for(&plan.environments[id])).await {
                Ok(Err(Unserved::Mismatch(cause))) if has_stream(plan, id) => return Err(cause),
                Ok(Err(Unserved::Mismatch(cause))) => self.unserved.push(cause),
                answer => self.functions.push((id, answer.ok().and_then(Result::ok))),
            }
        }
        Ok(())
    }

    /// Scales the job until the handle is dropped. `None` if it has nothing to offload.
    pub fn start(self, job: &Arc<Job>, plan: &Plan, options: &JobOptions) -> Option<(Arc<Functions>, Scaling)> {
        self.has_source().then(|| explain_obstacles(job, plan, options))?;
        for cause in &self.unserved {
            job.warn(format!("Bounded stages stay on the VM. {cause}"));
        }
        let may_offload = |(id, _): &(EnvironmentId, _)| plan.environments[*id].for_functions().is_ok();
        let environments = self
            .functions
            .into_iter()
            .filter(may_offload)
            .map(|(id, function)| (id, plan.environments[id].clone(), function));
        let environments = Some(Vec::from_iter(environments)).filter(|all| !all.is_empty())?;
        let (functions, told) = (Functions::new(self.cloud.as_ref().map(|cloud| cloud.gateway.clone())), job.clone());

        let scaled = Scaled {
            id: job.id.clone(),
            cloud: self.cloud,
            vm_pool: self.vm_pool,
            environments,
            streaming: (0..plan.environments.len()).filter(|&id| has_stream(plan, id)).collect(),
            functions: functions.clone(),
            limits: options.limits,
            slots: options.settings.slots,
            latency_target: options.settings.latency_target.as_secs_f64(),
            start_timeout: options.start_timeout,
            metrics: job.metrics.clone(),
            tell: Box::new(move |notice| match notice {
                Notice::News(text) => told.journal.say(Importance::JobMessageBasic, text),
                Notice::Decision(text) => {
                    tracing::info!(job = told.id, reason = text, "job scales");
                    told.history.decide(text.clone());
                    told.journal.say(Importance::JobMessageBasic, text);
                }
                Notice::Warning(text) => told.warn(text),
            }),
        };
        let stop = CancellationToken::new();
        let task = AbortOnDropHandle::new(tokio::spawn(sponge_scaling::scale(scaled, stop.clone())));
        Some((functions, Scaling { task, stop, batch_since: (!plan.is_stream()).then(Instant::now) }))
    }
}

/// Dropping it releases the functions and VMs of its job.
pub struct Scaling {
    task: AbortOnDropHandle<()>,
    stop: CancellationToken,
    /// When a batch began.
    batch_since: Option<Instant>,
}

impl Scaling {
    /// Releases them, and tells the user of a batch what it has cost.
    pub async fn end(self, job: &Job) {
        self.stop.cancel();
        drop(self.task.await);
        let Some(since) = self.batch_since else { return };
        let own = |name: &str| job.metrics.own(name) as f64;
        let part = |prefix: &str| {
            let (millis, micros) = (own(&format!("{prefix}_milliseconds")), own(&format!("{prefix}_microdollars")));
            format!("{:.0} s, ${:.4}", millis / 1e3, micros / 1e6)
        };
        let text = format!(
            "The batch took {:.1} s and cost ${:.4}. Functions: {}, of which the warm pool: {}. Rented VMs: {}.",
            since.elapsed().as_secs_f64(),
            (own("function_microdollars") + own("vm_microdollars")) / 1e6,
            part("function"),
            part("warm_pool"),
            part("vm")
        );
        job.journal.say(Importance::JobMessageBasic, text);
    }
}

fn has_stream(plan: &Plan, environment: EnvironmentId) -> bool {
    plan.offloadable(environment).iter().any(|(_, is_bounded)| !is_bounded)
}

/// Warns of each environment that should offload and cannot.
fn explain_obstacles(job: &Job, plan: &Plan, options: &JobOptions) {
    for (id, environment) in plan.environments.iter().enumerate() {
        let mut wanted = plan
            .tasks
            .iter()
            .filter(|task| !task.bounded || options.offloads_bounded)
            .flat_map(|task| task.functions());
        if let Err(obstacle) = environment.for_functions()
            && !environment.is_kept_on_vm()
            && wanted.any(|function| function.environment == id)
        {
            let text = format!("What runs in the environment {:?} never offloads: {obstacle}.", environment.id);
            job.warn(text);
        }
    }
}
