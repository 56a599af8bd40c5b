//! Files on this machine, or objects in a bucket of Amazon, Google or Azure.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::TryStreamExt;
use glob::{MatchOptions, Pattern};
use object_store::{ObjectStore, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use sponge_native::wait;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct File {
    pub path: String,
    pub size: u64,
}

pub(super) enum Storage {
    Local,
    /// With the start of the paths in it.
    Bucket(Arc<dyn ObjectStore>, String),
}

impl Storage {
    pub fn of(path: &str) -> Result<Self> {
        let Some((scheme, rest)) = path.split_once("://") else { return Ok(Self::Local) };
        let bucket = format!("{scheme}://{}", rest.split('/').next().unwrap_or_default());
        let objects = sponge_store::open_bucket(&bucket).map_err(anyhow::Error::msg).context(bucket.clone())?;
        Ok(Self::Bucket(objects, bucket + "/"))
    }

    pub fn key(root: &str, path: &str) -> Result<object_store::path::Path> {
        Ok(object_store::path::Path::parse(path.strip_prefix(root).unwrap_or_default())?)
    }

    /// The files that match a pattern, by name.
    pub fn find(&self, pattern: &str) -> Result<Vec<File>> {
        let options =
            MatchOptions { require_literal_separator: true, require_literal_leading_dot: true, ..MatchOptions::new() };
        let mut files = Vec::new();
        match self {
            Self::Local => {
                let pattern = if Path::new(pattern).is_file() { Pattern::escape(pattern) } else { pattern.into() };
                for path in glob::glob_with(&pattern, options)? {
                    let path = path?;
                    let file = |size| {
                        Ok::<_, anyhow::Error>(File {
                            path: path.to_str().context("a name is not UTF-8")?.into(),
                            size,
                        })
                    };
                    files
                        .extend(Some(path.metadata()?).filter(|it| it.is_file()).map(|it| file(it.len())).transpose()?);
                }
            }
            Self::Bucket(objects, root) if pattern.len() > root.len() && !pattern.contains(['*', '?', '[']) => {
                match wait(objects.head(&Self::key(root, pattern)?)) {
                    Err(object_store::Error::NotFound { .. }) => {}
                    object => files.push(File { path: pattern.into(), size: object?.size }),
                }
            }
            Self::Bucket(objects, root) => {
                let (literal, matcher) =
                    (pattern.split(['*', '?', '[']).next().unwrap_or_default(), Pattern::new(pattern)?);
                let folder = Self::key(root, literal.rsplit_once('/').map_or("", |(folder, _)| folder))?;
                let all: Vec<_> = wait(objects.list(Some(&folder)).try_collect())?;
                let all = all.into_iter().map(|it| File { path: format!("{root}{}", it.location), size: it.size });
                files.extend(all.filter(|file| file.path == pattern || matcher.matches_with(&file.path, options)));
            }
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }

    pub fn read(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        let read = || match self {
            _ if range.is_empty() => anyhow::Ok(Bytes::new()),
            Self::Local => {
                let mut bytes = vec![0; (range.end - range.start).try_into()?];
                std::fs::File::open(path)?.read_exact_at(&mut bytes, range.start)?;
                Ok(bytes.into())
            }
            Self::Bucket(objects, root) => Ok(wait(objects.get_range(&Self::key(root, path)?, range))?),
        };
        read().with_context(|| format!("cannot read {path}"))
    }
}
