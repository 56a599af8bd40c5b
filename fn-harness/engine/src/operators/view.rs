//! Fills a side input.
//!
//! A triggered side input shows the latest pane of each key. If no group has made panes of its elements yet, the view does.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sponge_coders::{BatchBuilder, Pane, Reader, Row, Timing, Window, time};
use sponge_store::{Changes, Records};
use sponge_windows::{Grouper, Merging, Strategy};

use super::triggered::save_cells;
use crate::JobError;
use crate::context::TaskContext;
use crate::memory::DiskError;
use crate::outbox::Parcel;
use crate::saved::{Groups, LoadError, Tag};
use crate::state::{FiredKey, SideInput};
use crate::step::{Operator, Outlook, Step};

pub(super) struct View {
    side: Arc<SideInput>,
    fires_often: bool,
    /// Makes panes of elements that have none, under a trigger that fires early.
    grouper: Option<Grouper>,
}

impl View {
    pub fn new(view: &sponge_plan::View, side: Arc<SideInput>) -> Self {
        let strategy = Strategy {
            merging: Merging::Never,
            empty_on_time_pane: false,
            empty_last_pane: false,
            ..view.strategy.clone()
        };
        let early = strategy.trigger.fires_early();
        Self { side, fires_often: view.fires_often(), grouper: early.then(|| Grouper::new(strategy, None)) }
    }

    fn add(&mut self, step: &Step) -> Result<(), DiskError> {
        let (streams, codec, mut windows) = (!step.task.bounded, step.task.input.window, Vec::new());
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
        let (Some(grouper), codec) = (&mut self.grouper, &step.task.input) else { return Ok(()) };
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
pub(super) async fn fired_keys(task: &TaskContext, parcels: &[Parcel]) -> Result<Vec<FiredKey>, JobError> {
    let sponge_plan::Operator::Group(group) = &task.operator else { return Ok(Vec::new()) };
    let mut keys = Vec::new();
    for parcel in parcels {
        parcel.batch.fetch(&task.shared).await?.for_each(|row| {
            let add = |window| keys.push(FiredKey::new(row.key, group.strategy.expiry(&window)));
            task.outputs[parcel.output].codec.window.for_each(row.windows, add);
        });
    }
    Ok(keys)
}

impl Operator for View {
    fn step<'a>(&'a mut self, step: &'a mut Step) -> BoxFuture<'a, Result<(), JobError>> {
        async { Ok(self.add(step).and_then(|()| self.fire(step))?) }.boxed()
    }

    fn outlook(&self) -> Outlook {
        let Some(grouper) = &self.grouper else { return Outlook::IDLE };
        Outlook { hold: grouper.output_watermark(time::END), wake_at: grouper.wake_at(), waits_for_sides: None }
    }

    fn save(&mut self, changes: &mut Changes) -> Result<(), DiskError> {
        self.side.save(changes)?;
        self.grouper.iter_mut().try_for_each(|grouper| save_cells(grouper, changes, &self.side.space))
    }

    fn load(&mut self, records: &Records, _: &Groups) -> Result<(), LoadError> {
        records.iter().try_for_each(|(name, value)| match (Tag::of(name)?, &mut self.grouper) {
            ((Tag::Cell, name), Some(grouper)) => Ok(grouper.load(name.rest(), value, |_| true)?),
            ((tag, mut name), _) => self.side.load(tag, &mut name, &mut Reader::new(value)),
        })
    }
}
