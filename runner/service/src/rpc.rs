//! Beam's `JobService`.

use std::sync::Arc;
use std::time::SystemTime;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use sponge_proto::job_api::job_messages_response::Response as Entry;
use sponge_proto::job_api::job_service_server::JobService;
use sponge_proto::job_api::{self as api};
use sponge_proto::pipeline::ApiServiceDescriptor;
use sponge_sdk_host::Secrets;
use tokio_util::sync::CancellationToken;
use tonic::metadata::MetadataValue;
use tonic::{Request, Response, Status};

use crate::access::gate::REACHED_AT;
use crate::registry::Registry;
use crate::submission::Submission;
use crate::text::printable;
use crate::{options, test_stream};

/// A header of the answer to `Run`: if the service goes away, it resumes the job when it is back.
const OUTLIVES_SERVICE: &str = "sponge-outlives-service";
/// A header of `Cancel`: the job's program is stopping, and has not asked for its work to be dropped.
const INTERRUPTED: &str = "sponge-interrupted";

pub type Reply<T> = Result<Response<T>, Status>;
pub type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub struct Api(pub Arc<Registry>);

#[tonic::async_trait]
impl JobService for Api {
    type GetStateStreamStream = Replies<api::JobStateEvent>;
    type GetMessageStreamStream = Replies<api::JobMessagesResponse>;

    async fn prepare(&self, request: Request<api::PrepareJobRequest>) -> Reply<api::PrepareJobResponse> {
        let url = request.metadata().get(REACHED_AT).and_then(|url| url.to_str().ok()).unwrap_or_default().to_owned();
        let api::PrepareJobRequest { pipeline, pipeline_options, job_name } = request.into_inner();
        let mut pipeline = pipeline.ok_or_else(|| Status::invalid_argument("The request has no pipeline."))?;
        test_stream::fetch_events(&mut pipeline).await?;
        let options = pipeline_options.unwrap_or_default();
        // Beam's Python client calls every job "job" here.
        let name = options::job_name(&options).unwrap_or(job_name);
        let (secrets, submission) =
            (Secrets::among(&options), Submission { name, pipeline, options, at: SystemTime::now() });
        let id = self.0.prepare(submission).await.inspect_err(|refusal| {
            tracing::info!(cause = printable(&secrets.hide(refusal.message().into())), "job is refused");
        })?;
        Ok(Response::new(api::PrepareJobResponse {
            preparation_id: id.clone(),
            artifact_staging_endpoint: Some(ApiServiceDescriptor { url, authentication: None }),
            staging_session_token: id,
        }))
    }

    async fn run(&self, request: Request<api::RunJobRequest>) -> Reply<api::RunJobResponse> {
        // In a task of its own, so that a client that leaves cannot leave a job half made.
        let (registry, withdrawn) = (self.0.clone(), CancellationToken::new());
        let _withdraws = withdrawn.clone().drop_guard();
        let started =
            tokio::spawn(async move { registry.run(&request.get_ref().preparation_id, &withdrawn).await }).await;
        let job = started.map_err(|panic| Status::internal(panic.to_string()))??;
        let mut response = Response::new(api::RunJobResponse { job_id: job.id.clone() });
        if job.state_handle.as_ref().is_some_and(|handle| handle.store.outlives_service()) {
            response.metadata_mut().insert(OUTLIVES_SERVICE, MetadataValue::from_static("true"));
        }
        Ok(response)
    }

    async fn get_jobs(&self, _: Request<api::GetJobsRequest>) -> Reply<api::GetJobsResponse> {
        let job_info = self.0.jobs().into_iter().map(|job| api::JobInfo {
            job_id: job.id.clone(),
            job_name: job.submission.name.clone(),
            pipeline_options: Some(job.journal.secrets.hide_in(&job.submission.options)),
            state: job.journal.state().state,
        });
        Ok(Response::new(api::GetJobsResponse { job_info: job_info.collect() }))
    }

    async fn get_state(&self, request: Request<api::GetJobStateRequest>) -> Reply<api::JobStateEvent> {
        Ok(Response::new(self.0.job(&request.get_ref().job_id)?.journal.state()))
    }

    async fn get_pipeline(&self, request: Request<api::GetJobPipelineRequest>) -> Reply<api::GetJobPipelineResponse> {
        let job = self.0.job(&request.get_ref().job_id)?;
        Ok(Response::new(api::GetJobPipelineResponse { pipeline: Some(job.submission.pipeline.clone()) }))
    }

    async fn cancel(&self, request: Request<api::CancelJobRequest>) -> Reply<api::CancelJobResponse> {
        let job = self.0.job(&request.get_ref().job_id)?;
        if request.metadata().contains_key(INTERRUPTED) {
            job.interrupt();
        } else {
            job.ask_to_cancel();
        }
        Ok(Response::new(api::CancelJobResponse { state: job.journal.state().state }))
    }

    async fn drain(&self, request: Request<api::DrainJobRequest>) -> Reply<api::DrainJobResponse> {
        let job = self.0.job(&request.get_ref().job_id)?;
        job.ask_to_drain();
        Ok(Response::new(api::DrainJobResponse { state: job.journal.state().state }))
    }

    async fn get_state_stream(&self, request: Request<api::GetJobStateRequest>) -> Reply<Self::GetStateStreamStream> {
        let entries = self.0.job(&request.get_ref().job_id)?.journal.follow(false);
        let states = entries
            .filter_map(async |entry| if let Entry::StateResponse(state) = entry { Some(Ok(state)) } else { None });
        Ok(Response::new(states.boxed()))
    }

    async fn get_message_stream(
        &self,
        request: Request<api::JobMessagesRequest>,
    ) -> Reply<Self::GetMessageStreamStream> {
        let entries = self.0.job(&request.get_ref().job_id)?.journal.follow(true);
        Ok(Response::new(entries.map(|entry| Ok(api::JobMessagesResponse { response: Some(entry) })).boxed()))
    }

    async fn get_job_metrics(&self, request: Request<api::GetJobMetricsRequest>) -> Reply<api::GetJobMetricsResponse> {
        Ok(Response::new(api::GetJobMetricsResponse {
            metrics: Some(self.0.job(&request.get_ref().job_id)?.metrics.report()),
        }))
    }

    async fn describe_pipeline_options(
        &self,
        _: Request<api::DescribePipelineOptionsRequest>,
    ) -> Reply<api::DescribePipelineOptionsResponse> {
        Ok(Response::new(api::DescribePipelineOptionsResponse {
            options: options::descriptors(&self.0.resources.capabilities()),
        }))
    }
}
