//! The stand-in's own routes, for watching it and for injecting faults.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::ec2::{Ec2, VmFault};
use crate::faults::{Faults, Strike};
use crate::pool::Pool;
use crate::settings::{MAX_SECONDS, within};

pub(crate) fn routes(ec2: Arc<Ec2>) -> Router<Arc<Pool>> {
    let vms = Router::new()
        .route("/sponge/vms", get(async |State(ec2): State<Arc<Ec2>>| Json(ec2.vms.listings())))
        .route("/sponge/vms/strike", post(strike_vm))
        .with_state(ec2);
    Router::new()
        .route("/sponge/sandboxes", get(async |State(pool): State<Arc<Pool>>| Json(pool.listings())))
        .route("/sponge/invocations", get(async |State(pool): State<Arc<Pool>>| Json(pool.ledger.lock().lines())))
        .route("/sponge/faults", put(faults))
        .route("/sponge/strike", post(strike))
        .merge(vms)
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
    if let Some(obstacle) = pool.isolation.network_obstacle.as_ref().filter(|_| faults.no_route) {
        return Err(format!("no_route needs a network namespace, which this system refuses: {obstacle}").into());
    }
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
    kind: VmFault,
}

async fn strike_vm(State(ec2): State<Arc<Ec2>>, headers: HeaderMap, body: Bytes) -> Result<Json<Value>, BadRequest> {
    Ok(Json(json!({"vm": ec2.vms.strike(parse::<VmStrike>(&headers, &body)?.kind)})))
}
