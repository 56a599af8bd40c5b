//! Fetches a worker's artifacts.

use std::io::Write;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use prost::Message;
use sponge_proto::fn_api::ProvisionInfo;
use sponge_proto::job_api::GetArtifactRequest;
use sponge_proto::job_api::artifact_retrieval_service_client::ArtifactRetrievalServiceClient;
use sponge_proto::pipeline::{ArtifactInformation, ArtifactStagingToRolePayload};
use sponge_proto::urns::artifact;

/// A fetched artifact.
pub(super) struct Staged {
    pub path: PathBuf,
    pub role: String,
}

/// Fetches into `folder` whatever is not there yet.
pub(super) async fn artifacts(worker: &str, info: &ProvisionInfo, folder: &Path) -> Result<Vec<Staged>> {
    let mut client =
        ArtifactRetrievalServiceClient::connect(format!("http://{}", super::url(&info.artifact_endpoint))).await?;
    let mut staged = Vec::new();
    for (index, dependency) in info.dependencies.iter().enumerate() {
        let name = name_of(index, dependency)?;
        let path = inside(folder, &name)?;
        if !path.exists() {
            let parent = path.parent().unwrap_or(folder);
            std::fs::create_dir_all(parent)?;
            let mut draft = tempfile::NamedTempFile::new_in(parent)?;
            let request = super::from_worker(worker, GetArtifactRequest { artifact: Some(dependency.clone()) })?;
            let mut chunks =
                client.get_artifact(request).await.with_context(|| format!("cannot fetch {name:?}"))?.into_inner();
            while let Some(chunk) = chunks.message().await? {
                draft.write_all(&chunk.data).with_context(|| format!("cannot write {}", path.display()))?;
            }
            draft.persist(&path)?;
        }
        staged.push(Staged { path, role: dependency.role_urn.clone() });
    }
    Ok(staged)
}

/// The name of the artifact with that `index` among the staged files.
pub(super) fn name_of(index: usize, artifact: &ArtifactInformation) -> Result<String> {
    Ok(match artifact.role_urn.as_str() {
        artifact::STAGING_TO => ArtifactStagingToRolePayload::decode(&*artifact.role_payload)?.staged_name,
        _ => format!("artifact-{index}"),
    })
}

/// Whether a staged file of this name is inside its folder.
pub fn stays_inside(name: &str) -> bool {
    !name.is_empty() && Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}

/// The path of the file called `name`, which may not leave `folder`.
pub(super) fn inside(folder: &Path, name: &str) -> Result<PathBuf> {
    ensure!(stays_inside(name), "{name:?} is not a valid name for a staged file");
    Ok(folder.join(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_in_their_folder() {
        assert_eq!(inside(Path::new("staged"), "lib/a.jar").ok(), Some("staged/lib/a.jar".into()));
        for name in ["", "../a", "lib/../../a", "/a", "."] {
            assert!(inside(Path::new("staged"), name).is_err(), "{name}");
        }
    }
}
