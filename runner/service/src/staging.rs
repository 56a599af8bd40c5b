//! Beam's `ArtifactStagingService`: the service asks the client for each file that the job's environments name.

use std::collections::HashMap;
use std::path::Path;

use futures_util::{StreamExt, stream};
use prost::Message;
use sponge_proto::job_api::artifact_request_wrapper::Request as Question;
use sponge_proto::job_api::artifact_response_wrapper::Response as Answer;
use sponge_proto::job_api::artifact_staging_service_server::ArtifactStagingService;
use sponge_proto::job_api::{
    ArtifactRequestWrapper, ArtifactResponseWrapper, GetArtifactRequest, ResolveArtifactsRequest,
};
use sponge_proto::pipeline::{ArtifactFilePayload, ArtifactInformation, ArtifactStagingToRolePayload};
use sponge_proto::urns::artifact;
use sponge_sdk_host::boot::stays_inside;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tonic::{Request, Response, Status, Streaming};

use crate::limits::{Limits, exceeded};
use crate::planning::shorten;
use crate::preparation::Preparation;
use crate::registry::Registry;
use crate::rpc::{Api, Replies, Reply};

#[tonic::async_trait]
impl ArtifactStagingService for Api {
    type ReverseArtifactRetrievalServiceStream = Replies<ArtifactRequestWrapper>;

    async fn reverse_artifact_retrieval_service(
        &self,
        request: Request<Streaming<ArtifactResponseWrapper>>,
    ) -> Reply<Self::ReverseArtifactRetrievalServiceStream> {
        let (registry, (questions, mut asked)) = (self.0.clone(), mpsc::unbounded_channel());
        let limits = registry.resources.limits;
        let mut client = Client { questions, answers: request.into_inner(), limits, bytes: 0 };
        tokio::spawn(async move {
            if let Err(status) = client.stage(&registry).await {
                let _ = client.questions.send(Err(status));
            }
        });
        Ok(Response::new(stream::poll_fn(move |context| asked.poll_recv(context)).boxed()))
    }
}

struct Client {
    questions: mpsc::UnboundedSender<Result<ArtifactRequestWrapper, Status>>,
    answers: Streaming<ArtifactResponseWrapper>,
    limits: Limits,
    /// What it has sent so far.
    bytes: usize,
}

impl Client {
    /// A preparation whose staging fails is dropped, with its files.
    async fn stage(&mut self, registry: &Registry) -> Result<(), Status> {
        let token = self.answer().await?.staging_token;
        let mut preparation = registry.take(&token)?;
        if !preparation.staged {
            self.fetch_all(&mut preparation).await?;
            preparation.staged = true;
        }
        registry.put_back(token, preparation);
        Ok(())
    }

    async fn fetch_all(&mut self, preparation: &mut Preparation) -> Result<(), Status> {
        let (mut fetched, most) = (HashMap::new(), self.limits.max_artifacts);
        let choices = preparation.plan.environments.iter_mut().flat_map(|environment| &mut environment.choices);
        for choice in choices.filter(|choice| !choice.dependencies.is_empty()) {
            let artifacts = std::mem::take(&mut choice.dependencies);
            self.ask(Question::ResolveArtifact(ResolveArtifactsRequest { artifacts, preferred_urns: Vec::new() }));
            let Some(Answer::ResolveArtifactResponse(resolved)) = self.answer().await?.response else {
                return Err(Status::invalid_argument("The client did not resolve its artifacts."));
            };
            let too_many = || exceeded("staged files", most, "max-artifacts");
            if resolved.replacements.len() > most {
                return Err(too_many());
            }
            resolved.replacements.iter().try_for_each(check_name)?;
            for wanted in resolved.replacements {
                let source = (wanted.type_urn.clone(), wanted.type_payload.clone());
                if !fetched.contains_key(&source) {
                    if fetched.len() == most {
                        return Err(too_many());
                    }
                    // No name of the client's becomes a path here.
                    let path = preparation.directory.path().join(format!("artifact-{}", fetched.len()));
                    self.fetch(&wanted, &path).await?;
                    let file = ArtifactFilePayload { path: path.to_string_lossy().into(), sha256: String::new() };
                    fetched.insert(source.clone(), file.encode_to_vec());
                }
                let type_payload = fetched[&source].clone().into();
                choice.dependencies.push(ArtifactInformation {
                    type_urn: artifact::FILE.into(),
                    type_payload,
                    ..wanted
                });
            }
        }
        Ok(())
    }

    async fn fetch(&mut self, wanted: &ArtifactInformation, path: &Path) -> Result<(), Status> {
        let unwritable = |error| Status::resource_exhausted(format!("Sponge cannot write {}: {error}", path.display()));
        self.ask(Question::GetArtifact(GetArtifactRequest { artifact: Some(wanted.clone()) }));
        let mut file = tokio::fs::File::create(path).await.map_err(unwritable)?;
        loop {
            let answer = self.answer().await?;
            if let Some(Answer::GetArtifactResponse(chunk)) = answer.response {
                self.bytes += chunk.data.len();
                if self.bytes > self.limits.max_artifact_size {
                    return Err(exceeded("bytes of staged files", self.limits.max_artifact_size, "max-artifact-size"));
                }
                file.write_all(&chunk.data).await.map_err(unwritable)?;
            }
            if answer.is_last {
                return file.flush().await.map_err(unwritable);
            }
        }
    }

    /// If the client has gone, the answer says so.
    fn ask(&self, question: Question) {
        let _ = self.questions.send(Ok(ArtifactRequestWrapper { request: Some(question) }));
    }

    async fn answer(&mut self) -> Result<ArtifactResponseWrapper, Status> {
        let answer = tokio::time::timeout(self.limits.keep_preparations_for, self.answers.message()).await;
        let answer = answer.map_err(|_| Status::deadline_exceeded("The client went silent while it staged files."))?;
        answer?.ok_or_else(|| Status::aborted("The client left before its artifacts were staged."))
    }
}

/// Workers make a path of it.
fn check_name(wanted: &ArtifactInformation) -> Result<(), Status> {
    let name = ArtifactStagingToRolePayload::decode(&*wanted.role_payload).unwrap_or_default().staged_name;
    if wanted.role_urn != artifact::STAGING_TO || stays_inside(&name) {
        return Ok(());
    }
    Err(Status::invalid_argument(shorten(format!("{name:?} is not a valid name for a staged file."))))
}
