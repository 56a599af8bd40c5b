//! A disk like Lambda's: nothing can be written but a small `/tmp`, which no one else sees.
//!
//! The machine's other files stand for the function's image, and can be read.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::null;

use libc::{AT_FDCWD, AT_RECURSIVE};

use super::namespaces::{checked, unshare};

const TMP: &str = "/tmp";

/// A file or folder of the machine that the sandbox has at the same path.
struct Mount {
    path: CString,
    /// The folders to make for it, outermost first.
    parents: Vec<CString>,
    is_folder: bool,
    is_writable: bool,
    /// A copy of it, taken before `/tmp` is covered.
    tree: libc::c_int,
}

pub(super) struct Disk {
    mounts: Vec<Mount>,
    tmp_options: CString,
    directory: CString,
}

impl Disk {
    pub fn new(shared: &[PathBuf], program: &Path, tmp_mb: u32) -> io::Result<Self> {
        let directory = std::env::current_dir()?;
        let mut named = vec![program.to_owned(), directory.clone()];
        named.extend(std::env::vars_os().flat_map(|(_, value)| Vec::from_iter(std::env::split_paths(&value))));
        // What the machine has in `/tmp` belongs to the image as far as the program is likely to need it.
        let entry = |path: &PathBuf| Some(Path::new(TMP).join(path.strip_prefix(TMP).ok()?.components().next()?));
        let image = BTreeSet::from_iter(named.iter().filter_map(entry).filter(|path| path.exists()));
        let all = image.iter().map(|path| (path, false)).chain(shared.iter().map(|path| (path, true)));
        Ok(Self {
            mounts: all.map(|(path, is_writable)| Mount::new(path, is_writable)).collect::<io::Result<_>>()?,
            tmp_options: CString::new(format!("size={tmp_mb}m"))?,
            directory: c_path(&directory)?,
        })
    }

    pub fn enter(&mut self) -> io::Result<()> {
        unshare(libc::CLONE_NEWNS)?;
        // SAFETY: the strings outlive the call.
        checked(unsafe { libc::mount(null(), c"/".as_ptr(), null(), libc::MS_REC | libc::MS_PRIVATE, null()) })?;
        self.mounts.iter_mut().filter(|mount| mount.is_writable).try_for_each(Mount::copy)?;
        make_read_only(c"/")?;
        self.mounts.iter_mut().filter(|mount| !mount.is_writable).try_for_each(Mount::copy)?;
        let (kind, options) = (c"tmpfs".as_ptr(), self.tmp_options.as_ptr().cast());
        // SAFETY: the same.
        checked(unsafe { libc::mount(kind, c"/tmp".as_ptr(), kind, 0, options) })?;
        self.mounts.iter().try_for_each(Mount::attach)?;
        // SAFETY: the same. Or else relative paths would go past the new mounts.
        checked(unsafe { libc::chdir(self.directory.as_ptr()) }).map(drop)
    }
}

impl Mount {
    fn new(path: &Path, is_writable: bool) -> io::Result<Self> {
        let mut parents = path.ancestors().skip(1).map(c_path).collect::<io::Result<Vec<_>>>()?;
        parents.reverse();
        Ok(Self { path: c_path(path)?, parents, is_folder: path.is_dir(), is_writable, tree: -1 })
    }

    fn copy(&mut self) -> io::Result<()> {
        let flags = libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | AT_RECURSIVE as libc::c_uint;
        // SAFETY: the string outlives the call.
        self.tree = checked(unsafe { libc::syscall(libc::SYS_open_tree, AT_FDCWD, self.path.as_ptr(), flags) })?;
        Ok(())
    }

    fn attach(&self) -> io::Result<()> {
        let (path, from_tree) = (self.path.as_ptr(), libc::MOVE_MOUNT_F_EMPTY_PATH);
        // SAFETY: the strings outlive the calls. Making what is there already fails, and does no harm.
        unsafe {
            for parent in &self.parents {
                libc::mkdir(parent.as_ptr(), 0o700);
            }
            if self.is_folder {
                libc::mkdir(path, 0o700);
            } else {
                libc::mknod(path, libc::S_IFREG | 0o600, 0);
            }
            checked(libc::syscall(libc::SYS_move_mount, self.tree, c"".as_ptr(), AT_FDCWD, path, from_tree)).map(drop)
        }
    }
}

/// With all that is mounted below it.
fn make_read_only(path: &CStr) -> io::Result<()> {
    let change = libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let size = size_of_val(&change);
    // SAFETY: both arguments outlive the call.
    checked(unsafe { libc::syscall(libc::SYS_mount_setattr, AT_FDCWD, path.as_ptr(), AT_RECURSIVE, &change, size) })
        .map(drop)
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}
