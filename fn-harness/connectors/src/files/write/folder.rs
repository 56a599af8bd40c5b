//! The folder that a sink writes to, on this machine or in S3. Its errors are outages: another attempt may succeed.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use sponge_native::wait;

use super::encode::Format;
use super::names::{FileName, Kind, Names};
use super::upload::Upload;
use crate::files::storage::Storage;

/// The objects that are renamed at once.
const RENAMES: usize = 16;
/// S3 copies no larger object in one request.
const MOST_COPIED_BYTES: u64 = 5 << 30;
/// A larger one is read in pieces of this size.
const PIECE_BYTES: u64 = 64 << 20;

pub(super) struct Folder {
    storage: Storage,
    /// Empty, or with a slash at its end.
    path: String,
    pub names: Names,
    /// The prefix with the extension, which says where a sink's files go.
    pub destination: String,
}

/// Something of the sink's own naming.
pub(super) struct Entry {
    pub name: String,
    pub kind: Kind,
    pub size: u64,
}

pub(super) struct Rename {
    pub from: String,
    pub to: String,
    pub size: u64,
}

impl Folder {
    pub fn of(prefix: &str, format: Format) -> Result<Self> {
        let (path, base) = prefix.split_at(prefix.rfind('/').map_or(0, |slash| slash + 1));
        anyhow::ensure!(!path.ends_with("://"), "the path names no key: write s3://BUCKET/KEY");
        Ok(Self {
            storage: Storage::of(prefix)?,
            path: path.into(),
            names: Names::new(base, format.extension())?,
            destination: format!("{prefix}*.{}", format.extension()),
        })
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}{name}", self.path)
    }

    fn directory(&self) -> &Path {
        Path::new(if self.path.is_empty() { "." } else { &self.path })
    }

    pub fn list(&self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut list = || match &self.storage {
            Storage::Local => {
                for item in unless_missing(fs::read_dir(self.directory()))?.into_iter().flatten() {
                    let item = item?;
                    if let Ok(name) = item.file_name().into_string()
                        && let Some(kind) = self.names.parse(&name)
                        && let Some(file) = unless_missing(item.metadata())?.filter(|it| !it.is_dir())
                    {
                        entries.push(Entry { name, kind, size: file.len() });
                    }
                }
                anyhow::Ok(())
            }
            Storage::Bucket(objects, root) => {
                for object in wait(objects.list_with_delimiter(Some(&Storage::key(root, &self.path)?)))?.objects {
                    let (name, size) = (object.location.filename().unwrap_or_default(), object.size);
                    entries.extend(self.names.parse(name).map(|kind| Entry { name: name.into(), kind, size }));
                }
                Ok(())
            }
        };
        list().with_context(|| format!("cannot list {}", self.destination))?;
        Ok(entries)
    }

    /// What is gone already is no error.
    pub fn remove(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let paths = Vec::from_iter(names.into_iter().map(|name| self.path(&name)));
        let remove = || match &self.storage {
            _ if paths.is_empty() => anyhow::Ok(()),
            Storage::Local => {
                for path in &paths {
                    unless_missing(fs::remove_file(path))?;
                }
                Ok(self.sync()?)
            }
            Storage::Bucket(objects, root) => {
                let keys = paths.iter().map(|path| Storage::key(root, path)).collect::<Result<Vec<_>>>()?;
                Ok(wait(objects.delete_stream(stream::iter(keys).map(Ok).boxed()).try_collect::<Vec<_>>()).map(drop)?)
            }
        };
        remove().with_context(|| format!("cannot remove files of {}", self.destination))
    }

    /// Makes the names in a local folder outlast a loss of power.
    fn sync(&self) -> io::Result<()> {
        unless_missing(File::open(self.directory()))?.map_or(Ok(()), |folder| folder.sync_all())
    }

    /// Each replaces a file at one stroke. With `spares_equal`, a local file that has the same bytes stays as it is.
    pub fn rename(&self, renames: &[Rename], spares_equal: bool) -> Result<()> {
        let rename = || match &self.storage {
            Storage::Local => {
                for Rename { from, to, size } in renames {
                    let (from, to) = (self.path(from), self.path(to));
                    let may_be_equal = spares_equal && fs::metadata(&to).is_ok_and(|old| old.len() == *size);
                    if may_be_equal && fs::read(&from)? == fs::read(&to)? {
                        fs::remove_file(from)?;
                    } else {
                        fs::rename(from, to)?;
                    }
                }
                Ok(self.sync()?)
            }
            Storage::Bucket(objects, root) => {
                let rename = |Rename { from, to, size }: &Rename| {
                    let (from, to, size) = (self.path(from), self.path(to), *size);
                    async move {
                        let (from, to) = (Storage::key(root, &from)?, Storage::key(root, &to)?);
                        if size <= MOST_COPIED_BYTES {
                            return Ok(objects.rename(&from, &to).await?);
                        }
                        copy_large(&**objects, &from, &to, size).await?;
                        anyhow::Ok(objects.delete(&from).await?)
                    }
                };
                wait(stream::iter(renames).map(Ok).try_for_each_concurrent(RENAMES, rename))
            }
        };
        rename().with_context(|| format!("cannot publish {}", self.destination))
    }

    /// Claims a run for `owner`, unless it has a claim already. Returns whether the claim is now `owner`'s.
    pub fn claim(&self, run: u64, owner: &str) -> Result<bool> {
        let path = self.path(&self.names.claim(run));
        let create = || match &self.storage {
            Storage::Local => {
                fs::create_dir_all(self.directory())?;
                let mut file = match File::create_new(&path) {
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(()),
                    file => file?,
                };
                let written = file.write_all(owner.as_bytes()).and_then(|()| file.sync_all());
                written.inspect_err(|_| drop(fs::remove_file(&path)))?;
                anyhow::Ok(self.sync()?)
            }
            Storage::Bucket(objects, root) => {
                let key = Storage::key(root, &path)?;
                match wait(objects.put_opts(&key, owner.to_owned().into(), PutMode::Create.into())) {
                    Ok(_) | Err(object_store::Error::AlreadyExists { .. }) => Ok(()),
                    Err(error) => Err(error.into()),
                }
            }
        };
        create().with_context(|| format!("cannot write {}", self.destination))?;
        Ok(self.holder_of(run)?.is_some_and(|holder| holder == owner))
    }

    /// The owner of the claim to a run.
    pub fn holder_of(&self, run: u64) -> Result<Option<String>> {
        let path = self.path(&self.names.claim(run));
        let read = || match &self.storage {
            Storage::Local => anyhow::Ok(unless_missing(fs::read(&path))?),
            Storage::Bucket(objects, root) => match wait(objects.get(&Storage::key(root, &path)?)) {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                object => Ok(Some(wait(object?.bytes())?.into())),
            },
        };
        Ok(read().with_context(|| format!("cannot read {path}"))?.map(|it| String::from_utf8_lossy(&it).into()))
    }

    /// A draft, which stays once it is finished.
    pub fn create(&self, draft: String) -> Output<'_> {
        Output { folder: self, name: draft, replaces: None, spares_equal: false, open: None, size: 0 }
    }

    /// A file that appears, or replaces another, once it is finished.
    pub fn replace(&self, file: &FileName, spares_equal: bool) -> Output<'_> {
        let (name, replaces) = match self.storage {
            Storage::Local => (self.names.only_draft(file), Some(self.names.file(file))),
            Storage::Bucket(..) => (self.names.file(file), None),
        };
        Output { folder: self, name, replaces, spares_equal, open: None, size: 0 }
    }
}

async fn copy_large(objects: &dyn ObjectStore, from: &Key, to: &Key, size: u64) -> Result<()> {
    let mut upload = Upload::begin(objects, to).await?;
    let copy = async {
        for start in (0..size).step_by(PIECE_BYTES as usize) {
            upload.write(&objects.get_range(from, start..size.min(start + PIECE_BYTES)).await?).await?;
        }
        upload.finish().await
    };
    let copied = copy.await;
    if copied.is_err() {
        upload.abort().await;
    }
    copied
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// A file that is being written. It is made at its first bytes, and leaves nothing if it is dropped unfinished.
pub(super) struct Output<'a> {
    folder: &'a Folder,
    name: String,
    /// The name that it gets when it is finished.
    replaces: Option<String>,
    spares_equal: bool,
    open: Option<Open>,
    size: u64,
}

enum Open {
    File(File),
    Upload(Upload),
}

impl Output<'_> {
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.size += bytes.len() as u64;
        self.try_write(bytes).with_context(|| self.failure())
    }

    fn failure(&self) -> String {
        format!("cannot write {}", self.folder.destination)
    }

    fn try_write(&mut self, bytes: &[u8]) -> Result<()> {
        let open = match (&mut self.open, &self.folder.storage) {
            (Some(open), _) => open,
            (unopened, Storage::Local) => {
                fs::create_dir_all(self.folder.directory())?;
                unopened.insert(Open::File(File::create(self.folder.path(&self.name))?))
            }
            (unopened, Storage::Bucket(objects, root)) => {
                let key = Storage::key(root, &self.folder.path(&self.name))?;
                unopened.insert(Open::Upload(wait(Upload::begin(&**objects, &key))?))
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
            let rename = self.replaces.take().map(|to| Rename { from: self.name.clone(), to, size: self.size });
            self.folder.rename(rename.as_slice(), self.spares_equal)?;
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
