//! The working folder of a service or a worker. One that a killed process has left behind is removed by the next.

use std::fs::{DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::TempDir;

const PREFIX: &str = "beam-sponge-";
const LOCK: &str = "lock";
/// The folders hold jobs' options, code and data.
const OWNER_ONLY: u32 = 0o700;

pub struct WorkingFolder {
    pub folder: TempDir,
    _lock: File,
}

impl WorkingFolder {
    /// In `--data-dir`, or else in the system's temporary folder.
    pub fn within(data_dir: Option<&Path>) -> Result<Self> {
        let parent = std::path::absolute(data_dir.map_or_else(std::env::temp_dir, Into::into))?;
        Self::create(&parent).with_context(|| format!("cannot create a folder in {}", parent.display()))
    }

    fn create(parent: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(parent)?;
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(OWNER_ONLY))
            .tempdir_in(parent)?;
        // It gets its name only once it is held. A file system without locks just never tidies.
        let draft = folder.path().join("draft");
        let lock = File::create(&draft)?;
        if lock.try_lock().is_ok() {
            std::fs::rename(draft, folder.path().join(LOCK))?;
        }
        remove_abandoned(parent, folder.path().metadata()?.uid());
        Ok(Self { folder, _lock: lock })
    }
}

/// The system's temporary folder has other users' folders too, and may have their links.
fn remove_abandoned(parent: &Path, user: u32) {
    for entry in parent.read_dir().into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(|it| it.is_dir() && it.uid() == user)
            && File::open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok())
        {
            let _ = std::fs::remove_dir_all(entry.path());
        }
    }
}
