//! Fills a side input.
//!
//! A triggered side input shows the latest pane of each key. If no group has made panes of its elements yet, the view does.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sponge_coders::{BatchBuilder, ElementCodec, Pane, Reader, Row, Timing, Window};
use sponge_operator::{Item, JobError, Operator, Pending, Produced, Step};
use sponge_state::{Cells, FiredKey, SideInput, SideWriter, StateError, Transaction, compute};
use sponge_windows::{Clocks, Fired, Merging, Strategy};

use crate::context::TaskContext;

pub(crate) struct View {
    task: Arc<TaskContext>,
    side: Arc<SideInput>,
    fires_often: bool,
    /// Makes panes of elements that have none, under a trigger that fires early.
    /// Its one key is empty.
    cells: Option<Cells>,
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
        let cells = strategy.trigger.fires_early().then(|| Cells::new(strategy, None, task.space()));
        Self { task, side, fires_often: view.fires_often(), cells }
    }

    fn fill(&mut self, step: &mut Step) -> Result<(), StateError> {
        let (clocks_after, mut writer) = (step.clocks_after(), SideWriter::new(&mut step.state));
        self.side.forget_expired(&mut writer);
        self.cells.iter_mut().try_for_each(|cells| cells.fetch(writer.state(), &[]))?;
        self.add(&mut writer, &step.input, &step.clocks)?;
        self.fire(&mut writer, &clocks_after)?;
        let (side, changed) = (self.side.clone(), writer.finish()?);
        let written_keys = side.write_group_keys(&mut step.state)?;
        step.effects.on_commit.push(Box::new(move |_| {
            side.publish(changed);
            side.on_keys_committed(written_keys);
        }));
        self.cells.iter_mut().try_for_each(|cells| cells.keep_budget(&mut step.state))
    }

    fn add(&mut self, writer: &mut SideWriter<'_>, input: &[Item], clocks: &Clocks) -> Result<(), StateError> {
        let (streams, codec, mut windows) = (!self.task.plan.bounded, self.task.input.window, Vec::new());
        for (batch, run) in input.iter().flat_map(|item| item.batch.runs().map(|run| (&item.batch, run))) {
            let pane = Pane::read(&mut Reader::new(run.pane)).ok().filter(|pane| pane.timing != Timing::Unknown);
            codec.for_each(run.windows, |window| windows.push(window));
            for window in windows.drain(..) {
                let mut rows = run.rows.clone();
                match (pane, &mut self.cells) {
                    (Some(pane), _) if streams && self.fires_often => {
                        rows.try_for_each(|row| {
                            self.side.add_to_pane(writer, &window, pane.index, &batch.slice(row..row + 1))
                        })?;
                    }
                    (None, Some(cells)) if streams => rows.try_for_each(|row| {
                        let element = [batch.key(row), batch.value(row)].concat();
                        cells.add(
                            writer.state(),
                            Row { key: &[], value: &element, ..batch.row(row) },
                            window.clone(),
                            clocks,
                        )
                    })?,
                    _ => writer.append(&window, &batch.slice(rows))?,
                }
            }
        }
        Ok(())
    }

    fn fire(&mut self, writer: &mut SideWriter<'_>, clocks: &Clocks) -> Result<(), StateError> {
        let Some(cells) = &mut self.cells else { return Ok(()) };
        loop {
            let (has_fetched, mut result) = (cells.fetch_due(writer.state(), clocks)?, Ok(()));
            cells.cache.fire(clocks, |fired| {
                result = show_pane(writer, &self.task.input, &fired);
                result.is_ok()
            });
            if result.is_err() || !has_fetched {
                return result;
            }
        }
    }
}

/// Makes a pane all that its window has.
fn show_pane(writer: &mut SideWriter<'_>, codec: &ElementCodec, pane: &Fired<'_>) -> Result<(), StateError> {
    writer.empty(pane.window);
    for &page in &pane.values.pages {
        let elements = Cells::read_page(writer.state(), &[], page)?;
        append_elements(writer, codec, pane.window, &elements)?;
    }
    append_elements(writer, codec, pane.window, &pane.values.bytes)
}

fn append_elements(
    writer: &mut SideWriter<'_>,
    codec: &ElementCodec,
    window: &Window,
    elements: &[u8],
) -> Result<(), StateError> {
    let (reader, mut builder) = (&mut Reader::new(elements), BatchBuilder::default());
    while !reader.is_empty() {
        let (key, value) = (codec.key.take(reader)?, codec.value.take(reader)?);
        builder.push(Row { key, value, timestamp: 0, windows: Window::GLOBAL_LIST, pane: Pane::NO_FIRING });
        if (builder.is_full() || reader.is_empty())
            && let Some(rows) = builder.finish()
        {
            writer.append(window, &rows)?;
        }
    }
    Ok(())
}

/// The keys of the panes that a step of the group `task` has emitted.
pub(crate) fn fired_keys(task: &TaskContext, output: &[Produced]) -> Result<Vec<FiredKey>, JobError> {
    let Some(strategy) = task.plan.grouping() else { return Ok(Vec::new()) };
    let mut keys = Vec::new();
    for produced in output {
        let batch = produced.batch.read()?;
        for run in batch.runs() {
            for row in run.rows {
                let add = |window| keys.push(FiredKey::new(batch.key(row), strategy.expiry(&window)));
                task.outputs[produced.output].window.for_each(run.windows, add);
            }
        }
    }
    Ok(keys)
}

impl Operator for View {
    fn process<'a>(&'a mut self, step: &'a mut Step) -> BoxFuture<'a, Result<(), JobError>> {
        async { Ok(compute(Item::bytes_of(&step.input), || self.fill(step))?) }.boxed()
    }

    fn pending(&self) -> Pending {
        let Some(cells) = &self.cells else { return Pending::NOTHING };
        Pending { hold: cells.hold(), wake_at: cells.wake_at(), side_revision: None }
    }

    fn open(&mut self, state: &mut Transaction) -> Result<(), StateError> {
        self.side.publish(SideWriter::windows(state)?);
        self.cells.iter_mut().try_for_each(|cells| cells.open(state))
    }

    fn write_back(&mut self, state: &mut Transaction) -> Result<(), StateError> {
        self.side.forget_expired(&mut SideWriter::new(state));
        self.cells.iter_mut().try_for_each(|cells| cells.write_back(state))
    }
}
