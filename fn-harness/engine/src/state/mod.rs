//! What the state API serves: user state, side inputs and the pages of large groups. Also timers.

mod entries;
mod pages;
mod side;
mod store;
mod timers;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use sponge_coders::time::Millis;
use sponge_coders::{Window, put_timestamp};
use sponge_plan::{Stage, StageKind};
use sponge_proto::fn_api::process_bundle_request::{CacheToken, cache_token};
use sponge_proto::fn_api::state_key::{MultimapEntriesUserState, Type};
use sponge_proto::fn_api::state_request::Request;
use sponge_proto::fn_api::state_response::Response;
use sponge_proto::fn_api::{StateGetResponse, StateKey};
use sponge_proto::urns::state_key;
use sponge_sdk_host::StateAccess;

pub(crate) use pages::{PagedGroup, Pages};
pub(crate) use side::{FiredKey, Reading, SideInput};
pub(crate) use store::{Store, Summary, Transaction, Writes};
pub(crate) use timers::{MAX_PASSED, Timers};

use crate::cluster::FarSides;
use crate::context::TaskContext;
use crate::memory::DiskError;
use crate::sites::Site;
use crate::step::Step;

/// Why a request for state is not served. The SDK fails its bundle with this.
pub(crate) type Refusal = Box<dyn std::error::Error + Send + Sync>;

/// The size from which an answer is continued on another page.
pub(crate) const PAGE_BYTES: usize = 1 << 20;

/// What one attempt at a bundle can read and write.
pub(crate) struct BundleState {
    task: Arc<TaskContext>,
    home: Arc<Site>,
    stage: Arc<Stage>,
    user: Option<Transaction>,
    sides: Sides,
    watermark: Millis,
}

enum Sides {
    Here(Reading),
    /// The bundle runs on a worker, and side inputs are with the coordinator.
    Far(FarSides),
}

impl BundleState {
    /// Also returns the tokens under which the SDK may cache what it reads.
    pub fn new(step: &Step, stage: &Arc<Stage>, user: Option<Transaction>) -> (Arc<Self>, Vec<CacheToken>) {
        let (task, home) = (step.task.clone(), step.home(stage.function.environment));
        let sides = step.far_sides.clone().map_or_else(|| Sides::Here(Reading::new(&task.shared, stage)), Sides::Far);
        let tokens = match &sides {
            Sides::Here(reading) => reading.tokens(),
            Sides::Far(far) => far.tokens.clone(),
        };
        let token = |kind, token| CacheToken { r#type: Some(kind), token };
        let of_sides = stage.sides.iter().zip(tokens).map(|(side, bytes)| {
            let read = cache_token::SideInput { transform_id: side.transform.clone(), side_input_id: side.tag.clone() };
            token(cache_token::Type::SideInput(read), bytes)
        });
        let own = user.iter().map(|user| token(cache_token::Type::UserState(Default::default()), user.cache_token()));
        let tokens = of_sides.chain(own).collect();
        (Arc::new(Self { task, home, stage: stage.clone(), user, sides, watermark: step.clocks.watermark }), tokens)
    }

    fn user(&self) -> Result<&Transaction, &'static str> {
        self.user.as_ref().ok_or("this stage has no user state")
    }

    async fn entries(&self, at: MultimapEntriesUserState, from: Bytes) -> Result<StateGetResponse, Refusal> {
        let StageKind::Stateful(spec) = &self.stage.kind else { return Err("this stage has no user state".into()) };
        let delimiter = spec.multimaps.get(&at.user_state_id).ok_or("only a multimap has entries")?;
        let (found, continuation_token) = self.user()?.entries(&at, &from)?;
        let data = entries::encode(&self.task, &self.home, delimiter, &found).await?;
        Ok(StateGetResponse { continuation_token, data: data.into() })
    }

    async fn answer(&self, key: StateKey, request: Request) -> Result<Response, Refusal> {
        let from = match &request {
            Request::Get(get) => position(&get.continuation_token),
            _ => 0,
        };
        let page = match (key.r#type.ok_or("the state key is empty")?, request) {
            (Type::Runner(key), Request::Get(_)) if key.key == state_key::FILTER => {
                StateGetResponse { data: self.user()?.filter()?.into(), ..Default::default() }
            }
            (Type::Runner(key), Request::Get(_)) if key.key == state_key::WATERMARK => {
                let mut data = Vec::new();
                put_timestamp(&mut data, self.watermark);
                StateGetResponse { data: data.into(), ..Default::default() }
            }
            (Type::Runner(key), Request::Get(_)) => self.task.shared.pages.read(&key.key, from)?,
            (key, Request::Get(_)) if Reading::is_for(&key) => match &self.sides {
                Sides::Here(reading) => reading.read(key, from)?,
                Sides::Far(far) => far.read(key, from).await?,
            },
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
        self.answer(key, request).map_err(|refusal| refusal.to_string()).boxed()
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

/// The page that starts with the first of the items with these numbers.
fn page(
    Range { start: mut next, end }: Range<usize>,
    mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<(), DiskError>,
) -> Result<StateGetResponse, DiskError> {
    let mut data = Vec::new();
    while next < end && data.len() < PAGE_BYTES {
        write(next, &mut data)?;
        next += 1;
    }
    Ok(StateGetResponse { continuation_token: continuation(next, end), data: data.into() })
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
