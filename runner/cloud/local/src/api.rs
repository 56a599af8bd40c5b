//! The part of Lambda's public API that Sponge calls.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::invocation;
use crate::ledger::Outcome;
use crate::payload::{MAX_PAYLOAD, read};
use crate::pool::{Pool, Throttle};
use crate::runtime_api::Answer;
use crate::{FUNCTION, FUNCTION_ARN};

const MAX_EVENT_PAYLOAD: usize = 1 << 20;

pub(crate) fn routes() -> Router<Arc<Pool>> {
    Router::new()
        .route("/2015-03-31/functions/{name}/invocations", post(invoke))
        .route("/2015-03-31/functions/{name}/configuration", get(configuration))
        .route("/2016-08-19/account-settings", get(account))
        .route("/2016-08-19/account-settings/", get(account))
}

enum Refusal {
    NotFound(String),
    Parameter(String),
    Content(String),
    TooLarge(usize),
    Throttled(Throttle),
    Unavailable,
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        // Lambda's model spells `message` both ways.
        let (status, kind, mut body) = match self {
            Self::NotFound(name) => {
                let message = format!("Function not found: {name}");
                (StatusCode::NOT_FOUND, "ResourceNotFoundException", json!({"Message": message}))
            }
            Self::Parameter(message) => {
                (StatusCode::BAD_REQUEST, "InvalidParameterValueException", json!({"message": message}))
            }
            Self::Content(cause) => {
                let message = format!("Could not parse request body into json: {cause}");
                (StatusCode::BAD_REQUEST, "InvalidRequestContentException", json!({"message": message}))
            }
            Self::TooLarge(limit) => {
                let message = format!("Request must be smaller than {limit} bytes for the InvokeFunction operation");
                (StatusCode::PAYLOAD_TOO_LARGE, "RequestTooLargeException", json!({"message": message}))
            }
            Self::Throttled(throttle) => {
                let reason = match throttle {
                    Throttle::Concurrency => "ConcurrentInvocationLimitExceeded",
                    Throttle::ScalingRate => "FunctionInvocationRateLimitExceeded",
                };
                let body = json!({"message": "Rate Exceeded.", "Reason": reason});
                (StatusCode::TOO_MANY_REQUESTS, "TooManyRequestsException", body)
            }
            Self::Unavailable => {
                (StatusCode::SERVICE_UNAVAILABLE, "ServiceException", json!({"Message": "The service is unavailable."}))
            }
        };
        body["Type"] = if status.is_server_error() { "Service" } else { "User" }.into();
        let retry = (status == StatusCode::TOO_MANY_REQUESTS).then_some([("retry-after", "1")]);
        (status, [("x-amzn-errortype", kind)], retry, Json(body)).into_response()
    }
}

fn reach(pool: &Pool, name: &str) -> Result<(), Refusal> {
    if pool.faults.lock().unavailable {
        return Err(Refusal::Unavailable);
    }
    let known = matches!(name.strip_suffix(":$LATEST").unwrap_or(name), FUNCTION | FUNCTION_ARN);
    if known { Ok(()) } else { Err(Refusal::NotFound(name.to_owned())) }
}

async fn invoke(State(pool): State<Arc<Pool>>, Path(name): Path<String>, headers: HeaderMap, body: Body) -> Response {
    let request = uuid::Uuid::new_v4().to_string();
    let kind = headers.get("x-amz-invocation-type").map_or(&b"RequestResponse"[..], HeaderValue::as_bytes);
    let response = respond(pool, &name, &String::from_utf8_lossy(kind), request.clone(), body).await;
    ([("x-amzn-requestid", request)], response).into_response()
}

async fn respond(pool: Arc<Pool>, name: &str, kind: &str, request: String, body: Body) -> Result<Response, Refusal> {
    let limit = if kind == "Event" { MAX_EVENT_PAYLOAD } else { MAX_PAYLOAD };
    let payload = read(body, limit).await.map_err(|error| Refusal::Content(error.to_string()))?;
    reach(&pool, name)?;
    let payload = payload.ok_or(Refusal::TooLarge(limit))?;
    let payload = if payload.is_empty() { Bytes::from_static(b"{}") } else { payload };
    serde_json::from_slice::<IgnoredAny>(&payload).map_err(|error| Refusal::Content(error.to_string()))?;

    // Both kinds run as tasks, which a caller that disconnects does not cancel.
    let closed = pool.closed.clone();
    match kind {
        "DryRun" => Ok(StatusCode::NO_CONTENT.into_response()),
        "Event" => {
            tokio::spawn(closed.run_until_cancelled_owned(async move {
                while dispatch(&pool, &request, &payload).await.is_err() {
                    sleep(Duration::from_secs(1)).await;
                }
            }));
            Ok(StatusCode::ACCEPTED.into_response())
        }
        "RequestResponse" => {
            let task = closed.run_until_cancelled_owned(async move { dispatch(&pool, &request, &payload).await });
            let admitted = tokio::spawn(task).await.ok().flatten().ok_or(Refusal::Unavailable)?;
            let answer = admitted.map_err(Refusal::Throttled)?.await.map_err(|_| Refusal::Unavailable)?;
            let error = (!matches!(answer.outcome, Outcome::Ok)).then_some([("x-amz-function-error", "Unhandled")]);
            let headers = [("content-type", "application/json"), ("x-amz-executed-version", "$LATEST")];
            Ok((headers, error, answer.body).into_response())
        }
        _ => Err(Refusal::Parameter(format!("InvocationType must be RequestResponse, Event or DryRun, not {kind:?}"))),
    }
}

async fn dispatch(pool: &Arc<Pool>, request: &str, payload: &Bytes) -> Result<oneshot::Receiver<Answer>, Throttle> {
    let faults = *pool.faults.lock();
    if faults.invoke_delay > 0.0 {
        sleep(Duration::from_secs_f64(faults.invoke_delay)).await;
    }
    let mut slots = vec![pool.admit()?];
    if faults.duplicate {
        slots.extend(pool.admit());
    }
    let mut answers: Vec<_> =
        slots.into_iter().map(|slot| invocation::start(pool, slot, request, payload.clone())).collect();
    Ok(answers.swap_remove(fastrand::usize(..answers.len())))
}

async fn configuration(State(pool): State<Arc<Pool>>, Path(name): Path<String>) -> Result<Json<Value>, Refusal> {
    reach(&pool, &name)?;
    Ok(Json(json!({
        "FunctionName": FUNCTION,
        "FunctionArn": FUNCTION_ARN,
        "Version": "$LATEST",
        "PackageType": "Image",
        "State": "Active",
        "LastUpdateStatus": "Successful",
        "MemorySize": pool.settings.memory_mb,
        "Timeout": pool.settings.time_limit.ceil() as u32,
        "Architectures": [if cfg!(target_arch = "aarch64") { "arm64" } else { "x86_64" }],
        "EphemeralStorage": {"Size": 10_240},
    })))
}

async fn account(State(pool): State<Arc<Pool>>) -> Result<Json<Value>, Refusal> {
    reach(&pool, FUNCTION)?;
    let limit = pool.settings.concurrency.min(i32::MAX as usize);
    Ok(Json(json!({
        "AccountLimit": {"ConcurrentExecutions": limit, "UnreservedConcurrentExecutions": limit},
        "AccountUsage": {"FunctionCount": 1},
    })))
}
