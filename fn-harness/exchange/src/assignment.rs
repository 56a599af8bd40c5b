//! Who takes part in a job, and who owns each key group.

use sponge_coders::KEY_GROUPS;
use sponge_progress::WorkerId;
use sponge_proto::control;

/// A worker of a job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    /// Its name in the job.
    pub id: WorkerId,
    /// Its cores.
    pub slots: usize,
    /// Those of them that get keys.
    pub keyed_slots: usize,
    /// Where other workers dial it. Empty for the service.
    pub address: String,
}

/// All workers of a job go by the same one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Assignment {
    /// In the order of their ids.
    pub members: Vec<Member>,
    /// By key group.
    pub owners: Vec<WorkerId>,
}

impl Assignment {
    /// That of a job with only the service's slots.
    pub fn embedded(slots: usize) -> Self {
        let member = Member { id: WorkerId::EMBEDDED, slots, keyed_slots: slots, address: String::new() };
        Self { members: vec![member], owners: vec![WorkerId::EMBEDDED; KEY_GROUPS] }
    }

    /// The ids of its members.
    pub fn workers(&self) -> Vec<WorkerId> {
        self.members.iter().map(|member| member.id).collect()
    }

    /// `None` if `worker` takes no part.
    pub fn member(&self, worker: WorkerId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == worker)
    }

    /// The worker of each slot, in the order in which work is dealt: every worker's first slot, then every second.
    /// The service has other things to do, so all of its slots come last.
    pub fn slots_in_turn(members: &[Member]) -> Vec<WorkerId> {
        let rounds = members.iter().map(|member| member.slots).max().unwrap_or(0);
        let round = |slot| members.iter().rev().filter(move |member| slot < member.slots).map(|member| member.id);
        let mut slots = Vec::from_iter((0..rounds).flat_map(round));
        slots.sort_by_key(|&worker| worker == WorkerId::EMBEDDED);
        slots
    }
}

impl From<&Assignment> for control::Assignment {
    fn from(assignment: &Assignment) -> Self {
        let member = |member: &Member| control::Member {
            id: member.id.0,
            slots: member.slots as u32,
            keyed_slots: member.keyed_slots as u32,
            address: member.address.clone(),
        };
        let owners = assignment.owners.iter().map(|owner| owner.0).collect();
        Self { members: assignment.members.iter().map(member).collect(), owners }
    }
}

impl TryFrom<control::Assignment> for Assignment {
    type Error = &'static str;

    fn try_from(sent: control::Assignment) -> Result<Self, Self::Error> {
        let member = |member: control::Member| Member {
            id: WorkerId(member.id),
            slots: member.slots as usize,
            keyed_slots: member.keyed_slots as usize,
            address: member.address,
        };
        let owners = sent.owners.into_iter().map(WorkerId).collect();
        let assignment = Self { members: sent.members.into_iter().map(member).collect(), owners };
        let has_keys = |owner: &WorkerId| assignment.member(*owner).is_some_and(|member| member.keyed_slots > 0);
        let is_whole = assignment.owners.len() == KEY_GROUPS && assignment.owners.iter().all(has_keys);
        if is_whole { Ok(assignment) } else { Err("an assignment leaves key groups without a worker") }
    }
}
