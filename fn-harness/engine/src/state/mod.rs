//! What the state API serves: user state, side inputs and the pages of large groups. Also timers.

mod entries;
mod pages;
mod side_input;
mod store;
mod timers;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use sponge_coders::Window;
use sponge_plan::{Stage, StageKind, TaskId};
use sponge_proto::fn_api::process_bundle_request::{CacheToken, cache_token};
use sponge_proto::fn_api::state_key::{MultimapEntriesUserState, Type};
use sponge_proto::fn_api::state_request::Request;
use sponge_proto::fn_api::state_response::Response;
use sponge_proto::fn_api::{StateGetResponse, StateKey};
use sponge_sdk_host::StateAccess;

pub(crate) use pages::{PagedGroup, Pages};
pub(crate) use side_input::SideInput;
use side_input::Snapshot;
pub(crate) use store::{Store, Transaction};
pub(crate) use timers::Timers;

use crate::context::TaskContext;
use crate::sites::Site;
use crate::step::Step;

/// The size from which an answer is continued on another page.
pub(crate) const PAGE_BYTES: usize = 1 << 20;

/// What one attempt at a bundle can read and write.
pub(crate) struct BundleState {
    task: Arc<TaskContext>,
    home: Arc<Site>,
    stage: Arc<Stage>,
    user: Option<Transaction>,
    /// A side input does not change under a bundle that has begun to read it.
    pinned: Mutex<HashMap<(TaskId, Bytes), Arc<Snapshot>>>,
}

impl BundleState {
    /// Also returns the tokens under which the SDK may cache what it reads.
    pub fn new(step: &Step, stage: &Arc<Stage>, user: Option<Transaction>) -> (Arc<Self>, Vec<CacheToken>) {
        let (task, home) = (step.task.clone(), step.home(stage.function.environment));
        let token = |kind, token| CacheToken { r#type: Some(kind), token };
        let sides = stage.sides.iter().map(|side| {
            let read = cache_token::SideInput { transform_id: side.transform.clone(), side_input_id: side.tag.clone() };
            token(cache_token::Type::SideInput(read), task.shared.views[&side.view].cache_token())
        });
        let own = user.iter().map(|user| token(cache_token::Type::UserState(Default::default()), user.cache_token()));
        let tokens = sides.chain(own).collect();
        (Arc::new(Self { task, home, stage: stage.clone(), user, pinned: Mutex::default() }), tokens)
    }

    fn side(&self, transform: &str, tag: &str, window: Bytes) -> Result<Arc<Snapshot>, String> {
        let read = self.stage.sides.iter().find(|side| side.transform == transform && side.tag == tag);
        let view = read.ok_or_else(|| format!("{transform:?} has no side input {tag:?}"))?.view;
        let mut pinned = self.pinned.lock();
        Ok(pinned
            .entry((view, window))
            .or_insert_with_key(|(_, window)| self.task.shared.views[&view].snapshot(window))
            .clone())
    }

    fn user(&self) -> Result<&Transaction, &'static str> {
        self.user.as_ref().ok_or("this stage has no user state")
    }

    async fn entries(&self, at: MultimapEntriesUserState, from: Bytes) -> Result<StateGetResponse, String> {
        let StageKind::Stateful(spec) = &self.stage.kind else { return Err("this stage has no user state".into()) };
        let delimiter = spec.multimaps.get(&at.user_state_id).ok_or("only a multimap has entries")?;
        let (found, continuation_token) = self.user()?.entries(&at, &from);
        let data =
            entries::encode(&self.task, &self.home, delimiter, &found).await.map_err(|error| error.to_string())?;
        Ok(StateGetResponse { continuation_token, data: data.into() })
    }

    async fn answer(&self, key: StateKey, request: Request) -> Result<Response, String> {
        let from = match &request {
            Request::Get(get) => position(&get.continuation_token),
            _ => 0,
        };
        let page = match (key.r#type.ok_or("the state key is empty")?, request) {
            (Type::Runner(key), Request::Get(_)) => self.task.shared.pages.read(&key.key, from)?,
            (Type::IterableSideInput(key), Request::Get(_)) => {
                self.side(&key.transform_id, &key.side_input_id, key.window)?.elements(from)
            }
            (Type::MultimapSideInput(key), Request::Get(_)) => {
                self.side(&key.transform_id, &key.side_input_id, key.window)?.values(&key.key, from)
            }
            (Type::MultimapKeysSideInput(key), Request::Get(_)) => {
                self.side(&key.transform_id, &key.side_input_id, key.window)?.keys(from, false)
            }
            (Type::MultimapKeysValuesSideInput(key), Request::Get(_)) => {
                self.side(&key.transform_id, &key.side_input_id, key.window)?.keys(from, true)
            }
            (Type::MultimapEntriesUserState(key), Request::Get(get)) => {
                self.entries(key, get.continuation_token).await?
            }
            (key, request) => return self.user()?.serve(key, request),
        };
        Ok(Response::Get(page))
    }
}

impl StateAccess for BundleState {
    fn is_blank(&self) -> bool {
        self.user.as_ref().is_some_and(Transaction::is_blank)
    }

    fn serve(&self, key: StateKey, request: Request) -> BoxFuture<'_, Result<Response, String>> {
        Box::pin(self.answer(key, request))
    }
}

/// Where the page for a continuation token starts.
fn position(token: &[u8]) -> usize {
    token.try_into().map_or(0, u64::from_be_bytes) as usize
}

/// The token for a page that starts at `next`; empty if that is the `end`.
fn continuation(next: usize, end: usize) -> Bytes {
    if next < end { Bytes::copy_from_slice(&(next as u64).to_be_bytes()) } else { Bytes::new() }
}

/// The page that starts at `items[from]`.
fn page<T>(items: &[T], from: usize, mut write: impl FnMut(&T, &mut Vec<u8>)) -> StateGetResponse {
    let (mut data, mut next) = (Vec::new(), from);
    while let Some(item) = items.get(next).filter(|_| data.len() < PAGE_BYTES) {
        write(item, &mut data);
        next += 1;
    }
    StateGetResponse { continuation_token: continuation(next, items.len()), data: data.into() }
}

/// The ways in which an SDK may write a window in a state key. It uses its own coder there, nested or not.
fn spellings(window: &Window) -> Vec<Vec<u8>> {
    let mut wire = Vec::new();
    window.write(&mut wire);
    match window {
        Window::Custom { bytes, .. } => vec![bytes.to_vec(), wire[size_of::<i64>()..].to_vec(), wire],
        _ => vec![wire],
    }
}

/// A token that no other state has had. An SDK's cache may outlive a job, and the service too.
fn fresh_token() -> Bytes {
    static PROCESS: LazyLock<u64> = LazyLock::new(|| uuid::Uuid::new_v4().as_u64_pair().1);
    static NEXT: AtomicU64 = AtomicU64::new(0);
    [PROCESS.to_be_bytes(), NEXT.fetch_add(1, Ordering::Relaxed).to_be_bytes()].concat().into()
}
