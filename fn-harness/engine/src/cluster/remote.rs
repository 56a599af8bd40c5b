//! The coordinator's side of a step that runs on a worker.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use sponge_coders::Batch;
use sponge_proto::fn_api::StateKey;

use super::messages::{Call, Cargo, Fault, Freight, Order, Report, Result, Source, StepId};
use super::{Node, freight};
use crate::JobError;
use crate::context::JobContext;
use crate::lease::{Finalizable, Unfinalized};
use crate::lot::{Lot, Place};
use crate::memory::Kept;
use crate::operators::stateless::{Give, Sharing};
use crate::outbox::Parcel;
use crate::state::Reading;
use crate::step::{Item, Outlook, Queued, Step, compute};

/// What a worker may ask about while it runs a step.
pub(super) struct Loan {
    shared: Arc<JobContext>,
    input: Vec<Queued>,
    /// Keeps the pages of the input that has been passed on.
    relayed: Mutex<Vec<Batch>>,
    sides: Option<Reading>,
    give: Give,
    /// Why what was split off could not be taken.
    fault: Mutex<Option<Fault>>,
}

impl Loan {
    pub async fn relay(&self, index: usize) -> Result<Freight> {
        let batch = self.input.get(index).ok_or_else(Fault::stale)?.batch.fetch(&self.shared).await?;
        let freight = Freight::of(&batch);
        self.relayed.lock().push(batch);
        Ok(freight)
    }

    pub fn read_side(&self, key: Bytes, from: usize) -> Result<(Bytes, Bytes)> {
        let key = StateKey::decode(key).ok().and_then(|key| key.r#type);
        let (sides, key) = self.sides.as_ref().zip(key).ok_or_else(Fault::stale)?;
        let page = sides.read(key, from).map_err(|refusal| Fault::Failed(refusal.to_string()))?;
        Ok((page.data, page.continuation_token))
    }

    pub fn take_back(&self, node: &Arc<Node>, given: Vec<Item<Cargo>>, kept: Vec<Item<Cargo>>) {
        match (self.queue_all(node, given), self.queue_all(node, kept)) {
            (Ok(given), Ok(kept)) => (self.give)(given, kept),
            (Err(fault), _) | (_, Err(fault)) => *self.fault.lock() = Some(fault),
        }
    }

    fn lot(&self, node: &Arc<Node>, cargo: &Cargo) -> Result<Lot> {
        Ok(match *cargo {
            Cargo::Inline(ref ipc) => Kept::in_memory(freight::read(ipc, Vec::new())?, &self.shared.job.space).into(),
            Cargo::Stocked { id, len, bytes } => Lot::away(node.receipt(id), len, bytes),
        })
    }

    fn queue_all(&self, node: &Arc<Node>, items: Vec<Item<Cargo>>) -> Result<Vec<Queued>> {
        items.iter().map(|item| Ok(item.with(self.lot(node, &item.batch)?))).collect()
    }
}

/// Takes a loan off its node, however its step ends.
struct Lent<'a>(&'a Node, StepId);

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        self.0.loans.lock().remove(&self.1);
    }
}

fn source(Item { batch: lot, stamp }: &Queued) -> Result<Item<Source>> {
    let rows = lot.rows.clone();
    let batch = match &lot.place {
        Place::Here(kept) => Source::Coordinator(Freight::of(&kept.read()?.slice(rows))),
        Place::Away(it) => Source::Worker { host: it.node.id, address: it.node.offer.address.clone(), id: it.id, rows },
    };
    Ok(Item { batch, stamp: *stamp })
}

impl Node {
    /// Runs a step of `lane` there, and fills `step` in as if it had run here. Returns its output and its outlook.
    pub async fn run(
        self: &Arc<Self>,
        step: &mut Step,
        lane: usize,
        input: Vec<Queued>,
        Sharing { wanted, give }: Sharing,
    ) -> std::result::Result<(Vec<Parcel>, Option<Outlook>), JobError> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (task, id) = (step.task.clone(), NEXT.fetch_add(1, Ordering::Relaxed));
        let sides = task.stage().map(|stage| Reading::new(&task.shared, stage));
        let bytes = input.iter().filter(|item| item.batch.receipt().is_none()).map(|item| item.batch.bytes()).sum();
        let order = Order {
            id,
            lane: (task.id, lane),
            seat: step.seat,
            input: compute(bytes, || input.iter().map(source).collect::<Result<_>>())?,
            clocks: [step.clocks.watermark, step.clocks.processing, step.clocks.synchronized],
            watermark_after: step.watermark_after,
            duty: step.duty,
            health: step.health,
            is_cut: step.is_cut,
            latency: step.latency,
            is_draining: task.shared.job.drain.is_cancelled(),
            side_tokens: sides.as_ref().map(Reading::tokens).unwrap_or_default(),
        };
        let (relayed, fault) = Default::default();
        let loan = Arc::new(Loan { shared: task.shared.clone(), input, relayed, sides, give, fault });
        self.loans.lock().insert(id, loan.clone());
        let _lent = Lent(self, id);

        let mut answer = std::pin::pin!(self.ask::<Report>(&Call::Step(order.into())));
        let report = loop {
            tokio::select! {
                report = &mut answer => break report?,
                () = wanted.notified() => self.peer.tell(&Call::Share(id)),
            }
        };
        loan.fault.lock().take().map_or(Ok(()), Err)?;

        let Report {
            parcels,
            unread,
            deferred,
            finalize,
            outlook,
            metrics,
            counts,
            seconds,
            read,
            fired_keys,
            spilled,
        } = report;
        step.fired_keys = fired_keys;
        step.unread = loan.queue_all(self, unread)?;
        for (item, delay) in deferred {
            step.deferred.push((item.with(loan.lot(self, &item.batch)?), delay));
        }
        let unfinalized = |id| Unfinalized { task: task.clone(), bundle: Finalizable::Away(self.receipt(id)) };
        step.finalize = finalize.into_iter().map(unfinalized).collect();
        step.metrics = vec![task.shared.job.metrics.import(metrics)];
        (step.counts, step.seconds, step.read) = (counts, [seconds, 0.0], read);
        step.sites.iter().for_each(|site| site.record(seconds, step.duty));
        task.space().count_written(spilled);
        let parcels = parcels.iter().map(|parcel| Ok(parcel.with(loan.lot(self, &parcel.batch)?)));
        Ok((parcels.collect::<Result<_>>()?, outlook))
    }
}
