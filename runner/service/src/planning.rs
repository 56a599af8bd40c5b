//! Plans a submission, and puts the reasons to refuse it into a status.

use sponge_dag::PlanError;
use sponge_plan::Plan;
use tonic::Status;

use crate::submission::Submission;

/// A status travels in a header, and clients refuse more than 8 KiB of those.
const STATUS_BYTES: usize = 4000;

pub async fn plan(submission: Submission, offload: bool) -> Result<(Submission, Plan), Status> {
    let planning = move || sponge_dag::plan(&submission.pipeline, offload).map(|plan| (submission, plan));
    let planned = tokio::task::spawn_blocking(planning).await;
    planned.map_err(|panic| Status::internal(format!("Sponge has a bug; please report it: {panic}")))?.map_err(
        |error| {
            let message = shorten(error.to_string());
            match error {
                PlanError::Malformed(_) => Status::invalid_argument(message),
                PlanError::Unsupported(_) => Status::failed_precondition(message),
                PlanError::Internal(_) => Status::internal(message),
            }
        },
    )
}

pub fn shorten(mut message: String) -> String {
    if message.len() > STATUS_BYTES {
        message.truncate(message.floor_char_boundary(STATUS_BYTES));
        message.push_str(" [...] `beam-sponge explain` prints all of this.");
    }
    message
}
