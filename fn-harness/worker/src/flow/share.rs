//! What an assignment gives to this worker: its partitions, and where every key goes from here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sponge_coders::KEY_GROUPS;
use sponge_exchange::Assignment;
use sponge_operator::{KeyRouting, Outputs};
use sponge_operators::TaskContext;
use sponge_plan::TaskId;
use sponge_progress::WorkerId;
use sponge_state::KeyGroups;

use super::layout::{KeyScheme, Routing, TaskLayout};

/// Two partitions for a slot keep it busy while one of them waits for a round trip.
const PARTITIONS_PER_SLOT: usize = 2;
const FINE_PARTITIONS: usize = 32;

/// Where the keys of one scheme go. The buckets of its routing are first the partitions, and then the other workers.
pub(crate) struct KeyDivision {
    pub routing: Arc<KeyRouting>,
    pub partitions: Vec<KeyGroups>,
    pub others: Vec<(WorkerId, KeyGroups)>,
}

impl KeyDivision {
    fn new(assignment: &Assignment, me: WorkerId, scheme: KeyScheme) -> Self {
        let mut owned = BTreeMap::<WorkerId, Vec<usize>>::new();
        for (group, &owner) in assignment.owners.iter().enumerate() {
            owned.entry(if scheme.is_pinned { WorkerId::EMBEDDED } else { owner }).or_default().push(group);
        }
        let own = owned.remove(&me).unwrap_or_default();
        let slots = assignment.member(me).map_or(0, |it| if scheme.is_pinned { it.slots } else { it.keyed_slots });
        let count = (PARTITIONS_PER_SLOT * slots).max(if scheme.is_fine { FINE_PARTITIONS } else { 0 }).min(own.len());
        let mut buckets = vec![Vec::new(); count];
        for (position, &group) in own.iter().enumerate() {
            buckets[position * count / own.len()].push(group);
        }
        let mut bucket_of = [0; KEY_GROUPS];
        for (bucket, groups) in buckets.iter().chain(owned.values()).enumerate() {
            for &group in groups {
                bucket_of[group] = bucket;
            }
        }
        Self {
            routing: Arc::new(KeyRouting::new(scheme.index(), |group| bucket_of[group]).of_packs(scheme.is_columnar)),
            partitions: buckets.into_iter().map(KeyGroups::from_iter).collect(),
            others: owned.into_iter().map(|(worker, groups)| (worker, KeyGroups::from_iter(groups))).collect(),
        }
    }
}

pub(crate) struct Share {
    pub me: WorkerId,
    pub assignment: Assignment,
    /// See [`Assignment::slots_in_turn`].
    pub slots_in_turn: Vec<WorkerId>,
    divisions: [KeyDivision; KeyScheme::COUNT],
}

impl Share {
    pub fn new(assignment: Assignment, me: WorkerId) -> Self {
        let divisions = std::array::from_fn(|scheme| KeyDivision::new(&assignment, me, KeyScheme::at(scheme)));
        Self { me, slots_in_turn: Assignment::slots_in_turn(&assignment.members), assignment, divisions }
    }

    /// Whether this worker stays in the job.
    pub fn is_member(&self) -> bool {
        self.assignment.member(self.me).is_some()
    }

    pub fn is_alone(&self) -> bool {
        self.assignment.members.len() == 1 && self.is_member()
    }

    pub fn division(&self, scheme: KeyScheme) -> &KeyDivision {
        &self.divisions[scheme.index()]
    }

    /// The worker for what this one has of a task that is neither keyed nor spread.
    pub fn home_of(&self, layout: &TaskLayout) -> WorkerId {
        if layout.is_pinned {
            WorkerId::EMBEDDED
        } else if self.is_member() {
            self.me
        } else {
            self.member_for(self.me.0 as usize)
        }
    }

    /// Some member, and for the same number always the same.
    pub fn member_for(&self, number: usize) -> WorkerId {
        self.assignment.members[number % self.assignment.members.len()].id
    }

    /// This worker's partitions of a task, each with its key groups if the task is keyed.
    pub fn partitions_of(&self, task: &TaskContext, layout: &TaskLayout) -> Vec<Option<KeyGroups>> {
        if let Some(scheme) = layout.key_scheme() {
            return self.division(scheme).partitions.iter().cloned().map(Some).collect();
        }
        let slots = task.job.settings.slots;
        let count = match layout.routing {
            _ if self.home_of(layout) != self.me => 0,
            // Each partition costs a bundle in every tick.
            Routing::Spread if task.plan.route.is_some() && task.job.functions.is_some() => slots,
            Routing::Spread => PARTITIONS_PER_SLOT * slots,
            Routing::Follow if !task.plan.bounded && !task.job.lockstep => PARTITIONS_PER_SLOT * slots,
            _ => 1,
        };
        vec![None; count]
    }

    /// How the steps of `task` are to divide their output.
    pub fn outputs_of(&self, task: &TaskLayout, all: &[TaskLayout]) -> Outputs {
        let routings = |readers: &Vec<TaskId>| {
            let schemes =
                BTreeSet::from_iter(readers.iter().map(|&reader| all[reader].key_scheme().map(KeyScheme::index)));
            schemes.into_iter().map(|scheme| scheme.map(|index| self.divisions[index].routing.clone())).collect()
        };
        task.readers.iter().map(routings).collect()
    }

    /// How many of `rows` each worker gets, if they are dealt to the slots from the one at `turn`.
    pub fn deal(&self, rows: usize, turn: usize) -> BTreeMap<WorkerId, usize> {
        let (slots, mut counts) = (self.slots_in_turn.len(), BTreeMap::new());
        for offset in 0..rows.min(slots) {
            *counts.entry(self.slots_in_turn[(turn + offset) % slots]).or_default() += (rows - offset).div_ceil(slots);
        }
        counts
    }
}
