//! Takes workers into a running job and out of it, and moves the state of the lanes that change hands.
//!
//! One lane moves at a time, between two of its steps, while all others go on.

use futures_util::TryStreamExt;
use sponge_plan::TaskId;

use super::Scheduler;
use super::lane::Lane;
use crate::JobError;
use crate::cluster::{HostId, Post};
use crate::keeper::Keeper;
use crate::layout::LaneId;
use crate::saved::Groups;

/// The state of a lane, in its new place.
pub(super) struct Moved(LaneId, Keeper, Post);

impl Scheduler {
    /// Fails if a worker is lost with a part of the job.
    pub(super) fn muster(&mut self) -> Result<(), JobError> {
        if self.shared.job.workers.is_none() {
            return Ok(());
        }
        if self.call_roll()? {
            self.place();
        }
        self.move_lanes();
        let leaving: Vec<_> = self.seats.hosts.iter().filter(|(_, host)| host.is_leaving).map(|(id, _)| *id).collect();
        for host in leaving {
            if !self.depends_on(host) {
                self.seats.hosts.remove(&host).and_then(|host| host.node).inspect(|node| node.let_go());
                self.place();
            }
        }
        Ok(())
    }

    /// Returns whether the hosts that take work have changed.
    fn call_roll(&mut self) -> Result<bool, JobError> {
        let mut has_changed = false;
        for node in self.shared.job.workers.iter().flat_map(|workers| workers.connected()) {
            if !self.seats.hosts.contains_key(&node.id) {
                node.begin(&self.shared, self.shape);
                self.seats.add(node);
                has_changed = true;
            }
        }
        let nodes: Vec<_> = self.seats.hosts.values().filter_map(|host| host.node.clone()).collect();
        for node in nodes {
            let lost = node.lost();
            if let Some(cause) = lost.clone().filter(|_| self.depends_on(node.id)) {
                return Err(JobError::Lost(cause));
            }
            let is_leaving = lost.is_some() || node.leaving.is_cancelled();
            if let Some(host) = self.seats.hosts.get_mut(&node.id).filter(|host| is_leaving && !host.is_leaving) {
                (host.is_leaving, has_changed) = (true, true);
                self.open.values().filter(|open| open.claim.post().host == node.id).for_each(|open| open.interrupt());
            }
        }
        Ok(has_changed)
    }

    /// Divides the columns among the hosts as they now are.
    pub(super) fn place(&mut self) {
        let posts = self.seats.staying().flat_map(|(host, it)| (0..it.slots).map(move |slot| Post { host, slot }));
        self.columns.spread(&posts.collect::<Vec<_>>());
        let is_anyone_leaving = self.seats.hosts.values().any(|host| host.is_leaving);
        self.tasks.iter_mut().for_each(|task| task.is_hurried = is_anyone_leaving);
        self.is_placed = false;
        if self.shared.job.workers.is_some() {
            self.shared.job.metrics.gauge("workers", self.seats.hosts.len() as u64 - 1);
        }
        self.move_lanes();
    }

    fn movable(&self) -> impl Iterator<Item = (TaskId, usize, &Lane)> {
        let tasks = self.unfinished.iter().filter(|&&id| self.tasks[id].has_movable_state());
        tasks.flat_map(|&id| self.tasks[id].lanes.iter().enumerate().map(move |(index, lane)| (id, index, lane)))
    }

    fn depends_on(&self, host: HostId) -> bool {
        self.seats.hosts[&host].node.as_ref().is_some_and(|node| node.has_stock())
            || self.open.values().any(|open| open.claim.post().host == host)
            || self.movable().any(|(_, _, lane)| lane.home.host == host && !lane.is_fresh)
            || self.moving_to == Some(host)
    }

    fn move_lanes(&mut self) {
        if self.is_placed {
            return;
        }
        let post = |id: TaskId, index| self.columns.post_of(index, self.tasks[id].placement);
        let misplaced = self.movable().filter(|(id, index, lane)| lane.home != post(*id, *index));
        let misplaced: Vec<_> = misplaced.map(|(id, index, _)| (id, index)).collect();
        self.is_placed = misplaced.is_empty() && self.moving_to.is_none();
        let is_cutting = self.durable.as_ref().is_some_and(|durable| durable.is_cutting());
        for (id, index) in misplaced {
            let (to, task) = (self.columns.post_of(index, self.tasks[id].placement), &mut self.tasks[id]);
            let (lane, empty) = (&mut task.lanes[index], || Keeper::new(&task.context, index, self.seats.node(to)));
            if lane.open > 0 {
                continue;
            } else if lane.home.host == to.host {
                lane.home = to;
            } else if lane.is_fresh {
                (lane.home, lane.keeper) = (to, empty());
            } else if self.moving_to.is_none()
                && !is_cutting
                && let Some((mut old, mut new)) = lane.keeper.take().zip(empty())
            {
                (lane.open, self.moving_to) = (1, Some(to.host));
                let task = task.context.clone();
                self.moving.spawn(async move {
                    let mut parts = old.save(true, task.space()).await?;
                    drop(old);
                    while let Some(records) = parts.try_next().await? {
                        new.load(records, &Groups::ALL).await?.map_err(|cause| task.error(cause))?;
                    }
                    Ok(Moved((id, index), new, to))
                });
            }
        }
    }

    pub(super) fn on_moved(&mut self, Moved((id, index), keeper, home): Moved) {
        let lane = &mut self.tasks[id].lanes[index];
        (lane.keeper, lane.home, lane.open, lane.continues) = (Some(keeper), home, 0, false);
        self.moving_to = None;
        self.shared.job.metrics.count("lanes_moved", 1);
    }
}
