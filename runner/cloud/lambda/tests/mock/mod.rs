//! A Lambda endpoint on loopback that gives set answers.
#![allow(dead_code, reason = "each test program uses a part")]

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use sponge_provider::{Finding, Verdict};
use tokio::net::TcpListener;

pub struct Mock {
    pub url: String,
    requests: Arc<Mutex<Vec<(Parts, Bytes)>>>,
}

impl Mock {
    /// Answers each request by its path.
    pub async fn start(answer: impl Fn(&str) -> Response + Clone + Send + Sync + 'static) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = requests.clone();
        let handle = async move |head: Parts, body: Bytes| {
            let response = answer(head.uri.path());
            seen.lock().expect("not poisoned").push((head, body));
            response
        };
        Self { url: serve(Router::new().fallback(handle)).await, requests }
    }

    /// Has a well configured function in an ample account, but for the fields in `changes`.
    pub async fn configured(changes: Value) -> Self {
        let mut both = json!({
            "State": "Active",
            "LastUpdateStatus": "Successful",
            "MemorySize": 1769,
            "Timeout": 900,
            "EphemeralStorage": {"Size": 2048},
            "VpcConfig": {"SubnetIds": ["subnet-1", "subnet-2"]},
            "AccountLimit": {"ConcurrentExecutions": 1000, "UnreservedConcurrentExecutions": 1000},
        });
        for (name, value) in changes.as_object().expect("an object") {
            both[name] = value.clone();
        }
        Self::start(move |_| both.to_string().into_response()).await
    }

    pub fn take_requests(&self) -> Vec<(Parts, Bytes)> {
        std::mem::take(&mut self.requests.lock().expect("not poisoned"))
    }
}

/// Returns the URL.
pub async fn serve(router: Router) -> String {
    let socket = tokio::net::TcpSocket::new_v4().expect("a socket");
    socket.bind(([127, 0, 0, 1], 0).into()).expect("a free port");
    let listener: TcpListener = socket.listen(1024).expect("a listener");
    let url = format!("http://{}", listener.local_addr().expect("an address"));
    tokio::spawn(async { axum::serve(listener, router).await });
    url
}

/// An error of the API, without a type if `code` is empty.
pub fn refusal(status: u16, code: &str, body: &str) -> Response {
    let mut headers = HeaderMap::new();
    if !code.is_empty() {
        headers.insert("x-amzn-errortype", code.parse().expect("a header"));
    }
    (StatusCode::from_u16(status).expect("a status"), headers, body.to_owned()).into_response()
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}

/// Exactly one finding is not fine.
#[track_caller]
pub fn assert_complains(findings: &[Finding], verdict: Verdict, parts: &[&str]) {
    let complaints: Vec<_> = findings.iter().filter(|finding| finding.verdict != Verdict::Fine).collect();
    assert!(matches!(complaints[..], [only] if only.verdict == verdict), "{findings:#?}");
    assert_mentions(&complaints[0].text, parts);
}
