//! Sends the parts of a task to their new owners, and takes in those that arrive.

use std::collections::BTreeSet;
use std::sync::Arc;

use sponge_exchange::{Envelope, ExchangeError, Frame, Handed, Signal};
use sponge_operator::{Health, JobError, Queued};
use sponge_plan::TaskId;
use sponge_progress::WorkerId;
use sponge_proto::exchange::{Marker, TaskHeader};
use sponge_state::{Key, KeyGroups, Remote, StateError, StateFile, Tag, Transaction, Tree};
use sponge_store::SavedState;

use super::open::fetch_all;
use crate::checkpoint::QueueLoader;
use crate::flow::{Dataflow, PartitionId};

/// One partition, as it was.
pub(super) struct Origin {
    pub partition: PartitionId,
    /// All of them, unless it was keyed.
    pub key_groups: KeyGroups,
    /// Where its state goes.
    pub heirs: Vec<WorkerId>,
}

impl Origin {
    /// The frame that tells an heir of its state, or of its input.
    fn hand(&self, state: SavedState, is_input: bool) -> Frame {
        let (PartitionId { task, index }, key_groups) = (self.partition, self.key_groups.clone());
        Frame::State(Box::new(Handed { task, origin: index, key_groups, state, is_input }))
    }
}

pub(super) struct Transfer<'a> {
    pub flow: &'a mut Dataflow,
    /// `None` in a job without a store.
    pub remote: Option<Remote>,
    /// The files that other workers have sent. The next state lists them.
    received: Vec<Arc<StateFile>>,
    /// The files of the queues that it has read. Other queues may be in the same.
    of_input: Vec<Arc<StateFile>>,
}

impl<'a> Transfer<'a> {
    pub fn new(flow: &'a mut Dataflow, remote: Option<Remote>) -> Self {
        Self { flow, remote, received: Vec::new(), of_input: Vec::new() }
    }

    /// The workers that own any of `groups` in a keyed task; `None` for any other task.
    pub fn owners(&self, task: TaskId, groups: &KeyGroups) -> Option<Vec<WorkerId>> {
        let division = self.flow.share.division(self.flow.task(task).layout.key_scheme()?);
        let own = division.partitions.iter().map(|own| (self.flow.share.me, own));
        let all = own.chain(division.others.iter().map(|(worker, theirs)| (*worker, theirs)));
        let owners = BTreeSet::from_iter(all.filter(|(_, owned)| owned.meets(groups)).map(|(worker, _)| worker));
        Some(owners.into_iter().collect())
    }

    /// Gives the state of a partition to its heirs.
    pub fn send_state(&mut self, origin: &Origin, mut state: Tree) -> Result<(), JobError> {
        let me = self.flow.share.me;
        for &heir in origin.heirs.iter().filter(|&&heir| heir != me) {
            let handed = origin.hand(state.save()?, false);
            for file in state.files().into_iter().filter(|file| !file.is_stored()) {
                self.flow.peers.exchange.send_now(heir, Frame::File(file));
            }
            self.flow.peers.exchange.send_now(heir, handed);
        }
        if origin.heirs.contains(&me) {
            self.inherit(origin.partition, &origin.key_groups, &state);
        }
        Ok(())
    }

    /// The tree that a checkpoint, or another worker, has described.
    pub fn load(&self, saved: &SavedState, groups: &KeyGroups) -> Result<Tree, StateError> {
        Tree::load(saved, groups.clone(), &self.flow.job.files, self.remote.as_ref())
    }

    /// Sends an item of a partition's queue to the `heirs`, or else wherever the routing of its task says.
    pub fn send_input(
        &mut self,
        from: PartitionId,
        item: Queued,
        heirs: Option<&[WorkerId]>,
    ) -> Result<(), StateError> {
        let envelope = Envelope { stamp: Some(item.stamp), ..Envelope::new(from.task, from.index, item.batch) };
        match heirs {
            Some(heirs) => heirs.iter().try_for_each(|&heir| self.flow.send(heir, envelope.clone())),
            None => self.flow.route(envelope),
        }
    }

    /// Has `heir` read a queue of a checkpoint from the store. All of it must be that worker's.
    pub fn refer_input(&mut self, origin: &Origin, state: SavedState, heir: WorkerId) {
        self.flow.peers.exchange.send_now(heir, origin.hand(state, true));
    }

    /// Reads a queue of a checkpoint, and sends its items as [`Self::send_input`] does.
    pub async fn read_input(
        &mut self,
        from: PartitionId,
        saved: &SavedState,
        heirs: Option<&[WorkerId]>,
    ) -> Result<(), JobError> {
        let (tree, job) = (self.load(saved, &KeyGroups::ALL)?, self.flow.job.clone());
        fetch_all(&tree.files()).await?;
        self.of_input.extend(tree.files());
        let (records, mut loader) = (Transaction::over(tree), QueueLoader::default());
        let mut scan = records.scan(Key::new(Tag::Input).range())?;
        while let Some(record) = scan.next_record()? {
            if let Some(item) = loader.load(&record.value, &job.paged_groups, &job.space)? {
                self.send_input(from, item, heirs)?;
            }
        }
        Ok(())
    }

    fn inherit(&mut self, from: PartitionId, groups: &KeyGroups, state: &Tree) {
        let count = self.flow.task(from.task).own_partitions();
        for index in 0..count {
            let partition = self.flow.partition_mut(PartitionId { task: from.task, index });
            if partition.key_groups().map_or(index == from.index % count, |own| own.meets(groups)) {
                partition.inherit(state.clone());
            }
        }
    }

    pub fn apply_header(&mut self, header: &TaskHeader) -> Result<(), JobError> {
        let id = self.flow.checked_task(header.task as usize)?;
        self.flow.restore_watermarks(id, header.input_watermark, header.watermark);
        let task = self.flow.task_mut(id);
        if header.has_worked {
            task.health = Health::Working;
        } else if task.plan().is_splittable() {
            task.health = Health::Polled;
        }
        let loaded = self.flow.job.views.get(&id).map_or(Ok(()), |view| view.load_group_keys(&header.group_keys));
        Ok(loaded.map_err(StateError::from)?)
    }

    /// Says that this worker has sent all that it had to.
    pub fn end_sending(&mut self) {
        self.flow.peers.exchange.broadcast(&Signal::HandedOver(Marker {}));
    }

    /// Takes in all that one worker hands over.
    pub async fn receive_from(&mut self, from: WorkerId) -> Result<(), JobError> {
        loop {
            match self.flow.peers.exchange.receive_from(from).await? {
                Frame::Batch(envelope) => self.flow.on_batch(from, envelope)?,
                Frame::State(handed) if handed.is_input => {
                    let origin = PartitionId { task: self.flow.checked_task(handed.task)?, index: handed.origin };
                    if self.flow.task(origin.task).own_partitions() == 0 {
                        return Err(ExchangeError::Invalid("queue, for a task that does not run here").into());
                    }
                    self.read_input(origin, &handed.state, Some(&[self.flow.share.me])).await?;
                }
                Frame::State(handed) => {
                    let task = self.flow.checked_task(handed.task)?;
                    let state = self.load(&handed.state, &handed.key_groups)?;
                    self.inherit(PartitionId { task, index: handed.origin }, &handed.key_groups, &state);
                    self.received.clear();
                }
                Frame::File(file) => self.received.push(file),
                Frame::Signal(Signal::TaskHeader(header)) => self.apply_header(&header)?,
                Frame::Signal(Signal::HandedOver(_)) => return Ok(()),
                // It is about the division that has ended.
                Frame::Signal(_) => {}
            }
        }
    }
}
