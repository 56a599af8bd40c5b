//! Parks elements until the side inputs of their window are ready.
//!
//! Parked elements hold the watermark but are in no queue. Were they to push back on their source, a side input
//! from the same source would never arrive.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sponge_coders::time::Millis;
use sponge_coders::{Batch, Reader, Row, Window, iterable, put_timestamp, time};
use sponge_operator::{JobError, Operator, Pending, Scope, Step};
use sponge_state::{DiskError, KeyGroups, LoadError, Space, StoredBatch, Tag, UNEXPECTED, put_index};
use sponge_store::{Changes, Records};

use crate::context::TaskContext;
use crate::effect::Questions;

/// The number of windows whose mappings are remembered once they are open.
const REMEMBERED: usize = 4096;
/// How long after a main window has expired its side windows are still there for its elements.
const GRACE: Millis = 60_000;

struct Parked {
    batches: Vec<StoredBatch>,
    hold: Millis,
    /// How many of the batches are in a checkpoint.
    saved: usize,
    /// How many are on disk.
    spilled: usize,
}

impl Parked {
    fn new(hold: Millis) -> Self {
        Self { batches: Vec::new(), hold, saved: 0, spilled: 0 }
    }
}

/// The main windows that end before this can no longer count on the side windows that they map to.
pub fn side_expiry_time(allowed_lateness: Millis, watermark: Millis) -> Millis {
    watermark.saturating_sub(allowed_lateness).saturating_sub(GRACE)
}

pub(crate) struct Gate {
    task: Arc<TaskContext>,
    gate: Arc<sponge_plan::Gate>,
    parked: BTreeMap<Window, Parked>,
    /// For a main window, the window that it reads in each side input.
    mapped: BTreeMap<Window, Vec<Window>>,
    revision: u64,
    /// The windows that have opened with batches in a checkpoint, and how many those are.
    gone: Vec<(Window, usize)>,
    /// Whether the log knows that elements outlive their side input.
    has_warned: bool,
    space: Arc<Space>,
}

impl Gate {
    pub fn new(task: Arc<TaskContext>, gate: Arc<sponge_plan::Gate>) -> Self {
        let space = task.space().clone();
        Self {
            task,
            gate,
            parked: BTreeMap::new(),
            mapped: BTreeMap::new(),
            revision: u64::MAX,
            gone: Vec::new(),
            has_warned: false,
            space,
        }
    }

    /// Files each row under each of its windows.
    fn park(&mut self, step: &Step) {
        for item in &step.input {
            for run in item.batch.runs() {
                let rows = StoredBatch::in_memory(item.batch.slice(run.rows), &self.space);
                self.task.input.window.for_each(run.windows, |window| {
                    self.parked.entry(window).or_insert(Parked::new(item.stamp)).batches.push(rows.clone());
                });
            }
        }
    }

    fn keep_budget(&mut self) -> Result<(), DiskError> {
        for Parked { batches, spilled, .. } in self.parked.values_mut().filter(|_| self.space.is_short()) {
            for batch in &mut batches[*spilled..] {
                *batch = StoredBatch::on_disk(&batch.read()?, &self.space)?;
                *spilled += 1;
            }
        }
        Ok(())
    }

    async fn map_windows(&mut self, step: &mut Step) -> Result<(), JobError> {
        let new: Vec<_> = self.parked.keys().filter(|window| !self.mapped.contains_key(window)).cloned().collect();
        for side in &self.gate.sides {
            let mut images = vec![Window::Global; new.len()];
            if let Some(function) = &side.map_windows {
                let mut questions = Questions::default();
                new.iter().for_each(|window| questions.add(|out| window.write(out)));
                let codec = self.task.job.views[&side.view].codec;
                images = questions.ask(&self.task, step, function, |reader| codec.read(reader)).await?;
            }
            for (window, image) in new.iter().zip(images) {
                if side.map_windows.is_some() {
                    self.task.job.views[&side.view].on_mapped(window, &image);
                }
                self.mapped.entry(window.clone()).or_default().push(image);
            }
        }
        Ok(())
    }

    async fn pass(&mut self, step: &mut Step) -> Result<(), JobError> {
        let (job, gate) = (self.task.job.clone(), self.gate.clone());
        let views = || gate.sides.iter().map(|side| &job.views[&side.view]);
        // Read before the checks, so that a change during them brings another step.
        self.revision = views().map(|view| view.revision()).sum();
        let all_complete = views().all(|view| view.is_complete());
        if !all_complete {
            self.park(step);
            self.map_windows(step).await?;
        }

        let is_open = |window: &Window, _: &mut Parked| {
            all_complete || views().zip(&self.mapped[window]).all(|(view, image)| view.is_ready(image))
        };
        for (window, parked) in self.parked.extract_if(.., is_open) {
            let images = self.mapped.get(&window).into_iter().flatten();
            if !self.has_warned && views().zip(images).any(|(view, image)| view.has_dropped(image)) {
                self.has_warned = true;
                (job.warn)(format!(
                    "Elements reach {:?} so late that the window of their side input is no longer kept, and reads as \
                     empty. Give them an allowed lateness to keep it longer.",
                    self.task.plan.name
                ));
            }
            self.gone.extend((parked.saved > 0).then(|| (window.clone(), parked.saved)));
            let mut alone = Vec::new();
            window.write_list(&mut alone);
            for batch in parked.batches {
                let batch = batch.read()?;
                if batch.len() > 1 && batch.row(0).windows[..iterable::COUNT_BYTES] == alone[..iterable::COUNT_BYTES] {
                    step.output.push_batch(0, &batch);
                } else {
                    batch.for_each(|row| step.output.push(0, Row { windows: &alone, ..row }));
                }
            }
        }
        if all_complete {
            step.input.iter().for_each(|item| step.output.push_batch(0, &item.batch));
        }
        self.keep_budget()?;
        if self.mapped.len() > self.parked.len() + REMEMBERED {
            self.mapped.retain(|window, _| self.parked.contains_key(window));
        }
        Ok(())
    }
}

fn name(window: &Window, index: usize) -> impl FnOnce(&mut Vec<u8>) {
    Tag::Parked.then(move |out| {
        window.save(out);
        put_index(out, index);
    })
}

impl Operator for Gate {
    fn process<'a>(&'a mut self, step: &'a mut Step) -> BoxFuture<'a, Result<(), JobError>> {
        self.pass(step).boxed()
    }

    fn pending(&self) -> Pending {
        let hold = self.parked.values().map(|parked| parked.hold.min(time::END - 1)).min();
        hold.map_or(Pending::NOTHING, |hold| Pending { hold, side_revision: Some(self.revision), ..Pending::NOTHING })
    }

    fn snapshot(&mut self, scope: Scope, changes: &mut Changes) -> Result<(), DiskError> {
        if scope == Scope::Everything {
            self.gone.clear();
            for parked in self.parked.values_mut() {
                parked.saved = 0;
            }
        }
        for (window, count) in self.gone.drain(..) {
            (0..count).for_each(|index| changes.remove(name(&window, index)));
        }
        for (window, Parked { batches, hold, saved, .. }) in &mut self.parked {
            for (index, batch) in batches.iter().enumerate().skip(std::mem::replace(saved, batches.len())) {
                let batch = batch.read()?;
                changes.put(name(window, index), |out| {
                    put_timestamp(out, *hold);
                    batch.save(out);
                });
            }
        }
        Ok(())
    }

    fn restore(&mut self, records: &Records, groups: &KeyGroups) -> Result<(), LoadError> {
        // Nobody knows against which revision these were parked.
        self.revision = u64::MAX;
        for (name, value) in records.iter() {
            let ((Tag::Parked, mut name), mut value) = (Tag::of(name)?, Reader::new(value)) else {
                return Err(UNEXPECTED.into());
            };
            let hold = value.timestamp()?;
            let Some(batch) = Batch::load(&mut value, |key| groups.has(key))? else { continue };
            let parked = self.parked.entry(Window::load(&mut name)?).or_insert(Parked::new(hold));
            parked.hold = hold.min(parked.hold);
            parked.batches.push(StoredBatch::in_memory(batch, &self.space));
        }
        Ok(self.keep_budget()?)
    }
}
