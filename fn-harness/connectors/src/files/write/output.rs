//! A file that is being written. It is made at its first bytes, and leaves nothing if it is dropped unfinished.

use std::fs::{self, File};
use std::io::Write;

use anyhow::{Context, Result};
use sponge_native::wait;

use super::folder::{Folder, Rename};
use super::names::FileName;
use super::upload::Upload;
use crate::files::storage::Storage;

pub(super) struct Output<'a> {
    folder: &'a Folder,
    name: String,
    /// The name that it gets when it is finished.
    replaces: Option<String>,
    spares_equal: bool,
    open: Option<Open<'a>>,
    size: u64,
}

enum Open<'a> {
    File(File),
    Upload(Upload<'a>),
}

impl<'a> Output<'a> {
    /// A draft, which stays once it is finished.
    pub fn draft(folder: &'a Folder, name: String) -> Self {
        Self { folder, name, replaces: None, spares_equal: false, open: None, size: 0 }
    }

    /// A file that appears, or replaces another, once it is finished.
    pub fn replacing(folder: &'a Folder, file: &FileName, spares_equal: bool) -> Self {
        let (name, replaces) = match folder.storage {
            Storage::Local => (folder.names.only_draft(file), Some(folder.names.file(file))),
            Storage::Bucket(..) => (folder.names.file(file), None),
        };
        Self { folder, name, replaces, spares_equal, open: None, size: 0 }
    }

    /// The name that it has while it is written.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.size += bytes.len() as u64;
        self.try_write(bytes).with_context(|| self.failure())
    }

    fn failure(&self) -> String {
        format!("cannot write {}", self.folder.destination)
    }

    fn try_write(&mut self, bytes: &[u8]) -> Result<()> {
        let folder = self.folder;
        let open = match (&mut self.open, &folder.storage) {
            (Some(open), _) => open,
            (unopened, Storage::Local) => {
                folder.create_parent(&self.name)?;
                unopened.insert(Open::File(File::create(folder.path(&self.name))?))
            }
            (unopened, Storage::Bucket(objects, root)) => {
                unopened.insert(Open::Upload(Upload::new(&**objects, Storage::key(root, &folder.path(&self.name))?)))
            }
        };
        match open {
            Open::File(file) => file.write_all(bytes)?,
            Open::Upload(upload) => wait(upload.write(bytes))?,
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        if let Some(Open::File(file)) = &self.open {
            file.sync_all().with_context(|| self.failure())?;
            if let Some(to) = self.replaces.take() {
                self.folder.rename(&[Rename { from: self.name.clone(), to, size: self.size }], self.spares_equal)?;
            }
        }
        if let Some(Open::Upload(upload)) = &mut self.open {
            wait(upload.finish()).with_context(|| self.failure())?;
        }
        self.open = None;
        Ok(())
    }
}

impl Drop for Output<'_> {
    fn drop(&mut self) {
        match self.open.take() {
            Some(Open::File(_)) => drop(fs::remove_file(self.folder.path(&self.name))),
            Some(Open::Upload(upload)) => wait(upload.abort()),
            None => {}
        }
    }
}
