//! The right to make namespaces. Root has it, and any other user in a user namespace of their own.

use std::ffi::CStr;
use std::io;

/// The result of a system call.
pub(super) fn checked(result: impl Into<i64>) -> io::Result<libc::c_int> {
    let result = result.into();
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as libc::c_int) }
}

pub(super) fn unshare(namespace: libc::c_int) -> io::Result<()> {
    // SAFETY: it touches no memory of ours.
    checked(unsafe { libc::unshare(namespace) }).map(drop)
}

/// The process stays the same user. It loses the right again when it runs its program.
pub(super) struct User {
    is_root: bool,
    uid_map: String,
    gid_map: String,
}

impl User {
    pub fn current() -> Self {
        // SAFETY: they touch no memory of ours.
        let (uid, gid) = unsafe { (libc::geteuid(), libc::getegid()) };
        Self { is_root: uid == 0, uid_map: format!("{uid} {uid} 1"), gid_map: format!("{gid} {gid} 1") }
    }

    pub fn enter(&self) -> io::Result<()> {
        if self.is_root {
            return Ok(());
        }
        unshare(libc::CLONE_NEWUSER)?;
        write(c"/proc/self/setgroups", "deny")?;
        write(c"/proc/self/uid_map", &self.uid_map)?;
        write(c"/proc/self/gid_map", &self.gid_map)
    }
}

fn write(path: &CStr, text: &str) -> io::Result<()> {
    // SAFETY: both arguments outlive the calls.
    unsafe {
        let file = checked(libc::open(path.as_ptr(), libc::O_WRONLY | libc::O_CLOEXEC))?;
        checked(libc::write(file, text.as_ptr().cast(), text.len()) as i64)?;
        checked(libc::close(file)).map(drop)
    }
}
