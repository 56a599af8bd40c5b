//! Divides the key groups among the workers of a job.

use std::collections::BTreeMap;

use sponge_coders::KEY_GROUPS;
use sponge_exchange::{Assignment, Member};
use sponge_progress::WorkerId;

/// In proportion to their slots, of which at most `max_slots` get keys. No more groups leave their `previous` owners
/// than that takes.
pub(crate) fn assign(mut members: Vec<Member>, previous: &[WorkerId], max_slots: usize) -> Assignment {
    let mut slots = Assignment::slots_in_turn(&members);

    slots.truncate(max_slots.clamp(1, KEY_GROUPS));
    for member in &mut members {
        member.keyed_slots = slots.iter().filter(|&&worker| worker == member.id).count();
    }
    let mut quotas = BTreeMap::<WorkerId, usize>::new();
    for &worker in slots.iter().cycle().take(KEY_GROUPS) {
        *quotas.entry(worker).or_default() += 1;
    }
    let mut kept = vec![None; KEY_GROUPS];
    for (kept, owner) in kept.iter_mut().zip(previous) {
        if let Some(quota) = quotas.get_mut(owner).filter(|quota| **quota > 0) {
            *quota -= 1;
            *kept = Some(*owner);
        }
    }
    let mut takers = quotas.into_iter().flat_map(|(worker, room)| std::iter::repeat_n(worker, room));
    let owners = kept.into_iter().filter_map(|kept| kept.or_else(|| takers.next())).collect();
    Assignment { members, owners }
}

#[cfg(test)]
mod tests {
    use sponge_proto::control;

    use super::*;

    #[test]
    fn groups_go_by_slots_and_few_move_between_workers_that_stay() {
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (max_slots, mut before) = (rng.usize(1..200), Assignment::embedded(2));
            for id in 1..20 {
                let mut members = before.members.clone();
                if members.len() > 1 && rng.u8(..3) == 0 {
                    members.remove(rng.usize(1..members.len()));
                } else {
                    members.push(Member {
                        id: WorkerId(id),
                        slots: rng.usize(1..9),
                        keyed_slots: 0,
                        address: String::new(),
                    });
                }
                let after = assign(members, &before.owners, max_slots);
                assert_eq!(Assignment::try_from(control::Assignment::from(&after)).as_ref(), Ok(&after), "seed {seed}");
                let keyed: usize = after.members.iter().map(|member| member.keyed_slots).sum();
                assert_eq!(keyed, max_slots.min(after.members.iter().map(|member| member.slots).sum()), "seed {seed}");
                let count = |of: &Assignment, worker| of.owners.iter().filter(|&&owner| owner == worker).count();
                for member in &after.members {
                    let share = KEY_GROUPS * member.keyed_slots / keyed;
                    assert!(count(&after, member.id).abs_diff(share) <= member.keyed_slots, "seed {seed}");
                    let stayed =
                        before.owners.iter().zip(&after.owners).filter(|&(a, b)| *a == member.id && a == b).count();
                    assert_eq!(stayed, count(&before, member.id).min(count(&after, member.id)), "seed {seed}");
                }
                before = after;
            }
        }
    }
}
