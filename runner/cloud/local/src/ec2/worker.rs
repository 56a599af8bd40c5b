//! What runs on a VM of the stand-in. Its user data is read for the worker's flags, and is never executed.

use std::io;
use std::process::Stdio;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, put};
use axum::serve::Listener;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use crate::listener::GuardedListener;
use crate::pool::Pool;
use crate::reaper::Reaper;
use crate::sandbox::without_aws;
use crate::tree::Pid;
use crate::{is_loopback, split_address};

const PASSED_ON: [&str; 5] = ["--coordinator", "--machine", "--slots", "--give-up-after", "--join-token"];

pub(super) struct Worker {
    flags: Vec<String>,
}

/// Kills a worker and its SDKs when it is dropped.
struct Running<'a>(&'a Reaper, Pid);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.kill(self.1);
    }
}

impl Worker {
    pub fn of(user_data: &str) -> Result<Self, &'static str> {
        let script = STANDARD.decode(user_data).map_err(|_| "Invalid BASE64 encoding of user data")?;
        let script = String::from_utf8_lossy(&script);
        let (_, command) =
            script.split_once(" beam-sponge worker ").ok_or("The stand-in runs only Sponge's workers")?;
        let flags = command
            .split_whitespace()
            .filter_map(|word| word.split_once('='))
            .filter(|(name, _)| PASSED_ON.contains(name));
        let flags: Vec<_> = flags.map(|(name, value)| (name, value.trim_matches('\''))).collect();
        let is_near = |address| split_address(address).is_some_and(|(host, _)| is_loopback(host));
        if flags.iter().any(|(name, value)| *name == "--coordinator" && !is_near(value)) {
            return Err("The VMs of the stand-in dial only loopback");
        }
        Ok(Self { flags: flags.iter().map(|(name, value)| format!("{name}={value}")).collect() })
    }

    /// Until the worker ends. It has instance metadata of its own, which tell of the `notice`.
    pub async fn run(self, pool: &Pool, notice: CancellationToken, started: impl FnOnce(Pid)) -> io::Result<()> {
        let (reaper, program) = (&*pool.reaper, pool.settings.vm_program.as_ref());
        let (listener, folder) = (GuardedListener::bind("127.0.0.1:0").await?, reaper.folder()?);
        let mut command = Command::new(program.map_or_else(std::env::current_exe, std::path::absolute)?);
        without_aws(&mut command)
            .arg("worker")
            .args(self.flags)
            .arg(format!("--spot-notices=http://{}", listener.local_addr()?))
            .env("TMPDIR", folder.path())
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        let (mut child, pid) = reaper.spawn(&mut command)?;
        let _running = Running(reaper, pid);
        started(pid);
        tokio::select! {
            status = child.wait() => status.map(drop),
            served = axum::serve(listener, metadata(notice)) => served,
        }
    }
}

fn metadata(notice: CancellationToken) -> Router {
    let action =
        async move || notice.is_cancelled().then_some(r#"{"action": "terminate"}"#).ok_or(StatusCode::NOT_FOUND);
    Router::new()
        .route("/latest/api/token", put(async || ([("x-aws-ec2-metadata-token-ttl-seconds", "21600")], "token")))
        .route("/latest/meta-data/spot/instance-action", get(action))
}
