//! A stand-in that runs `bootstrap.py`, a bare HTTP client, and ways to look at processes.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sponge_local_cloud::{LocalCloud, Settings};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;

pub const INVOKE: &str = "POST /2015-03-31/functions/sponge/invocations";
pub const JSON: &str = "Host: localhost\r\nContent-Type: application/json";

/// Its sandboxes have the machine's disk, on which tests look for their folders.
pub fn settings() -> Settings {
    let bootstrap = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cloud/bootstrap.py");
    Settings { bootstrap: Some(bootstrap.into()), cold_start: 0.0, share: vec!["/".into()], ..Settings::default() }
}

pub async fn start(settings: Settings) -> (LocalCloud, Client) {
    let cloud = LocalCloud::start("127.0.0.1:0", settings).await.unwrap();
    let client = Client(cloud.address());
    (cloud, client)
}

/// A payload that keeps its invocation open.
pub fn forever() -> Value {
    json!({"until": "/dev/null/never"})
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    head: String,
    pub body: Value,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn refusal(&self) -> (u16, &str) {
        (self.status, self.header("x-amzn-errortype").unwrap())
    }

    pub fn function_error(&self) -> &str {
        assert_eq!((self.status, self.header("x-amz-function-error")), (200, Some("Unhandled")), "{self:?}");
        self.body["errorType"].as_str().unwrap()
    }
}

#[derive(Clone, Copy)]
pub struct Client(pub SocketAddr);

impl Client {
    pub async fn send(self, route: &str, headers: &str, body: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.0).await.unwrap();
        let length = body.len();
        let request =
            format!("{route} HTTP/1.1\r\n{headers}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}");
        stream.write_all(request.as_bytes()).await.unwrap();
        stream
    }

    pub async fn call(self, route: &str, headers: &str, body: &str) -> Reply {
        let mut text = String::new();
        self.send(route, headers, body).await.read_to_string(&mut text).await.unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        let body = serde_json::from_str(body).unwrap_or_default();
        Reply { status: head[9..12].parse().unwrap(), head: head.to_owned(), body }
    }

    pub async fn invoke(self, payload: Value) -> Reply {
        self.call(INVOKE, JSON, &payload.to_string()).await
    }

    /// The answer of an invocation that must succeed.
    pub async fn answer(self, payload: Value) -> Value {
        let reply = self.invoke(payload).await;
        assert_eq!((reply.status, reply.header("x-amz-function-error")), (200, None), "{reply:?}");
        reply.body
    }

    /// Returns once a sandbox is busy.
    pub async fn begin(self, payload: Value) -> JoinHandle<Reply> {
        let reply = tokio::spawn(self.invoke(payload));
        until(async || self.column("sandboxes", "state").await.contains(&json!("busy"))).await;
        reply
    }

    pub async fn column(self, table: &str, field: &str) -> Vec<Value> {
        let rows = self.call(&format!("GET /sponge/{table}"), JSON, "").await.body;
        rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
    }

    pub async fn faults(self, faults: Value) {
        assert_eq!(self.call("PUT /sponge/faults", JSON, &faults.to_string()).await.status, 200);
    }

    pub async fn strike(self, strike: Value) -> Value {
        let reply = self.call("POST /sponge/strike", JSON, &strike.to_string()).await;
        assert_eq!(reply.status, 200);
        reply.body["sandbox"].clone()
    }
}

pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        tokio::time::sleep(Duration::from_millis(3)).await;
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Process {
    Running,
    Stopped,
    Dead,
}

/// Waits for all of an answer's `family` to be in that state.
pub async fn until_family(answer: &Value, wanted: Process) {
    let state = |pid: &Value| {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
        match stat.rsplit_once(") ").map(|(_, rest)| &rest[..1]) {
            None | Some("Z" | "X") => Process::Dead,
            Some("T") => Process::Stopped,
            Some(_) => Process::Running,
        }
    };
    until(async || answer["family"].as_array().unwrap().iter().all(|pid| state(pid) == wanted)).await;
}

pub fn folder(answer: &Value) -> &std::path::Path {
    answer["folder"].as_str().unwrap().as_ref()
}
