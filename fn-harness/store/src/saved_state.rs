//! The state of a partition as a checkpoint holds it: a list of immutable files.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};

use crate::{Format, Store, StoreError};

pub(crate) const FOLDER: &str = "state";
const CHECKED_AT_ONCE: usize = 3;

/// An ordered map of records.
#[derive(Clone, PartialEq, prost::Message)]
pub struct SavedState {
    /// Oldest first. A later record replaces an earlier one.
    #[prost(message, repeated, tag = "1")]
    pub runs: Vec<SavedRun>,
    /// The latest records, if those are too few for a file.
    #[prost(bytes = "bytes", tag = "2")]
    pub recent: Bytes,
    /// No record has a higher serial number.
    #[prost(uint64, tag = "3")]
    pub serial: u64,
}

/// Records in the order of their keys.
#[derive(Clone, PartialEq, prost::Message)]
pub struct SavedRun {
    /// In that order.
    #[prost(message, repeated, tag = "1")]
    pub files: Vec<SavedFile>,
    /// One bit for each key group whose records count. Other partitions may have the same files for the rest.
    #[prost(bytes = "bytes", tag = "2")]
    pub key_groups: Bytes,
    /// The number of key groups that the files were written for.
    #[prost(uint32, tag = "3")]
    pub groups_written: u32,
    /// The keys whose records no longer count.
    #[prost(message, repeated, tag = "4")]
    pub hidden: Vec<SavedRange>,
}

/// The keys from `start`, up to but not including `end`.
#[derive(Clone, PartialEq, prost::Message)]
#[allow(missing_docs)]
pub struct SavedRange {
    #[prost(bytes = "vec", tag = "1")]
    pub start: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub end: Vec<u8>,
}

/// One file of a run.
#[derive(Clone, PartialEq, prost::Message)]
pub struct SavedFile {
    /// No other file ever has the same.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Its size.
    #[prost(uint64, tag = "2")]
    pub bytes: u64,
    /// It has no keys but these.
    #[prost(message, required, tag = "3")]
    pub keys: SavedRange,
}

impl SavedState {
    /// Those of all runs.
    pub fn files(&self) -> impl Iterator<Item = &SavedFile> {
        self.runs.iter().flat_map(|run| &run.files)
    }
}

/// Where a worker puts its state files for a checkpoint, and finds those of others.
pub trait FileStore: Send + Sync {
    /// Stores a file, whole or not at all.
    fn put_file<'a>(&'a self, name: &'a str, content: Bytes) -> BoxFuture<'a, Result<(), StoreError>>;

    /// Reads a file, and checks it.
    fn get_file<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Bytes, StoreError>>;
}

pub(crate) fn object_of(file: &str) -> String {
    format!("{FOLDER}/{file}")
}

impl Store {
    /// Removes a state file, as far as it can.
    pub async fn remove_file(&self, name: &str) {
        self.remove([object_of(name)]).await;
    }

    /// Reads the state files with these `names`, and returns those that are missing or damaged.
    pub async fn check_files(&self, names: BTreeSet<String>) -> Result<BTreeMap<String, StoreError>, StoreError> {
        let check = |name: String| async move {
            match self.get_file(&name).await {
                Ok(_) => Ok(None),
                Err(error @ StoreError::Unavailable(_)) => Err(error),
                Err(fault) => Ok(Some((name, fault))),
            }
        };
        let checks = stream::iter(Vec::from_iter(names.into_iter().map(check))).buffer_unordered(CHECKED_AT_ONCE);
        Ok(checks.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }
}

impl FileStore for Store {
    fn put_file<'a>(&'a self, name: &'a str, content: Bytes) -> BoxFuture<'a, Result<(), StoreError>> {
        async move { self.put(&object_of(name), Format::STATE, content).await }.boxed()
    }

    fn get_file<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Bytes, StoreError>> {
        async move { self.get(&object_of(name), Format::STATE).await }.boxed()
    }
}
