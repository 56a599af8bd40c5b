//! What every gRPC call passes before its body is read.

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::HeaderValue;
use tonic::Status;

use super::{Access, refusal};

/// The address that a client has dialled, which is one that it can dial again. A tunnel names its own.
pub const REACHED_AT: &str = "sponge-reached-at";
/// Load balancers have no token.
const OPEN: &str = "/grpc.health.v1.Health/";

pub async fn admit(State(access): State<Access>, mut request: Request, next: Next) -> Response {
    let is_open = request.uri().path().starts_with(OPEN);
    if !is_open && let Some(stranger) = refusal(&request) {
        return Status::permission_denied(stranger.to_string()).into_http();
    }
    if !is_open && !access.admits(request.headers()) {
        let advice = "The service wants its token. Give SpongeRunner --sponge_token_file (Java: --spongeTokenFile), \
                      give beam-sponge --token-file, or connect through `beam-sponge tunnel`.";
        return Status::unauthenticated(advice).into_http();
    }
    note_address(&mut request);
    next.run(request).await
}

pub fn note_address<B>(request: &mut http::Request<B>) {
    if let Some(Ok(address)) = request.uri().authority().map(|address| HeaderValue::from_str(address.as_str())) {
        request.headers_mut().entry(REACHED_AT).or_insert(address);
    }
}
