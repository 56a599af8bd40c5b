//! The stand-in's own routes, for watching it and for injecting faults.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::ec2::Blow;
use crate::pool::Pool;
use crate::settings::{MAX_SECONDS, within};
use crate::{is_loopback, split_address};

/// The faults that stand until they are replaced.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Faults {
    pub unavailable: bool,
    pub throttle: bool,
    pub duplicate: bool,
    pub no_capacity: bool,
    pub invoke_delay: f64,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Kill,
    Freeze,
    Slow,
    Timeout,
}

/// A fault that hits one sandbox, once.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Strike {
    pub kind: Kind,
    seconds: Option<f64>,
    pub sandbox: Option<u64>,
}

impl Strike {
    pub fn duration(&self) -> Duration {
        Duration::from_secs_f64(self.seconds.unwrap_or(3.0))
    }
}

pub(crate) fn routes() -> Router<Arc<Pool>> {
    Router::new()
        .route("/sponge/sandboxes", get(async |State(pool): State<Arc<Pool>>| Json(pool.listings())))
        .route("/sponge/invocations", get(async |State(pool): State<Arc<Pool>>| Json(pool.ledger.lock().lines())))
        .route("/sponge/faults", put(faults))
        .route("/sponge/strike", post(strike))
        .route("/sponge/vms", get(async |State(pool): State<Arc<Pool>>| Json(pool.vms.listings())))
        .route("/sponge/vms/strike", post(strike_vm))
}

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
    BadRequest(cause).into_response()
}

struct BadRequest(String);

impl<E: std::fmt::Display> From<E> for BadRequest {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

impl IntoResponse for BadRequest {
    fn into_response(self) -> Response {
        (StatusCode::BAD_REQUEST, Json(json!({"message": self.0}))).into_response()
    }
}

fn parse<T: DeserializeOwned>(headers: &HeaderMap, body: &[u8]) -> Result<T, BadRequest> {
    let kind = headers.get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split(';').next());
    if !kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/json")) {
        return Err("The Content-Type must be application/json".into());
    }
    // Serde would also fill a struct from an array.
    serde_json::from_slice::<Map<_, _>>(body).map_err(|error| format!("The body must be a JSON object: {error}"))?;
    Ok(Json::from_bytes(body).map_err(|rejection| rejection.body_text())?.0)
}

async fn faults(State(pool): State<Arc<Pool>>, headers: HeaderMap, body: Bytes) -> Result<Json<Faults>, BadRequest> {
    let faults: Faults = parse(&headers, &body)?;
    within("invoke_delay", faults.invoke_delay, 0.0..=MAX_SECONDS)?;
    *pool.faults.lock() = faults;
    Ok(Json(faults))
}

async fn strike(State(pool): State<Arc<Pool>>, headers: HeaderMap, body: Bytes) -> Result<Json<Value>, BadRequest> {
    let strike: Strike = parse(&headers, &body)?;
    within("seconds", strike.seconds.unwrap_or_default(), 0.0..=MAX_SECONDS)?;
    Ok(Json(json!({"sandbox": pool.strike(strike).await})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct VmStrike {
    kind: Blow,
}

async fn strike_vm(State(pool): State<Arc<Pool>>, headers: HeaderMap, body: Bytes) -> Result<Json<Value>, BadRequest> {
    Ok(Json(json!({"vm": pool.vms.strike(parse::<VmStrike>(&headers, &body)?.kind)})))
}
