//! The scheduler's view of a task: its lanes, its watermark, and when a lane is worth a step.

use std::sync::Arc;
use std::time::Duration;

use sponge_coders::time::{self, Millis};
use sponge_plan::{ChannelId, Operator, Placement, Route, Stage, StageKind, TaskId};
use sponge_scheduler::Meter;
use sponge_windows::Clocks;

use super::elastic::Router;
use super::lane::Lane;
use super::priority::Flow;
use super::watch::Tally;
use crate::context::TaskContext;
use crate::layout::Routing;
use crate::lot::Lot;
use crate::retries::Health;
use crate::step::Item;

/// A task with this much in its queues for each VM stops those that feed it.
const QUEUE_BYTES: usize = 32 << 20;

pub(super) struct Task {
    pub context: Arc<TaskContext>,
    pub operator: Operator,
    pub input: Option<ChannelId>,
    pub outputs: Vec<ChannelId>,
    pub placement: Placement,
    /// Its input does not end before these tasks have finished.
    pub after: Vec<TaskId>,
    pub routing: Routing,
    pub lanes: Vec<Lane>,
    /// Whether its input waits until it is in a checkpoint.
    pub stable_input: bool,
    /// The number of its lanes that it starts with. An elastic source gains one more for each function or slot of a worker.
    pub own_lanes: usize,
    pub router: Option<Router>,
    /// For a source, the task behind its cut.
    pub tail: Option<TaskId>,
    /// The lane that is next in turn, for input and for a step.
    pub turn: usize,
    pub watermark: Millis,
    /// Whether it has a step running or wants one.
    pub active: bool,
    /// Whether it, or a task between it and the last group before it, is active.
    pub in_flight: bool,
    /// The clocks at its input.
    pub clocks: Clocks,
    /// The time that an element has lately taken, in seconds.
    pub cost: f64,
    pub meter: Meter,
    pub flow: Flow,
    /// Whether a worker that wants to leave may have some of its input.
    pub is_hurried: bool,
    /// For a view, the gates and stages that read it.
    pub side_readers: Vec<TaskId>,
    pub tally: Tally,
    pub health: Health,
}

impl Task {
    pub fn stage(&self) -> Option<&Arc<Stage>> {
        if let Operator::Stage(stage) = &self.operator { Some(stage) } else { None }
    }

    pub fn is_stateful(&self) -> bool {
        self.stage().is_some_and(|stage| matches!(stage.kind, StageKind::Stateful(_)))
    }

    pub fn is_splittable(&self) -> bool {
        self.stage().is_some_and(|stage| matches!(stage.kind, StageKind::Splittable(_)))
    }

    /// Gates and views stay with the coordinator.
    pub fn has_movable_state(&self) -> bool {
        self.is_stateful() || matches!(self.operator, Operator::Group(_))
    }

    /// Whether a step of this lane would hand its input on as it is, and so need not have the rows.
    pub fn passes_on(&self, lane: &Lane) -> bool {
        let is_open = match &self.operator {
            Operator::Gate(gate) => {
                lane.outlook.waits_for_sides.is_none()
                    && gate.sides.iter().all(|side| self.context.shared.views[&side.view].is_complete())
            }
            Operator::Impulse | Operator::Forward | Operator::Shuffle { .. } => true,
            _ => false,
        };
        is_open && self.context.outputs.iter().flat_map(|output| &output.partitionings).all(|parts| *parts == 1)
    }

    /// Whether it reads without end. Such bundles spend much of their time waiting.
    pub fn is_source(&self) -> bool {
        !self.context.bounded && self.is_splittable()
    }

    /// Whether its router may lease several bundles of a lane at once.
    pub fn overlaps(&self) -> bool {
        self.router.as_ref().is_some_and(|router| matches!(router.route, Route::Bundles | Route::BundlesByKey))
    }

    /// Where a batch goes, unless it is spread.
    pub fn lane_for(&self, from_lane: usize, part: usize) -> usize {
        if self.routing == Routing::Key { part } else { from_lane % self.own_lanes }
    }

    pub fn receive(&mut self, batch: &Lot, stamp: Millis, from_lane: usize, part: usize) {
        let lanes = self.own_lanes;
        if self.routing != Routing::Spread {
            let (lane, item) = (self.lane_for(from_lane, part), Item { batch: batch.clone(), stamp });
            let lane = &mut self.lanes[lane];
            return if self.stable_input { lane.push_unstable(item) } else { lane.push(item) };
        }
        let share = batch.len().div_ceil(lanes);
        for start in (0..batch.len()).step_by(share) {
            self.turn = (self.turn + 1) % lanes;
            self.lanes[self.turn].push(Item { batch: batch.slice(start..batch.len().min(start + share)), stamp });
        }
    }

    pub fn clocks_of(&self, lane: &Lane) -> Clocks {
        Clocks { watermark: lane.watermark(self.clocks.watermark), ..self.clocks }
    }

    /// Whether a lane has something due that needs no input.
    pub fn is_due(&self, lane: &Lane) -> bool {
        let sides_moved = |seen| match &self.operator {
            Operator::Gate(gate) => {
                gate.sides.iter().map(|side| self.context.shared.views[&side.view].revision()).sum::<u64>() != seen
            }
            _ => false,
        };
        lane.outlook.is_due(&self.clocks_of(lane)) || lane.outlook.waits_for_sides.is_some_and(sides_moved)
    }

    /// Timers that the watermark has passed go before the elements behind it, except amid the elements of one
    /// `TestStream` event. Those of the clock take turns with elements, since they may always be due.
    pub fn timers_go_first(&self, lane: &Lane) -> bool {
        let clocks = self.clocks_of(lane);
        let clocks = if lane.passed_over { Clocks { processing: time::MIN, ..clocks } } else { clocks };
        !self.context.shared.lockstep && lane.outlook.is_due(&clocks)
    }

    pub fn wants_step(&self, lane: &Lane) -> bool {
        // Each key costs round trips in each bundle, so with no latency to keep, state waits for large bundles.
        let gathering = self.context.bounded
            && self.is_stateful()
            && !self.is_hurried
            && self.clocks.watermark != time::END
            && lane.bytes < QUEUE_BYTES / self.lanes.len();
        (lane.open == 0 || self.routing == Routing::Pool || self.overlaps())
            && ((lane.has_input() && !gathering) || self.is_due(lane))
    }

    /// Whether its queues are full: in bytes or, in a stream, with as much work as the latency target allows.
    pub fn is_congested(&self, hosts: usize, slots: usize, functions: usize) -> bool {
        let settings = &self.context.shared.job.settings;
        let (bytes, elements) = self.lanes.iter().fold((0, 0), |sum, lane| (sum.0 + lane.bytes, sum.1 + lane.elements));
        let backlog = elements as f64 * self.cost / (slots + if self.overlaps() { functions } else { 0 }) as f64;
        let unstable = self.lanes.iter().flat_map(|lane| &lane.unstable).map(|item| item.batch.bytes());
        bytes + unstable.sum::<usize>() >= hosts * QUEUE_BYTES
            || (!self.context.bounded && !self.is_source() && backlog > settings.latency_target.as_secs_f64())
    }

    pub fn observe(&mut self, elements: usize, took: Duration) {
        if elements > 0 {
            let cost = took.as_secs_f64() / elements as f64;
            // A small bundle is mostly overhead, so a lower cost is believed at once and a higher one slowly.
            self.cost = cost.min(0.75 * self.cost + 0.25 * cost);
        }
    }

    /// What its output watermark may now be. A bounded task promises nothing until it has finished.
    pub fn reachable_watermark(&self) -> Millis {
        let input = self.clocks.watermark;
        let held = self.lanes.iter().map(|lane| lane.watermark(input).min(lane.outlook.hold)).min().unwrap_or(input);
        match held == time::END && self.lanes.iter().all(Lane::is_finished) {
            true => time::END,
            false if self.context.bounded => time::MIN,
            false => held.min(time::MAX),
        }
    }
}
