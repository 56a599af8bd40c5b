//! Gets the files of a job from its service.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use bytes::Bytes;
use prost::Message;
use sponge_exchange::Dialer;
use sponge_plan::{Environment, Plan};
use sponge_proto::control::FileRequest;
use sponge_proto::control::cluster_client::ClusterClient;
use sponge_proto::pipeline as pb;
use sponge_proto::pipeline::ArtifactFilePayload;
use sponge_proto::urns::env;

/// Stores the staged files of `plan` in `directory`, and has the plan name them there.
pub(super) async fn fetch_staged_files(
    plan: &mut Plan,
    run: &str,
    service: &dyn Dialer,
    directory: &Path,
) -> Result<()> {
    let mut fetched = HashMap::new();
    for environment in &mut plan.environments {
        environment.choices = choices(environment);
        for dependency in environment.choices.iter_mut().flat_map(|choice| &mut choice.dependencies) {
            let there = ArtifactFilePayload::decode(&*dependency.type_payload).unwrap_or_default().path;
            let next = directory.join(format!("artifact-{}", fetched.len()));
            let here = fetched.entry(there).or_insert(next);
            let file = ArtifactFilePayload { path: here.to_string_lossy().into(), sha256: String::new() };
            dependency.type_payload = file.encode_to_vec().into();
        }
    }
    if fetched.is_empty() {
        return Ok(());
    }
    let mut client = ClusterClient::new(service.dial("").await?);
    for (path, here) in fetched {
        let mut pieces = client.fetch_file(FileRequest { run: run.into(), path }).await?.into_inner();
        let mut file = std::fs::File::create(here)?;
        while let Some(piece) = pieces.message().await? {
            file.write_all(&piece.data)?;
        }
    }
    Ok(())
}

/// A worker starts one of Beam's own SDKs as a function does, and any other environment as it is.
fn choices(environment: &Environment) -> Vec<pb::Environment> {
    match environment.for_functions() {
        Ok(choice) => vec![pb::Environment { urn: env::DEFAULT.into(), payload: Bytes::new(), ..choice.clone() }],
        Err(_) => environment.choices.clone(),
    }
}
