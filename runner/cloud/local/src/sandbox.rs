//! One running bootstrap, with its descendants, its Runtime API and its folder.

use std::io;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use tokio::process::{Child, Command};
use tokio::sync::oneshot;

use crate::isolation::{Doors, Isolation};
use crate::reaper::Reaper;
use crate::runtime_api::{Event, RuntimeApi};
use crate::tree::{self, Pid};
use crate::{FUNCTION, Settings};

/// Dropping it kills its processes.
pub(crate) struct Sandbox {
    pub pid: Pid,
    pub child: Child,
    pub api: RuntimeApi,
    /// The runtime's open request for its next invocation.
    pub waiting: Option<oneshot::Sender<Event>>,
    /// Set if it has no route out.
    pub doors: Option<Doors>,
    stopped: Vec<Pid>,
    reaper: Arc<Reaper>,
}

impl Sandbox {
    /// `folder` is its temporary one, unless it has a disk of its own.
    pub async fn start(
        id: u64,
        folder: &Path,
        settings: &Settings,
        isolation: &Isolation,
        no_route: bool,
        reaper: &Arc<Reaper>,
    ) -> io::Result<Self> {
        let api = RuntimeApi::start().await?;
        let program = settings.bootstrap.as_ref().map_or_else(std::env::current_exe, std::path::absolute)?;
        let mut command = Command::new(&program);
        if settings.bootstrap.is_none() {
            command.arg("function");
        }
        without_aws(&mut command)
            .env("AWS_LAMBDA_RUNTIME_API", api.address.to_string())
            .env("AWS_LAMBDA_FUNCTION_NAME", FUNCTION)
            .env("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST")
            .env("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", settings.memory_mb.to_string())
            .env("AWS_LAMBDA_INITIALIZATION_TYPE", "on-demand")
            .env("AWS_LAMBDA_LOG_GROUP_NAME", format!("/aws/lambda/{FUNCTION}"))
            .env("AWS_LAMBDA_LOG_STREAM_NAME", format!("sandbox-{id}"))
            .env("AWS_REGION", "us-east-1")
            .env("AWS_DEFAULT_REGION", "us-east-1")
            .env("LAMBDA_TASK_ROOT", program.parent().unwrap_or(&program))
            .env("TMPDIR", if isolation.has_own_disk() { Path::new("/tmp") } else { folder })
            .stdin(Stdio::null())
            .stdout(io::stderr());
        let open_doors = isolation.confine(&mut command, no_route.then_some(api.address))?;
        let (child, pid) = reaper.spawn(&mut command)?;
        let mut sandbox =
            Self { pid, child, api, waiting: None, doors: None, stopped: Vec::new(), reaper: reaper.clone() };
        sandbox.doors = open_doors.map(|open| open()).transpose()?;
        Ok(sandbox)
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub fn is_frozen(&self) -> bool {
        !self.stopped.is_empty()
    }

    pub fn freeze(&mut self) {
        if !self.is_frozen() {
            self.stopped = tree::freeze(&[self.pid]);
        }
    }

    pub fn thaw(&mut self) {
        tree::thaw(&std::mem::take(&mut self.stopped));
    }

    /// Kills its processes and reaps the bootstrap.
    pub async fn end(mut self) {
        self.reaper.kill(self.pid);
        let _ = self.child.wait().await;
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.reaper.kill(self.pid);
    }
}

/// Leaves a process no way to the user's account. Credentials, and the ways to find them, all have one prefix.
pub(crate) fn without_aws(command: &mut Command) -> &mut Command {
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_")) {
        command.env_remove(name);
    }
    command.env("AWS_EC2_METADATA_DISABLED", "true")
}
