//! The folder that a sink writes to, on this machine or in a bucket. Its errors are outages: another attempt may succeed.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use sponge_native::wait;

use super::format::Format;
use super::names::{Kind, Names, split_at_last_slash};
use super::upload::Upload;
use crate::files::storage::Storage;

/// The objects that are renamed at once.
const RENAMES: usize = 16;
/// S3 copies no larger object in one request.
const MOST_COPIED_BYTES: u64 = 5 << 30;
/// A larger one is read in pieces of this size.
const PIECE_BYTES: u64 = 64 << 20;

pub(super) struct Folder {
    pub storage: Storage,
    /// Empty, or with a slash at its end.
    path: String,
    is_partitioned: bool,
    pub names: Names,
    /// The prefix with the extension, which says where a sink's files go.
    pub destination: String,
}

/// Something of the sink's own naming.
pub(super) struct Entry {
    /// With the folders of its partition.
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
    /// `prefix` is what the names begin with or, for a table that `is_partitioned`, its folder.
    pub fn of(prefix: &str, format: Format, is_partitioned: bool) -> Result<Self> {
        anyhow::ensure!(!(is_partitioned && prefix.is_empty()), "path is empty");
        let (path, names, pattern) = if is_partitioned {
            (format!("{}/", prefix.strip_suffix('/').unwrap_or(prefix)), Names::of_table(format)?, "**/part".to_owned())
        } else {
            let (path, base) = split_at_last_slash(prefix);
            (path.to_owned(), Names::of_prefix(base, format)?, base.to_owned())
        };
        anyhow::ensure!(!path.ends_with("://"), "the path names no key: write {path}BUCKET/KEY");
        let destination = format!("{path}{pattern}*.{}", format.extension());
        Ok(Self { storage: Storage::of(prefix)?, path, is_partitioned, names, destination })
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}{name}", self.path)
    }

    /// The local folder of a partition, or with no partition the sink's own.
    fn directory(&self, partition: &str) -> PathBuf {
        Path::new(if self.path.is_empty() { "." } else { &self.path }).join(partition)
    }

    /// Whether a folder of this name may have files of the sink's. Its columns may have changed since they were written.
    fn is_partition(&self, name: &str) -> bool {
        self.is_partitioned && name.contains('=') && !name.starts_with(['.', '='])
    }

    pub fn list(&self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let listed = match &self.storage {
            Storage::Local => self.list_directory("", &mut entries),
            Storage::Bucket(objects, root) => self.list_objects(&**objects, root, &mut entries),
        };
        listed.with_context(|| format!("cannot list {}", self.destination))?;
        Ok(entries)
    }

    fn list_directory(&self, partition: &str, entries: &mut Vec<Entry>) -> Result<()> {
        for item in unless_missing(fs::read_dir(self.directory(partition)))?.into_iter().flatten() {
            let item = item?;
            let Ok(own_name) = item.file_name().into_string() else { continue };
            let name = format!("{partition}{own_name}");
            if self.is_partition(&own_name) && item.path().is_dir() {
                self.list_directory(&format!("{name}/"), entries)?;
            } else if let Some(kind) = self.names.parse(&name)
                && let Some(file) = unless_missing(item.metadata())?.filter(|it| !it.is_dir())
            {
                entries.push(Entry { name, kind, size: file.len() });
            }
        }
        Ok(())
    }

    fn list_objects(&self, objects: &dyn ObjectStore, root: &str, entries: &mut Vec<Entry>) -> Result<()> {
        let key = Storage::key(root, &self.path)?;
        let found = match self.is_partitioned {
            true => wait(objects.list(Some(&key)).try_collect())?,
            false => wait(objects.list_with_delimiter(Some(&key)))?.objects,
        };
        for object in found {
            let path = format!("{root}{}", object.location);
            if let Some(name) = path.strip_prefix(&self.path)
                && split_at_last_slash(name).0.split_terminator('/').all(|folder| self.is_partition(folder))
                && let Some(kind) = self.names.parse(name)
            {
                entries.push(Entry { name: name.into(), kind, size: object.size });
            }
        }
        Ok(())
    }

    /// What is gone already is no error.
    pub fn remove(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let names = Vec::from_iter(names);
        let remove = || match &self.storage {
            _ if names.is_empty() => anyhow::Ok(()),
            Storage::Local => {
                for name in &names {
                    unless_missing(fs::remove_file(self.path(name)))?;
                }
                Ok(self.sync(&names)?)
            }
            Storage::Bucket(objects, root) => {
                let keys = names.iter().map(|name| Storage::key(root, &self.path(name))).collect::<Result<Vec<_>>>()?;
                for outcome in wait(objects.delete_stream(stream::iter(keys).map(Ok).boxed()).collect::<Vec<_>>()) {
                    if !matches!(outcome, Err(object_store::Error::NotFound { .. })) {
                        outcome?;
                    }
                }
                Ok(())
            }
        };
        remove().with_context(|| format!("cannot remove files of {}", self.destination))
    }

    /// Removes the local folders of partitions that hold nothing. A bucket has no such folders.
    pub fn remove_empty_partitions(&self) -> Result<()> {
        if !self.is_partitioned || !matches!(self.storage, Storage::Local) {
            return Ok(());
        }
        self.prune(&self.directory("")).with_context(|| format!("cannot list {}", self.destination))
    }

    fn prune(&self, directory: &Path) -> io::Result<()> {
        for item in unless_missing(fs::read_dir(directory))?.into_iter().flatten() {
            let item = item?;
            if item.file_type()?.is_dir() && self.is_partition(&item.file_name().to_string_lossy()) {
                self.prune(&item.path())?;
                // This fails for one that has something in it.
                drop(fs::remove_dir(item.path()));
            }
        }
        Ok(())
    }

    /// Makes finished drafts outlast a loss of power.
    pub fn keep(&self, drafts: &[String]) -> Result<()> {
        match self.storage {
            Storage::Local => self.sync(drafts).with_context(|| format!("cannot write {}", self.destination)),
            Storage::Bucket(..) => Ok(()),
        }
    }

    /// Makes it outlast a loss of power that these local names have come or gone, and the folders that lead to them.
    fn sync<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> io::Result<()> {
        let mut partitions = BTreeSet::new();
        for name in names {
            partitions.insert("");
            partitions.extend(name.match_indices('/').map(|(slash, _)| &name[..slash]));
        }
        for partition in partitions {
            unless_missing(File::open(self.directory(partition)))?.map_or(Ok(()), |folder| folder.sync_all())?;
        }
        Ok(())
    }

    /// Makes the local folder that `name` is in.
    pub fn create_parent(&self, name: &str) -> io::Result<()> {
        fs::create_dir_all(self.directory(split_at_last_slash(name).0))
    }

    /// Each replaces a file at one stroke. With `spares_equal`, a local file that has the same bytes stays as it is.
    pub fn rename(&self, renames: &[Rename], spares_equal: bool) -> Result<()> {
        let rename = || match &self.storage {
            Storage::Local => {
                for Rename { from, to, size } in renames {
                    self.create_parent(to)?;
                    let (from, to) = (self.path(from), self.path(to));
                    let may_be_equal = spares_equal && fs::metadata(&to).is_ok_and(|old| old.len() == *size);
                    if may_be_equal && fs::read(&from)? == fs::read(&to)? {
                        fs::remove_file(from)?;
                    } else {
                        fs::rename(from, to)?;
                    }
                }
                Ok(self.sync(renames.iter().map(|rename| &rename.to))?)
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
        let name = self.names.claim(run);
        let path = self.path(&name);
        let create = || match &self.storage {
            Storage::Local => {
                self.create_parent(&name)?;
                let mut file = match File::create_new(&path) {
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(()),
                    file => file?,
                };
                let written = file.write_all(owner.as_bytes()).and_then(|()| file.sync_all());
                written.inspect_err(|_| drop(fs::remove_file(&path)))?;
                anyhow::Ok(self.sync([&name])?)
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
}

async fn copy_large(objects: &dyn ObjectStore, from: &Key, to: &Key, size: u64) -> Result<()> {
    let mut upload = Upload::new(objects, to.clone());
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
