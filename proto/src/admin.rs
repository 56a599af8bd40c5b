//! What Sponge's service offers beyond Beam's job API.

/// Asks for a savepoint.
#[derive(Clone, PartialEq, prost::Message)]
pub struct SavepointRequest {
    /// A running job.
    #[prost(string, tag = "1")]
    pub job_id: String,
}

/// Names a savepoint that is complete.
#[derive(Clone, PartialEq, prost::Message)]
pub struct SavepointResponse {
    /// Where it is in the service's store.
    #[prost(string, tag = "1")]
    pub path: String,
}

#[allow(missing_docs, clippy::all, clippy::unwrap_used)]
mod generated {
    tonic::include_proto!("sponge.v1.Admin");
}
pub use generated::{admin_client, admin_server};
