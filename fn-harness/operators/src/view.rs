//! Fills a side input.
//!
//! A triggered side input shows the latest pane of each key. If no group has made panes of its elements yet, the view does.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sponge_coders::{BatchBuilder, Pane, Reader, Row, Timing, Window, time};
use sponge_operator::{JobError, Operator, Pending, Produced, Scope, Step};
use sponge_state::{DiskError, FiredKey, KeyGroups, LoadError, SideInput, Tag};
use sponge_store::{Changes, Records};
use sponge_windows::{Grouper, Merging, Strategy};

use crate::context::TaskContext;
use crate::group::save_cells;

pub(crate) struct View {
    task: Arc<TaskContext>,
    side: Arc<SideInput>,
    fires_often: bool,
    /// Makes panes of elements that have none, under a trigger that fires early.
    grouper: Option<Grouper>,
}

impl View {
    pub fn new(task: Arc<TaskContext>, view: &sponge_plan::View) -> Self {
        let side = task.job.views[&task.id].clone();
        let strategy = Strategy {
            merging: Merging::Never,
            empty_on_time_pane: false,
            empty_last_pane: false,
            ..view.strategy.clone()
        };
        let early = strategy.trigger.fires_early();
        Self { task, side, fires_often: view.fires_often(), grouper: early.then(|| Grouper::new(strategy, None)) }
    }

    fn add(&mut self, step: &Step) -> Result<(), DiskError> {
        let (streams, codec, mut windows) = (!self.task.plan.bounded, self.task.input.window, Vec::new());
        for (batch, run) in step.input.iter().flat_map(|item| item.batch.runs().map(|run| (&item.batch, run))) {
            let pane = Pane::read(&mut Reader::new(run.pane)).ok().filter(|pane| pane.timing != Timing::Unknown);
            codec.for_each(run.windows, |window| windows.push(window));
            for window in windows.drain(..) {
                let mut rows = run.rows.clone();
                match (pane, &mut self.grouper) {
                    (Some(pane), _) if streams && self.fires_often => {
                        rows.try_for_each(|row| self.side.add_to_pane(&window, pane.index, batch.slice(row..row + 1)))?;
                    }
                    (None, Some(grouper)) if streams => rows.for_each(|row| {
                        let element = [batch.key(row), batch.value(row)].concat();
                        grouper.add(&[], window.clone(), &element, batch.timestamp(row), &step.clocks);
                    }),
                    _ => self.side.append(&window, batch.slice(rows))?,
                }
            }
        }
        Ok(())
    }

    fn fire(&mut self, step: &Step) -> Result<(), DiskError> {
        let (Some(grouper), codec) = (&mut self.grouper, &self.task.input) else { return Ok(()) };
        let mut result = Ok(());
        grouper.fire(&step.clocks_after(), |fired| {
            let (reader, mut builder) = (&mut Reader::new(&fired.values.bytes), BatchBuilder::default());
            let mut batches = Vec::new();
            while !reader.is_empty()
                && let (Ok(key), Ok(value)) = (codec.key.take(reader), codec.value.take(reader))
            {
                builder.push(Row { key, value, timestamp: 0, windows: Window::GLOBAL_LIST, pane: Pane::NO_FIRING });
                if builder.is_full() {
                    batches.extend(builder.finish());
                }
            }
            batches.extend(builder.finish());
            result = self.side.replace(fired.window, batches);
            result.is_ok()
        });
        result
    }
}

/// The keys of the panes that a step of the group `task` has emitted.
pub(crate) fn fired_keys(task: &TaskContext, output: &[Produced]) -> Result<Vec<FiredKey>, JobError> {
    let sponge_plan::Operator::Group(group) = &task.plan.operator else { return Ok(Vec::new()) };
    let mut keys = Vec::new();
    for produced in output {
        produced.batch.read()?.for_each(|row| {
            let add = |window| keys.push(FiredKey::new(row.key, group.strategy.expiry(&window)));
            task.outputs[produced.output].window.for_each(row.windows, add);
        });
    }
    Ok(keys)
}

impl Operator for View {
    fn process<'a>(&'a mut self, step: &'a mut Step) -> BoxFuture<'a, Result<(), JobError>> {
        async { Ok(self.add(step).and_then(|()| self.fire(step))?) }.boxed()
    }

    fn pending(&self) -> Pending {
        let Some(grouper) = &self.grouper else { return Pending::NOTHING };
        Pending { hold: grouper.output_watermark(time::END), wake_at: grouper.wake_at(), side_revision: None }
    }

    fn snapshot(&mut self, scope: Scope, changes: &mut Changes) -> Result<(), DiskError> {
        if scope == Scope::Everything {
            self.side.unsave();
            if let Some(grouper) = &mut self.grouper {
                grouper.unsave();
            }
        }
        self.side.save(changes)?;
        self.grouper.iter_mut().try_for_each(|grouper| save_cells(grouper, changes, &self.side.space))
    }

    fn restore(&mut self, records: &Records, _: &KeyGroups) -> Result<(), LoadError> {
        records.iter().try_for_each(|(name, value)| match (Tag::of(name)?, &mut self.grouper) {
            ((Tag::Cell, name), Some(grouper)) => Ok(grouper.load(name.rest(), value, |_| true)?),
            ((tag, mut name), _) => self.side.load(tag, &mut name, &mut Reader::new(value)),
        })
    }
}
