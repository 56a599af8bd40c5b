//! Sees that no process or folder outlives the stand-in, however that ends.

use std::collections::HashSet;
use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::tree::{self, Pid};

pub(crate) struct Reaper(Mutex<Option<Tracked>>);

struct Tracked {
    sessions: HashSet<Pid>,
    /// Cleans up when its standard input closes, which happens even if this process is killed.
    watchdog: std::process::Child,
    root: TempDir,
}

impl Tracked {
    fn tell(&mut self, change: char, session: Pid) {
        if let Some(input) = &mut self.watchdog.stdin {
            let _ = input.write_all(format!("{change} {session}\n").as_bytes());
        }
    }
}

impl Reaper {
    pub fn start() -> io::Result<Self> {
        raise_file_limit();
        let root =
            tempfile::Builder::new().prefix("sponge-cloud-").permissions(Permissions::from_mode(0o700)).tempdir()?;
        let watchdog = std::process::Command::new("/bin/sh")
            .args(["-c", include_str!("watchdog.sh"), "sponge-watchdog"])
            .arg(root.path())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self(Mutex::new(Some(Tracked { sessions: HashSet::new(), watchdog, root }))))
    }

    pub fn folder(&self) -> io::Result<TempDir> {
        let tracked = self.0.lock();
        tempfile::Builder::new().prefix("").tempdir_in(&tracked.as_ref().ok_or_else(closed)?.root)
    }

    /// Starts a process as the leader of a new session.
    pub fn spawn(&self, command: &mut Command) -> io::Result<(Child, Pid)> {
        // SAFETY: the closure only makes system calls that are safe between fork and exec.
        unsafe {
            command.pre_exec(|| {
                // Orphans then stay in its tree, and freeze with it.
                #[cfg(target_os = "linux")]
                libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong);
                if libc::setsid() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
            })
        };
        let mut tracked = self.0.lock();
        let tracked = tracked.as_mut().ok_or_else(closed)?;
        let child = command.spawn()?;
        let pid = child.id().ok_or_else(|| io::Error::other("the process has no id"))? as Pid;
        tracked.sessions.insert(pid);
        tracked.tell('+', pid);
        Ok((child, pid))
    }

    /// Kills what `spawn` started, and all that came of it. Does nothing the second time.
    pub fn kill(&self, session: Pid) {
        if let Some(tracked) = &mut *self.0.lock()
            && tracked.sessions.remove(&session)
        {
            tree::kill(&[session]);
            tracked.tell('-', session);
        }
    }

    /// Kills everything, removes the folders and refuses to start more.
    pub fn close(&self) {
        let Some(mut tracked) = self.0.lock().take() else { return };
        let sessions: Vec<_> = tracked.sessions.drain().collect();
        tree::kill(&sessions);
        sessions.iter().for_each(|&session| tracked.tell('-', session));
        // Waiting closes its input.
        let _ = tracked.watchdog.wait();
    }
}

fn closed() -> io::Error {
    io::Error::other("the local cloud has stopped")
}

/// A busy sandbox takes seven descriptors here, and the usual soft limit is 1,024.
fn raise_file_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls use only `limit`, which outlives them.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_cur.max(limit.rlim_max.min(10_240));
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}
