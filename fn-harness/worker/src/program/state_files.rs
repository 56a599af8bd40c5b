//! How a worker reaches the store of a job: by itself if it can, and else through the service.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use sponge_exchange::Dialer;
use sponge_proto::control::StateFile;
use sponge_proto::control::cluster_client::ClusterClient;
use sponge_store::{FileStore, Store, StoreError};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, timeout};
use tonic::transport::Channel;
use tonic::{Code, Response, Status};

/// A request that takes longer is made again, through the service and with twice the time.
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(500);
/// After a failure, the store is left to the service for this long.
const RELAY_FOR: Duration = Duration::from_secs(300);

pub(super) struct StateFiles {
    run: String,
    /// `None` if this machine cannot open it.
    store: Option<Store>,
    /// Set once it is known to be the service's.
    is_verified: OnceCell<()>,
    failed_at: Mutex<Option<Instant>>,
    dialer: Arc<dyn Dialer>,
    service: Mutex<Option<Channel>>,
}

impl StateFiles {
    pub fn new(run: String, opened: Option<Result<Store, StoreError>>, dialer: Arc<dyn Dialer>) -> Self {
        let store = opened.and_then(|opened| opened.inspect_err(note_failure).ok());
        Self {
            run,
            store,
            is_verified: OnceCell::new(),
            failed_at: Mutex::default(),
            dialer,
            service: Mutex::default(),
        }
    }

    /// `None` if the service has to do it.
    async fn directly<'a, T>(
        &'a self,
        request: impl FnOnce(&'a Store) -> BoxFuture<'a, Result<T, StoreError>>,
    ) -> Option<T> {
        let store = self.store.as_ref().filter(|_| self.failed_at.lock().is_none_or(|at| at.elapsed() > RELAY_FOR))?;
        let verified = async {
            self.is_verified.get_or_try_init(|| self.verify(store)).await?;
            request(store).await
        };
        let silent = || StoreError::Unavailable(format!("be reached at {}", store.describe("")));
        let answer = timeout(PATIENCE, verified).await.unwrap_or_else(|_| Err(silent())).inspect_err(note_failure);
        if answer.is_err() {
            *self.failed_at.lock() = Some(Instant::now());
        }
        answer.ok()
    }

    /// This machine's settings could name another server, and its folder could be a copy.
    async fn verify(&self, store: &Store) -> Result<(), StoreError> {
        store.latest().await?;
        if store.is_local() {
            let name = uuid::Uuid::new_v4().simple().to_string();
            store.put_file(&name, Bytes::new()).await?;
            let seen = self.get_through_service(&name).await;
            store.remove_file(&name).await;
            seen?;
        }
        Ok(())
    }

    async fn get_through_service(&self, name: &str) -> Result<Bytes, StoreError> {
        let request = &self.request(name, Bytes::new());
        Ok(self.through_service(|mut service| async move { service.get_state_file(request.clone()).await }).await?.data)
    }

    /// Tries for as long as the worker is in the job.
    async fn through_service<T, F>(&self, call: impl Fn(ClusterClient<Channel>) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let mut patience = PATIENCE;
        loop {
            let attempt = async {
                let known = self.service.lock().clone();
                let channel = match known {
                    Some(channel) => channel,
                    None => self.dialer.dial("").await?,
                };
                *self.service.lock() = Some(channel.clone());
                call(ClusterClient::new(channel).max_decoding_message_size(usize::MAX)).await
            };
            match timeout(patience, attempt).await {
                Ok(Ok(answer)) => return Ok(answer.into_inner()),
                Ok(Err(status)) if status.code() == Code::DataLoss => {
                    return Err(StoreError::Relayed(status.message().into()));
                }
                Ok(Err(_)) => {}
                Err(_) => {
                    tracing::warn!(?patience, "the service has not passed on a state file in time");
                    patience *= 2;
                }
            }
            *self.service.lock() = None;
            sleep(PAUSE).await;
        }
    }

    fn request(&self, name: &str, content: Bytes) -> StateFile {
        StateFile { run: self.run.clone(), name: name.into(), content }
    }
}

fn note_failure(error: &StoreError) {
    tracing::warn!(cause = %error, "state files go through the service");
}

impl FileStore for StateFiles {
    fn put_file<'a>(&'a self, name: &'a str, content: Bytes) -> BoxFuture<'a, Result<(), StoreError>> {
        async move {
            if self.directly(|store| store.put_file(name, content.clone())).await.is_some() {
                return Ok(());
            }
            let request = &self.request(name, content);
            self.through_service(|mut service| async move { service.put_state_file(request.clone()).await })
                .await
                .map(drop)
        }
        .boxed()
    }

    fn get_file<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Bytes, StoreError>> {
        async move {
            match self.directly(|store| store.get_file(name)).await {
                Some(content) => Ok(content),
                None => self.get_through_service(name).await,
            }
        }
        .boxed()
    }
}
