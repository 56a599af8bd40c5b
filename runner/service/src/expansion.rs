//! Beam's `ExpansionService`, for native transforms.

use sponge_proto::expansion_api::expansion_service_server::ExpansionService;
use sponge_proto::expansion_api::{
    DiscoverSchemaTransformRequest, DiscoverSchemaTransformResponse, ExpansionRequest, ExpansionResponse,
};
use tonic::{Request, Response, Status};

use crate::rpc::Reply;

#[cfg(feature = "native")]
use crate::native::{discover, expand};

#[cfg(not(feature = "native"))]
fn expand(_: ExpansionRequest) -> ExpansionResponse {
    ExpansionResponse { error: sponge_sdk_host::NO_NATIVE.into(), ..Default::default() }
}

#[cfg(not(feature = "native"))]
fn discover() -> DiscoverSchemaTransformResponse {
    DiscoverSchemaTransformResponse { error: sponge_sdk_host::NO_NATIVE.into(), ..Default::default() }
}

pub struct Expansions;

#[tonic::async_trait]
impl ExpansionService for Expansions {
    async fn expand(&self, request: Request<ExpansionRequest>) -> Reply<ExpansionResponse> {
        let expanded = tokio::task::spawn_blocking(|| expand(request.into_inner())).await;
        expanded.map(Response::new).map_err(|panic| Status::internal(panic.to_string()))
    }

    async fn discover_schema_transform(
        &self,
        _: Request<DiscoverSchemaTransformRequest>,
    ) -> Reply<DiscoverSchemaTransformResponse> {
        Ok(Response::new(discover()))
    }
}
