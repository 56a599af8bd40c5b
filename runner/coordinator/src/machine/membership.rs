//! The workers that a job has, and those that want to come or go.

use std::collections::BTreeMap;

use sponge_exchange::{Assignment, Member};
use sponge_progress::WorkerId;

use super::placement::assign;

/// How far a worker has come since it was last told its assignment.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    Starting,
    Running,
    Finished,
}

struct Entry {
    member: Member,
    is_leaving: bool,
    /// `None` while it has no part in the job.
    standing: Option<Standing>,
}

pub(crate) struct Membership {
    workers: BTreeMap<WorkerId, Entry>,
    assignment: Assignment,
    max_slots: usize,
}

impl Membership {
    /// With the service's own worker, which is ready.
    pub fn new(own_slots: usize, max_slots: Option<usize>) -> Self {
        let (assignment, max_slots) =
            (Assignment::embedded(own_slots), max_slots.map_or(usize::MAX, |most| most.max(own_slots)));
        let mut membership = Self { workers: BTreeMap::new(), assignment: assignment.clone(), max_slots };
        assignment.members.into_iter().for_each(|member| membership.add(member));
        membership
    }

    pub fn add(&mut self, member: Member) {
        self.workers.insert(member.id, Entry { member, is_leaving: false, standing: None });
    }

    pub fn on_leaving(&mut self, worker: WorkerId) {
        self.workers.entry(worker).and_modify(|entry| entry.is_leaving = true);
    }

    /// Returns whether it had a part in the job.
    pub fn remove(&mut self, worker: WorkerId) -> bool {
        self.workers.remove(&worker).is_some_and(|entry| entry.standing.is_some())
    }

    pub fn on_running(&mut self, worker: WorkerId) {
        self.promote(worker, Standing::Starting, Standing::Running);
    }

    /// What a worker says before it has its new share is about the old one, and does not count.
    pub fn on_finished(&mut self, worker: WorkerId) {
        self.promote(worker, Standing::Running, Standing::Finished);
    }

    fn promote(&mut self, worker: WorkerId, from: Standing, to: Standing) {
        if let Some(entry) = self.workers.get_mut(&worker).filter(|entry| entry.standing == Some(from)) {
            entry.standing = Some(to);
        }
    }

    /// The workers that have a part in the job.
    pub fn active(&self) -> Vec<WorkerId> {
        self.workers.iter().filter(|(_, entry)| entry.standing.is_some()).map(|(&id, _)| id).collect()
    }

    /// The least of theirs.
    pub fn standing(&self) -> Option<Standing> {
        self.workers.values().filter_map(|entry| entry.standing).min()
    }

    pub fn is_leaving(&self, worker: WorkerId) -> bool {
        self.workers.get(&worker).is_some_and(|entry| entry.is_leaving)
    }

    pub fn assignment(&self) -> &Assignment {
        &self.assignment
    }

    /// Before the first assignment.
    pub fn prefer_owners(&mut self, owners: Vec<WorkerId>) {
        self.assignment.owners = owners;
    }

    /// Whether a worker wants to come or to go.
    pub fn wants_change(&self) -> bool {
        self.workers.values().any(|entry| entry.is_leaving == entry.standing.is_some())
    }

    /// Divides the job among all that want to stay. Those that leave keep their part until they are released.
    pub fn reassign(&mut self) {
        let staying = self.workers.values().filter(|entry| !entry.is_leaving).map(|entry| entry.member.clone());
        self.assignment = assign(staying.collect(), &self.assignment.owners, self.max_slots);
        for entry in self.workers.values_mut().filter(|entry| !entry.is_leaving || entry.standing.is_some()) {
            entry.standing = Some(Standing::Starting);
        }
    }

    /// Removes the workers that want to leave and have no part in the job. Returns them.
    pub fn release_idle(&mut self) -> Vec<WorkerId> {
        self.workers.extract_if(.., |_, entry| entry.is_leaving && entry.standing.is_none()).map(|(id, _)| id).collect()
    }

    /// Ends the part of the workers that are not in the assignment.
    pub fn retire_unassigned(&mut self) {
        for (&id, entry) in &mut self.workers {
            entry.standing = entry.standing.filter(|_| self.assignment.member(id).is_some());
        }
    }
}
