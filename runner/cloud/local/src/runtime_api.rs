//! The Runtime API of one sandbox, which turns its requests into [`Call`]s.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::Listener;
use bytes::Bytes;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::FUNCTION_ARN;
use crate::ledger::Outcome;
use crate::listener::GuardedListener;
use crate::payload::{self, MAX_PAYLOAD};

/// An invocation, as the runtime gets it.
pub(crate) struct Event {
    pub request: String,
    pub deadline_ms: u128,
    pub payload: Bytes,
}

/// How an invocation has ended, as its caller learns it.
#[derive(Clone)]
pub(crate) struct Answer {
    pub outcome: Outcome,
    pub body: Bytes,
}

impl Answer {
    pub fn failure(outcome: Outcome, kind: &str, message: &str) -> Self {
        Self { outcome, body: json!({"errorType": kind, "errorMessage": message}).to_string().into() }
    }
}

pub(crate) enum Call {
    Next(oneshot::Sender<Event>),
    /// `accepted` is dropped if that request is not waiting for an answer.
    Answer {
        request: String,
        answer: Answer,
        accepted: oneshot::Sender<()>,
    },
    InitError(Bytes),
}

type Calls = mpsc::UnboundedSender<Call>;

pub(crate) struct RuntimeApi {
    pub address: SocketAddr,
    pub calls: mpsc::UnboundedReceiver<Call>,
    _server: AbortOnDropHandle<io::Result<()>>,
}

impl RuntimeApi {
    pub async fn start() -> io::Result<Self> {
        let listener = GuardedListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let (sender, calls) = mpsc::unbounded_channel();
        let routes = Router::new()
            .route("/2018-06-01/runtime/invocation/next", get(next))
            .route("/2018-06-01/runtime/invocation/{request}/{kind}", post(answer))
            .route("/2018-06-01/runtime/init/error", post(init_error))
            .layer(axum::middleware::from_fn(crate::guard::refuse_web_pages))
            .with_state(sender);
        let server = tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Self { address, calls, _server: AbortOnDropHandle::new(server) })
    }
}

async fn next(State(calls): State<Calls>) -> Response {
    let (sender, event) = oneshot::channel();
    let _ = calls.send(Call::Next(sender));
    let Ok(event) = event.await else { return StatusCode::INTERNAL_SERVER_ERROR.into_response() };
    let headers = [
        ("content-type", "application/json".to_owned()),
        ("lambda-runtime-aws-request-id", event.request),
        ("lambda-runtime-deadline-ms", event.deadline_ms.to_string()),
        ("lambda-runtime-invoked-function-arn", FUNCTION_ARN.to_owned()),
    ];
    (headers, event.payload).into_response()
}

async fn answer(State(calls): State<Calls>, Path((request, kind)): Path<(String, String)>, body: Body) -> Response {
    let outcome = match kind.as_str() {
        "response" => Outcome::Ok,
        "error" => Outcome::Error,
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    let (answer, response) = match payload::read(body, MAX_PAYLOAD).await {
        Ok(Some(body)) => (Answer { outcome, body }, accepted()),
        Ok(None) => {
            let message = format!("Response payload size exceeded maximum allowed payload size ({MAX_PAYLOAD} bytes).");
            let answer = Answer::failure(Outcome::Error, "Function.ResponseSizeTooLarge", &message);
            (answer, refusal(StatusCode::PAYLOAD_TOO_LARGE, "RequestEntityTooLarge", &message))
        }
        Err(error) => return refusal(StatusCode::BAD_REQUEST, "TruncatedHTTPRequest", &error.to_string()),
    };
    let (accepted, verdict) = oneshot::channel();
    let _ = calls.send(Call::Answer { request, answer, accepted });
    match verdict.await {
        Ok(()) => response,
        Err(_) => refusal(StatusCode::BAD_REQUEST, "InvalidRequestID", "Invalid request ID"),
    }
}

async fn init_error(State(calls): State<Calls>, body: Body) -> Response {
    let _ = calls.send(Call::InitError(to_bytes(body, MAX_PAYLOAD).await.unwrap_or_default()));
    accepted()
}

fn accepted() -> Response {
    (StatusCode::ACCEPTED, axum::Json(json!({"status": "OK"}))).into_response()
}

fn refusal(status: StatusCode, kind: &str, message: &str) -> Response {
    (status, axum::Json(json!({"errorType": kind, "errorMessage": message}))).into_response()
}
