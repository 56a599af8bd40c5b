//! Signals for a process and all of its descendants, whatever their process groups.

use std::collections::HashSet;

pub(crate) type Pid = libc::pid_t;

/// Stops the roots and their descendants, and returns them all, parents first.
pub(crate) fn freeze(roots: &[Pid]) -> Vec<Pid> {
    let (mut stopped, mut seen) = (Vec::new(), HashSet::new());
    // A signal takes a moment to land, in which a process can still fork. So walk until a walk finds nothing new.
    loop {
        let known = stopped.len();
        let mut pending = roots.to_vec();
        while let Some(pid) = pending.pop() {
            if seen.insert(pid) {
                signal(pid, libc::SIGSTOP);
                stopped.push(pid);
            }
            pending.extend(children(pid));
        }
        if stopped.len() == known {
            return stopped;
        }
    }
}

/// Resumes what `freeze` returned. Children go first, so that none is reaped, and its id reused, before its turn.
pub(crate) fn thaw(stopped: &[Pid]) {
    stopped.iter().rev().for_each(|&pid| signal(pid, libc::SIGCONT));
}

/// Kills the members of these sessions, which finds the orphans of a dead leader, and all of their descendants.
pub(crate) fn kill(sessions: &[Pid]) {
    let mut members = processes();
    // SAFETY: `getsid` touches no memory of ours.
    members.retain(|&pid| sessions.contains(&unsafe { libc::getsid(pid) }));
    freeze(&members).iter().rev().for_each(|&pid| signal(pid, libc::SIGKILL));
}

/// The bytes that a process and its descendants have in memory, without mapped files. 0 where there is no `/proc`.
pub(crate) fn own_memory(root: Pid) -> u64 {
    let Ok(status) = std::fs::read_to_string(format!("/proc/{root}/status")) else { return 0 };
    let field = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB"));
    let kilobytes: u64 = field.and_then(|number| number.parse().ok()).unwrap_or(0);
    1024 * kilobytes + children(root).into_iter().map(own_memory).sum::<u64>()
}

fn signal(pid: Pid, signal: libc::c_int) {
    // SAFETY: `kill` touches no memory of ours.
    unsafe { libc::kill(pid, signal) };
}

fn pids(text: &str) -> Vec<Pid> {
    text.split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}

#[cfg(target_os = "linux")]
fn numbered_entries(folder: &str) -> Vec<Pid> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

#[cfg(target_os = "linux")]
fn processes() -> Vec<Pid> {
    numbered_entries("/proc")
}

#[cfg(target_os = "linux")]
fn children(pid: Pid) -> Vec<Pid> {
    use std::fs::{exists, read_to_string};
    use std::sync::LazyLock;

    static LISTED: LazyLock<bool> = LazyLock::new(|| exists("/proc/thread-self/children").unwrap_or(false));
    if *LISTED {
        let list = |thread| read_to_string(format!("/proc/{pid}/task/{thread}/children")).unwrap_or_default();
        return numbered_entries(&format!("/proc/{pid}/task")).into_iter().flat_map(|id| pids(&list(id))).collect();
    }
    // A kernel built without those lists.
    let parent = |child: Pid| {
        let stat = read_to_string(format!("/proc/{child}/stat")).ok()?;
        stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
    };
    processes().into_iter().filter(|&child| parent(child) == Some(pid)).collect()
}

#[cfg(not(target_os = "linux"))]
fn listed_by(program: &str, arguments: &[&str]) -> Vec<Pid> {
    let output = std::process::Command::new(program).args(arguments).output();
    output.map(|output| pids(&String::from_utf8_lossy(&output.stdout))).unwrap_or_default()
}

#[cfg(not(target_os = "linux"))]
fn processes() -> Vec<Pid> {
    listed_by("ps", &["-A", "-o", "pid="])
}

#[cfg(not(target_os = "linux"))]
fn children(pid: Pid) -> Vec<Pid> {
    listed_by("pgrep", &["-P", &pid.to_string()])
}
