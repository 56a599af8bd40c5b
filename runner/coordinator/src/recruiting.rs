//! Offers a job to the workers of the cluster: to those that are there, and to those that come.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use prost::Message;
use sponge_exchange::Endpoint;
use sponge_operator::JobError;
use sponge_operators::Warn;
use sponge_progress::WorkerId;
use sponge_proto::control::Deploy;
use sponge_proto::pipeline::ArtifactFilePayload;
use sponge_sdk_host::LogSink;
use sponge_store::Store;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::{Deployment, Registered, Registry, Session};
use crate::job::Job;
use crate::member::{WorkerNews, name_of};

/// The first and the longest wait before a worker that has failed a job is asked again.
const RETRY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(300));

/// Has workers join a job as they come, until it is dropped.
pub(crate) struct Recruiting {
    endpoint: Endpoint,
    /// `None` if the job can have no other workers.
    cluster: Option<(Arc<Registry>, AbortOnDropHandle<()>)>,
    /// Closes once each worker that was there at the start is ready, or has failed to become so.
    awaited: mpsc::Receiver<()>,
}

/// What every session of a job has.
struct Offer {
    registry: Arc<Registry>,
    deploy: Deploy,
    next_worker: AtomicU32,
    news: mpsc::Sender<WorkerNews>,
    log: LogSink,
    warn: Warn,
}

impl Recruiting {
    pub fn start(job: &Job, store: Option<Store>, news: mpsc::Sender<WorkerNews>) -> Result<Self, JobError> {
        let run = uuid::Uuid::new_v4().simple().to_string();
        let mut endpoint =
            Endpoint { run: run.clone(), worker: WorkerId::EMBEDDED, inboxes: Arc::default(), dialer: None };
        let (first, awaited) = mpsc::channel(1);
        // Its clock and its order of events are those of one loop.
        let Some(registry) = job.registry.clone().filter(|_| !job.plan.has_test_stream()) else {
            return Ok(Self { endpoint, cluster: None, awaited });
        };
        let unsendable = |error| JobError::Bug(format!("the job cannot be sent to workers: {error}"));
        let deploy = Deploy {
            job: job.id.clone(),
            run: run.clone(),
            worker: 0,
            plan: job.plan.encode().map_err(unsendable)?.into(),
            settings: postcard::to_stdvec(&job.settings).map_err(unsendable)?.into(),
            options: job.sdks.options.encode_to_vec().into(),
            start_timeout_millis: job.sdks.start_timeout.as_millis() as u64,
            is_elastic: job.functions.is_some(),
            has_checkpoints: job.durability.is_some(),
            instance: String::new(),
            store: store.as_ref().map(Store::location),
            predecessor: job.durability.as_ref().and_then(|it| Some(it.predecessor.as_ref()?.run.clone())),
        };
        let dependencies =
            job.plan.environments.iter().flat_map(|it| &it.choices).flat_map(|choice| &choice.dependencies);
        let files =
            dependencies.map(|it| ArtifactFilePayload::decode(&*it.type_payload).unwrap_or_default().path).collect();
        registry.jobs.lock().insert(run, Deployment { files, inboxes: endpoint.inboxes.clone(), store });
        endpoint.dialer = Some(registry.dialer.clone());
        let (log, warn) = (job.sdks.log.clone(), job.warn.clone());
        let offer =
            Arc::new(Offer { registry: registry.clone(), deploy, next_worker: AtomicU32::new(1), news, log, warn });
        let task = AbortOnDropHandle::new(tokio::spawn(offer.recruit(first)));
        Ok(Self { endpoint, cluster: Some((registry, task)), awaited })
    }

    /// That of the service's own worker.
    pub fn endpoint(&self) -> Endpoint {
        self.endpoint.clone()
    }

    pub fn has_cluster(&self) -> bool {
        self.cluster.is_some()
    }

    /// Waits for the workers that were connected at the start.
    pub async fn gathered(&mut self) {
        self.awaited.recv().await;
    }
}

impl Drop for Recruiting {
    fn drop(&mut self) {
        if let Some((registry, _)) = &self.cluster {
            registry.jobs.lock().remove(&self.endpoint.run);
        }
    }
}

impl Offer {
    async fn recruit(self: Arc<Self>, first: mpsc::Sender<()>) {
        let (mut members, mut known, mut sessions) =
            (self.registry.members.subscribe(), HashSet::new(), JoinSet::new());
        let mut first = Some(first);
        loop {
            let present = members.borrow_and_update().clone();
            for member in present.iter().filter(|member| !known.contains(&member.id)) {
                if member.job.as_ref().is_none_or(|job| *job == self.deploy.job) {
                    sessions.spawn(member.sessions.track_future(self.clone().keep(member.clone(), first.clone())));
                }
            }
            (known, first) = (present.iter().map(|member| member.id).collect(), None);
            while sessions.try_join_next().is_some() {}
            if members.changed().await.is_err() {
                return;
            }
        }
    }

    /// Has a worker in the job, again and again, until it leaves the cluster.
    async fn keep(self: Arc<Self>, member: Arc<Registered>, mut awaited: Option<mpsc::Sender<()>>) {
        let mut wait = RETRY.0;
        while !member.leaving.is_cancelled() {
            let (worker, instance) = (self.next_worker.fetch_add(1, Ordering::Relaxed), member.hello.instance.clone());
            let deploy = Deploy { worker, instance, ..self.deploy.clone() };
            let (dialer, news, log, warn) = (&self.registry.dialer, &self.news, self.log.as_ref(), &self.warn);
            match (Session { member: &member, dialer, deploy, news, log, warn }).attend(awaited.take()).await {
                Ok(()) => wait = RETRY.0,
                Err(_) if member.leaving.is_cancelled() => return,
                Err(cause) => {
                    warn(format!("{} cannot take part in the job. {cause}", name_of(&member.hello.address)));
                    wait = RETRY.1.min(4 * wait);
                }
            }
            member.leaving.run_until_cancelled(sleep(wait)).await;
        }
    }
}
