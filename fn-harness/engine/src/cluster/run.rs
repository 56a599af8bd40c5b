//! What a worker holds and does for a job, from one checkpoint that it starts from to the next.

use std::collections::HashMap;
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use prost::Message;
use serde::Serialize;
use sponge_coders::Batch;
use sponge_link::{Peer, Reply};
use sponge_proto::fn_api::state_key::Type;
use sponge_proto::fn_api::{StateGetResponse, StateKey};
use sponge_store::{Records, Sorted};
use sponge_windows::Clocks;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::messages::{Call, Cargo, Dump, Fault, Freight, Order, Report, Result, Source, StepId, StockId};
use super::worker::Links;
use super::{HostId, freight};
use crate::layout::{LaneId, Layout};
use crate::lease::Unfinalized;
use crate::lot::Lot;
use crate::operators::stateless::Sharing;
use crate::saved::Groups;
use crate::state::Refusal;
use crate::step::{Item, Operator, Outlook, Queued, Step};
use crate::{JobError, keeper, operators};

/// A batch, or what a lane has saved, of up to this size goes to the coordinator unasked.
const INLINE_BYTES: usize = 8 << 10;
const INLINE_DUMP_BYTES: usize = 64 << 10;
/// The inputs of a step that are on their way at once.
const FETCHES: usize = 16;
const COORDINATOR: &str = "The coordinator";

enum Stocked {
    Batch(Lot),
    Dump(Arc<Mutex<Sorted>>),
    Bundle(Unfinalized),
}

pub(super) struct Run {
    host: HostId,
    layout: Layout,
    coordinator: Peer<Call>,
    links: Arc<Links>,
    /// Those that are not in use.
    operators: Mutex<HashMap<LaneId, Box<dyn Operator>>>,
    stock: Mutex<HashMap<StockId, Stocked>>,
    /// For each running step, what asks it to share.
    steps: Mutex<HashMap<StepId, Arc<Notify>>>,
    pub ended: CancellationToken,
}

impl Run {
    pub fn new(
        host: HostId,
        layout: Layout,
        coordinator: Peer<Call>,
        links: Arc<Links>,
        ended: CancellationToken,
    ) -> Arc<Self> {
        let (operators, stock, steps) = Default::default();
        Arc::new(Self { host, layout, coordinator, links, operators, stock, steps, ended })
    }

    pub fn on_call(self: Arc<Self>, call: Call, reply: Reply) {
        let run = self.clone();
        match call {
            Call::Step(order) => {
                let wanted = self.steps.lock().entry(order.id).or_default().clone();
                self.answer(reply, async move {
                    let id = order.id;
                    let report = run.step(*order, wanted).await;
                    run.steps.lock().remove(&id);
                    run.links.tell_attempts(&run.layout.shared.job, &run.coordinator);
                    report
                });
            }
            Call::Share(step) => self.steps.lock().get(&step).into_iter().for_each(|wanted| wanted.notify_one()),
            Call::Save { lane, is_leaving } => self.answer(reply, async move { run.save(lane, is_leaving) }),
            Call::Part(id) => self.answer(reply, async move { run.part(id) }),
            Call::Load { lane, records, groups } => self.answer(reply, async move { run.load(lane, records, &groups) }),
            Call::Finalize(id) => self.answer(reply, async move {
                let Some(Stocked::Bundle(bundle)) = run.stock.lock().remove(&id) else { return Err(Fault::stale()) };
                bundle.finalize().await;
                Ok(())
            }),
            Call::Release(id) => drop(self.stock.lock().remove(&id)),
            Call::Fetch(id, rows) => self.answer(reply, async move { Ok(Freight::of(&run.own(id, rows).await?)) }),
            Call::Page(token, index) => {
                self.answer(reply, async move { freight::page(&run.layout.shared, &token, index) });
            }
            _ => reply.send(&Err::<(), _>(Fault::stale())),
        }
    }

    /// Every call gets an answer, even if its work is dropped or panics.
    fn answer<A: Serialize>(&self, reply: Reply, work: impl Future<Output = Result<A>> + Send + 'static) {
        let work = self.ended.clone().run_until_cancelled_owned(AssertUnwindSafe(work).catch_unwind());
        let bug = |_| Err(Fault::Failed("Sponge has a bug; please report it: a worker has panicked.".into()));
        tokio::spawn(work.map(move |done| reply.send(&done.map_or(Err(Fault::stale()), |it| it.unwrap_or_else(bug)))));
    }

    fn put(&self, stocked: Stocked) -> StockId {
        let id = self.links.serial.fetch_add(1, Ordering::Relaxed);
        self.stock.lock().insert(id, stocked);
        id
    }

    fn ship(&self, lot: &Lot) -> Cargo {
        match lot.at_hand().filter(|batch| batch.bytes() <= INLINE_BYTES && batch.attachments().is_empty()) {
            Some(batch) => Cargo::Inline(batch.to_ipc().into()),
            None => Cargo::Stocked { id: self.put(Stocked::Batch(lot.clone())), len: lot.len(), bytes: lot.bytes() },
        }
    }

    fn ship_all(&self, items: &[Queued]) -> Vec<Item<Cargo>> {
        items.iter().map(|item| item.with(self.ship(&item.batch))).collect()
    }

    async fn own(&self, id: StockId, rows: Range<usize>) -> Result<Batch> {
        let lot = match self.stock.lock().get(&id) {
            Some(Stocked::Batch(lot)) if rows.end <= lot.len() => lot.slice(rows),
            _ => return Err(Fault::stale()),
        };
        Ok(lot.fetch(&self.layout.shared).await?)
    }

    async fn fetch(&self, step: StepId, index: usize, Item { batch, stamp }: Item<Source>) -> Result<Item> {
        let shared = &self.layout.shared;
        let pull = async |peer: &Peer<Call>, name, call| {
            freight::ask::<Freight>(peer, name, &call).await?.unpack(peer, name, shared).await
        };
        let batch = match batch {
            Source::Coordinator(freight) => freight.unpack(&self.coordinator, COORDINATOR, shared).await?,
            Source::Worker { host, id, rows, .. } if host == self.host => self.own(id, rows).await?,
            Source::Worker { host, address, id, rows } => {
                let direct = match self.links.reach(host, &address).await {
                    Some(peer) => pull(&peer, "A worker", Call::Fetch(id, rows)).await.ok(),
                    None => None,
                };
                match direct {
                    Some(batch) => batch,
                    None => pull(&self.coordinator, COORDINATOR, Call::Input(step, index)).await?,
                }
            }
        };
        Ok(Item { batch, stamp })
    }

    /// A lane that has not been here before is empty.
    fn take_operator(&self, lane: LaneId) -> Option<Box<dyn Operator>> {
        let known = self.operators.lock().remove(&lane);
        known.or_else(|| operators::for_lane(&self.layout.tasks[lane.0]))
    }

    async fn step(self: &Arc<Self>, order: Order, wanted: Arc<Notify>) -> Result<Report> {
        let Order { id, lane, clocks: [watermark, processing, synchronized], .. } = order;
        let (task, clocks) = (&self.layout.tasks[lane.0], Clocks { watermark, processing, synchronized });
        if order.is_draining {
            task.shared.job.drain.cancel();
        }
        let mut step = Step::new(task.clone(), order.seat, clocks, order.watermark_after);
        let fetches: Vec<_> = order.input.into_iter().zip(0..).map(|(item, at)| self.fetch(id, at, item)).collect();
        step.input = stream::iter(fetches).buffered(FETCHES).try_collect().await?;
        step.far_sides = Some(FarSides { tokens: order.side_tokens, coordinator: self.coordinator.clone(), step: id });
        (step.duty, step.is_cut, step.latency) = (order.duty, order.is_cut, order.latency);
        step.health = order.health;

        let run = self.clone();
        let give = move |given: Vec<_>, kept: Vec<_>| {
            run.coordinator.tell(&Call::Spare { step: id, given: run.ship_all(&given), kept: run.ship_all(&kept) });
        };
        let mut operator = self.take_operator(lane);
        let parcels = operators::run(&mut step, operator.as_mut(), Sharing { wanted, give: Box::new(give) }).await?;
        let outlook = operator.as_ref().map(|operator| operator.outlook());
        self.operators.lock().extend(operator.map(|operator| (lane, operator)));
        Ok(Report {
            parcels: parcels.iter().map(|parcel| parcel.with(self.ship(&parcel.batch))).collect(),
            unread: self.ship_all(&step.unread),
            deferred: step.deferred.iter().map(|(item, delay)| (item.with(self.ship(&item.batch)), *delay)).collect(),
            finalize: step.finalize.into_iter().map(|bundle| self.put(Stocked::Bundle(bundle))).collect(),
            outlook,
            metrics: task.shared.job.metrics.export(&step.metrics),
            counts: step.counts,
            seconds: step.seconds[0],
            read: step.read,
            fired_keys: step.fired_keys,
            spilled: task.space().take_written(),
        })
    }

    fn save(&self, lane: LaneId, is_leaving: bool) -> Result<Dump> {
        let space = &self.layout.shared.job.space;
        let mut operator = self.take_operator(lane).ok_or_else(Fault::stale)?;
        let mut sorted = keeper::dump(operator.as_mut(), is_leaving, space)?;
        self.operators.lock().extend((!is_leaving).then_some((lane, operator)));
        if sorted.effort() > INLINE_DUMP_BYTES {
            return Ok(Dump::Stocked(self.put(Stocked::Dump(Arc::new(sorted.into())))));
        }
        let parts = std::iter::from_fn(|| keeper::next_part(&mut sorted, space)).map(|part| Ok(part?.0));
        parts.collect::<Result<_>>().map(Dump::Inline)
    }

    fn part(&self, id: StockId) -> Result<Option<Bytes>> {
        let sorted = match self.stock.lock().get(&id) {
            Some(Stocked::Dump(sorted)) => sorted.clone(),
            _ => return Err(Fault::stale()),
        };
        let part = keeper::next_part(&mut sorted.lock(), &self.layout.shared.job.space);
        Ok(part.transpose()?.map(|records| records.0))
    }

    fn load(&self, lane: LaneId, records: Bytes, groups: &Groups) -> Result<std::result::Result<Outlook, String>> {
        let mut operator = self.take_operator(lane).ok_or_else(Fault::stale)?;
        let loaded = keeper::take_in(operator.as_mut(), &Records(records), groups)?;
        self.operators.lock().insert(lane, operator);
        Ok(loaded)
    }
}

/// The side inputs of a step, which are with the coordinator.
#[derive(Clone)]
pub(crate) struct FarSides {
    /// For the SDK's cache.
    pub tokens: Vec<Bytes>,
    coordinator: Peer<Call>,
    step: StepId,
}

impl FarSides {
    pub async fn read(&self, key: Type, from: usize) -> std::result::Result<StateGetResponse, Refusal> {
        let key = StateKey { r#type: Some(key) }.encode_to_vec().into();
        let answer = freight::ask(&self.coordinator, COORDINATOR, &Call::Side { step: self.step, key, from });
        let (data, continuation_token) = answer.await.map_err(JobError::from)?;
        Ok(StateGetResponse { continuation_token, data })
    }
}
