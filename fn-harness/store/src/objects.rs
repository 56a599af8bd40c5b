//! Reads and writes whole objects.

use std::os::unix::fs::MetadataExt;
use std::path::Path as FilePath;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Format, StoreError, backend};

/// The size of the parts of a staged file.
const PART_BYTES: usize = 4 << 20;
/// The pause before a request is made again, at first and at most.
const PAUSES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));

/// A patient store complains of a request that takes longer than this.
const SLOW_REQUEST: Duration = Duration::from_secs(10);

type Complain = Arc<dyn Fn(&StoreError) + Send + Sync>;

/// A folder of a store.
#[derive(Clone)]
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    location: Arc<str>,
    folder: Path,
    complain: Option<Complain>,
    /// A local folder without which nothing is written.
    anchor: Option<Arc<FilePath>>,
}

impl Store {
    /// `location` is a folder, or `s3://BUCKET/PREFIX`.
    pub fn open(location: &str) -> Result<Self, StoreError> {
        let objects = backend::open(location)
            .map_err(|cause| StoreError::Unavailable(format!("be opened at {location}: {cause}")))?;
        Ok(Self {
            objects,
            location: location.trim_end_matches('/').into(),
            folder: Path::default(),
            complain: None,
            anchor: None,
        })
    }

    /// Opens the [`Self::location`] of a service's folder. A local one must be there, and be this user's, since the service
    /// has to remove what is written to it.
    pub fn open_as_worker(location: &str) -> Result<Self, StoreError> {
        let is_ours = |folder: std::fs::Metadata| folder.uid() == uzers::get_effective_uid();
        if !location.contains("://") && !std::fs::metadata(location).is_ok_and(is_ours) {
            return Err(StoreError::Unavailable(format!("be opened at {location}: this user has no such folder here")));
        }
        Ok(Self::open(location)?.anchored())
    }

    /// A store that lasts as long as its clones.
    pub fn in_memory() -> Self {
        let objects = Arc::new(object_store::memory::InMemory::new());
        Self { objects, location: "memory://".into(), folder: Path::default(), complain: None, anchor: None }
    }

    /// The folder `name` inside this one. No name leads out of it.
    pub fn folder(&self, name: &str) -> Self {
        Self { folder: self.path(name), ..self.clone() }
    }

    /// The same folder, where a request that may work later is made until it does. `complain` hears of each failure.
    pub fn patient(&self, complain: impl Fn(&StoreError) + Send + Sync + 'static) -> Self {
        Self { complain: Some(Arc::new(complain)), ..self.clone() }
    }

    pub(crate) fn impatient(&self) -> Self {
        Self { complain: None, ..self.clone() }
    }

    /// The same folder, which no write makes anew. If its volume is unmounted, that would seem to work.
    pub(crate) fn anchored(&self) -> Self {
        let anchor = self.is_local().then(|| FilePath::new(&self.describe("")).into());
        Self { anchor, ..self.clone() }
    }

    async fn check_anchor(&self) -> Result<(), Error> {
        let Some(anchor) = &self.anchor else { return Ok(()) };
        let is_gone =
            |cause| Error::Generic { store: "local", source: format!("the job's folder has gone: {cause}").into() };
        tokio::fs::metadata(anchor).await.map(drop).map_err(is_gone)
    }

    /// Where `name` is, for people.
    pub fn describe(&self, name: &str) -> String {
        format!("{}/{}", self.location, self.path(name))
    }

    /// Whether it is a folder of this machine.
    pub fn is_local(&self) -> bool {
        !self.location.contains("://")
    }

    /// What another process can open this folder by.
    pub fn location(&self) -> String {
        let location = self.describe("");
        let absolute = self.is_local().then(|| std::path::absolute(&location).ok()).flatten();
        absolute.map_or(location, |path| path.display().to_string())
    }

    fn path(&self, name: &str) -> Path {
        self.folder.parts().chain(Path::from(name).parts()).collect()
    }

    async fn request<T, F>(&self, verb: &str, name: &str, send: impl Fn(Path) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut pause = PAUSES.0;
        loop {
            let mut sending = std::pin::pin!(send(self.path(name)));
            let answer = loop {
                let Some(complain) = &self.complain else { break sending.await };
                match tokio::time::timeout(SLOW_REQUEST, &mut sending).await {
                    Ok(answer) => break answer,
                    Err(_) => {
                        complain(&StoreError::Unavailable(format!("{verb} {}: it is silent", self.describe(name))))
                    }
                }
            };
            let error = match answer {
                Ok(answer) => return Ok(answer),
                Err(Error::NotFound { .. }) if matches!(verb, "read" | "copy") => {
                    return Err(StoreError::Missing(self.describe(name)));
                }
                Err(error) => StoreError::Unavailable(format!("{verb} {}: {error}", self.describe(name))),
            };
            self.complain.as_ref().ok_or_else(|| error.clone())?(&error);
            tokio::time::sleep(pause).await;
            pause = (2 * pause).min(PAUSES.1);
        }
    }

    /// Writes an object, whole or not at all.
    pub async fn put(&self, name: &str, format: Format, body: Bytes) -> Result<(), StoreError> {
        self.write(name, format, body, PutMode::Overwrite).await.map(drop)
    }

    /// Returns false if the object may be there already, be it from an earlier try of this very call.
    pub(crate) async fn create(&self, name: &str, format: Format, body: Bytes) -> Result<bool, StoreError> {
        self.write(name, format, body, PutMode::Create).await
    }

    async fn write(&self, name: &str, format: Format, body: Bytes, mode: PutMode) -> Result<bool, StoreError> {
        let (payload, mode) = (&PutPayload::from_iter(format.seal(body)), &mode);
        let write = |path| async move {
            self.check_anchor().await?;
            match self.objects.put_opts(&path, payload.clone(), mode.clone().into()).await {
                Err(Error::AlreadyExists { .. }) if *mode == PutMode::Create => Ok(false),
                other => other.map(|_| true),
            }
        };
        self.request("write", name, write).await
    }

    /// Reads an object, and checks it.
    pub async fn get(&self, name: &str, format: Format) -> Result<Bytes, StoreError> {
        let object = self.request("read", name, |path| async move { self.objects.get(&path).await?.bytes().await });
        format.unseal(&object.await?).map_err(|cause| StoreError::Unreadable(self.describe(name), cause))
    }

    /// Reads an object that holds one message.
    pub async fn read<T: prost::Message + Default>(&self, name: &str, format: Format) -> Result<T, StoreError> {
        T::decode(self.get(name, format).await?)
            .map_err(|error| StoreError::Unreadable(self.describe(name), error.to_string()))
    }

    /// When an object was written, in milliseconds since 1970.
    pub async fn written_at(&self, name: &str) -> Result<i64, StoreError> {
        let found = self.request("read", name, |path| async move { self.objects.head(&path).await }).await?;
        Ok(found.last_modified.timestamp_millis())
    }

    /// Removes one object, or says why it cannot.
    pub async fn delete(&self, name: &str) -> Result<(), StoreError> {
        self.request("remove", name, |path| async move { self.objects.delete(&path).await }).await
    }

    /// Copies an object to the same name in another folder of this store.
    pub(crate) async fn copy(&self, name: &str, to: &Self) -> Result<(), StoreError> {
        self.request("copy", name, |path| async move { self.objects.copy(&path, &to.path(name)).await }).await
    }

    /// The names of the objects and folders directly in the folder `name`, in order.
    pub async fn list(&self, name: &str) -> Result<Vec<String>, StoreError> {
        let list = |path| async move { self.objects.list_with_delimiter(Some(&path)).await };
        let found = self.request("list", name, list).await?;
        let paths = found.objects.iter().map(|object| &object.location).chain(&found.common_prefixes);
        let mut names: Vec<String> = paths.filter_map(Path::filename).map(Into::into).collect();
        names.sort_unstable();
        Ok(names)
    }

    /// Removes objects, as far as it can. What stays only takes room, and is logged.
    pub async fn remove(&self, names: impl IntoIterator<Item = String>) {
        self.remove_paths(names.into_iter().map(|name| self.path(&name)).collect()).await;
    }

    /// The same for all that is in the folder `name`.
    pub async fn clear(&self, name: &str) {
        match self.objects.list(Some(&self.path(name))).map_ok(|object| object.location).try_collect().await {
            Ok(paths) => self.remove_paths(paths).await,
            Err(error) => self.report_leak(&error),
        }
    }

    async fn remove_paths(&self, paths: Vec<Path>) {
        let outcomes: Vec<_> = self.objects.delete_stream(stream::iter(paths).map(Ok).boxed()).collect().await;
        let mut errors = outcomes.into_iter().filter_map(Result::err);
        if let Some(error) = errors.find(|error| !matches!(error, Error::NotFound { .. })) {
            self.report_leak(&error);
        }
    }

    fn report_leak(&self, error: &Error) {
        let folder = self.describe("");
        tracing::error!(folder, cause = %error, "objects that are no longer needed cannot be removed, and stay");
    }

    /// Makes each kind of request that a job needs, on an object of its own.
    pub async fn try_out(&self) -> Result<(), StoreError> {
        let name = format!("checks/{}", uuid::Uuid::new_v4().simple());
        self.create(&name, Format::FILE, Bytes::new()).await?;
        let used = async {
            if self.create(&name, Format::FILE, Bytes::new()).await? {
                let cause = "it ignores If-None-Match, so two services could both run a job";
                return Err(StoreError::Unavailable(format!("fence {}: {cause}", self.describe(""))));
            }
            self.get(&name, Format::FILE).await?;
            self.list("checks").await.map(drop)
        };
        used.await.and(self.delete(&name).await)
    }

    /// Removes what a process that was killed while it wrote has left in the local folder `name`. `object_store` ends
    /// the name of such a draft with `#` and a number, and neither lists nor removes it.
    pub(crate) async fn remove_drafts(&self, name: &str) {
        if !self.is_local() {
            return;
        }
        let Ok(mut entries) = tokio::fs::read_dir(self.describe(name)).await else { return };
        while let Ok(Some(entry)) = entries.next_entry().await {
            if entry.file_name().as_encoded_bytes().contains(&b'#') {
                _ = tokio::fs::remove_file(entry.path()).await;
            }
        }
    }

    /// Stores a file of any size in the folder `name`, and returns the number of its parts.
    pub async fn upload(&self, name: &str, path: &FilePath) -> Result<u32, StoreError> {
        let unreadable = |error: std::io::Error| StoreError::Unreadable(path.display().to_string(), error.to_string());
        let (mut file, mut parts) = (tokio::fs::File::open(path).await.map_err(unreadable)?, 0);
        loop {
            let mut part = Vec::new();
            if (&mut file).take(PART_BYTES as u64).read_to_end(&mut part).await.map_err(unreadable)? == 0 {
                return Ok(parts);
            }
            self.put(&format!("{name}/{parts}"), Format::FILE, part.into()).await?;
            parts += 1;
        }
    }

    /// Fetches what [`Self::upload`] has stored.
    pub async fn download(&self, name: &str, parts: u32, path: &FilePath) -> Result<(), StoreError> {
        let unwritable = |error| StoreError::Unavailable(format!("fetch {}: {error}", path.display()));
        let mut file = tokio::fs::File::create(path).await.map_err(unwritable)?;
        for part in 0..parts {
            file.write_all(&self.get(&format!("{name}/{part}"), Format::FILE).await?).await.map_err(unwritable)?;
        }
        file.flush().await.map_err(unwritable)
    }
}
