//! A child process that takes its own children with it.

use std::ffi::OsString;
use std::io;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::{Child, Command};

pub(crate) struct Process {
    program: OsString,
    child: Child,
    #[cfg(unix)]
    group: Option<u32>,
}

impl Process {
    /// Starts it in a group of its own, which also keeps the terminal's Ctrl-C from it.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        #[cfg(unix)]
        command.process_group(0);
        let child = command.stdin(Stdio::null()).kill_on_drop(true).spawn()?;
        Ok(Self {
            program: command.as_std().get_program().into(),
            #[cfg(unix)]
            group: child.id(),
            child,
        })
    }

    /// Waits for its end, and describes that.
    pub async fn exited(&mut self) -> String {
        let how = self.child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
        format!("The SDK process {:?} ended ({how})", self.program)
    }

    /// Gives it `grace` to exit by itself, then kills whatever is left of its group.
    pub async fn stop(mut self, grace: Duration) {
        let _ = tokio::time::timeout(grace, self.child.wait()).await;
        self.kill_group();
        let _ = self.child.kill().await;
    }

    fn kill_group(&mut self) {
        #[cfg(unix)]
        if let Some(group) = self.group.take() {
            // SAFETY: `killpg` touches no memory of ours.
            unsafe { libc::killpg(group as libc::pid_t, libc::SIGKILL) };
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill_group();
    }
}
