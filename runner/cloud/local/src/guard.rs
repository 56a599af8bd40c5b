//! Keeps web pages from calling the stand-in, which has no authentication.

use axum::Json;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::{is_loopback, split_address};

/// A browser reaches loopback too, but it names the page's origin, or the page's host if that was pointed here.
pub(crate) async fn refuse_web_pages(request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let cause = if !is_loopback(split_address(host).map_or(host.trim_matches(['[', ']']), |(host, _)| host)) {
        format!("The Host header must name loopback, not {host:?}")
    } else if request.headers().contains_key(header::ORIGIN) {
        "A request with an Origin header is refused".to_owned()
    } else {
        return next.run(request).await;
    };
    (StatusCode::BAD_REQUEST, Json(json!({"message": cause}))).into_response()
}
