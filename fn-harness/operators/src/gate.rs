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
use sponge_operator::{Collector, Item, JobError, Operator, Pending, Step};
use sponge_state::{Key, KeyGroups, KeyReader, Owner, Record, StateError, Tag, Transaction, writer_id};

use crate::context::TaskContext;
use crate::inquiry::Inquiry;

/// The number of windows whose mappings are remembered once they are open.
const REMEMBERED: usize = 4096;
/// How long after a main window has expired its side windows are still there for its elements.
const GRACE: Millis = 60_000;
/// No side inputs ever have this revision, so a gate that names it takes another step at once.
const UNSEEN: u64 = u64::MAX;

/// The main windows that end before this can no longer count on the side windows that they map to.
pub fn side_expiry_time(allowed_lateness: Millis, watermark: Millis) -> Millis {
    watermark.saturating_sub(allowed_lateness).saturating_sub(GRACE)
}

pub(crate) struct Gate {
    task: Arc<TaskContext>,
    gate: Arc<sponge_plan::Gate>,
    /// The windows that have records, each with where those hold the watermark.
    parked: BTreeMap<Window, Millis>,
    /// For a main window, the window that it reads in each side input.
    mapped: BTreeMap<Window, Vec<Window>>,
    /// For each side input.
    mapping: Vec<Inquiry<Window, Window>>,
    /// That of the side inputs at its last step, or [`UNSEEN`].
    revision: u64,
    /// Names its records.
    writer: u64,
    /// Whether the log knows that elements outlive their side input.
    has_warned: bool,
}

impl Gate {
    pub fn new(task: Arc<TaskContext>, gate: Arc<sponge_plan::Gate>) -> Self {
        Self {
            mapping: gate.sides.iter().map(|_| Inquiry::new(&task)).collect(),
            task,
            gate,
            parked: BTreeMap::new(),
            mapped: BTreeMap::new(),
            revision: UNSEEN,
            writer: writer_id(),
            has_warned: false,
        }
    }

    fn hold(&mut self, window: Window, at: Millis) {
        self.parked.entry(window).and_modify(|hold| *hold = at.min(*hold)).or_insert(at);
    }

    /// Files each row under each of its windows.
    fn by_window(&self, input: &[Item]) -> BTreeMap<Window, Vec<Item>> {
        let mut filed = BTreeMap::<_, Vec<_>>::new();
        for item in input {
            for run in item.batch.runs() {
                let rows = item.with(item.batch.slice(run.rows));
                self.task
                    .input
                    .window
                    .for_each(run.windows, |window| filed.entry(window).or_default().push(rows.clone()));
            }
        }
        filed
    }

    /// Finds the side windows of all that are parked. Returns false if the step has to end before that.
    async fn map_windows(&mut self, step: &mut Step) -> Result<bool, JobError> {
        for (index, (side, inquiry)) in self.gate.sides.iter().zip(&mut self.mapping).enumerate() {
            let view = &self.task.job.views[&side.view];
            loop {
                let Some(images) = inquiry.answers(step).await? else { return Ok(false) };
                for (window, image) in images {
                    view.on_mapped(&window, &image);
                    self.mapped.entry(window).or_default().push(image);
                }
                let is_new = |window: &&Window| self.mapped.get(window).map_or(0, Vec::len) == index;
                let new = Vec::from_iter(self.parked.keys().filter(is_new).cloned());
                let Some(function) = side.map_windows.as_ref().filter(|_| !new.is_empty()) else {
                    new.into_iter().for_each(|window| self.mapped.entry(window).or_default().push(Window::Global));
                    break;
                };
                let codec = view.codec;
                inquiry.ask(step, function, new, Window::write, move |reader| codec.read(reader));
            }
        }
        Ok(true)
    }

    async fn pass(&mut self, step: &mut Step) -> Result<(), JobError> {
        let (job, gate) = (self.task.job.clone(), self.gate.clone());
        let views = || gate.sides.iter().map(|side| &job.views[&side.view]);
        // Read before the checks, so that a change during them brings another step.
        self.revision = views().map(|view| view.revision()).sum();
        let all_complete = views().all(|view| view.is_complete());
        let mut arrived = BTreeMap::new();
        if !all_complete {
            arrived = self.by_window(&step.input);
            for (window, items) in &arrived {
                items.iter().for_each(|item| self.hold(window.clone(), item.stamp));
            }
            if !self.map_windows(step).await? {
                self.revision = UNSEEN;
            }
        }

        let is_open = |window: &Window, _: &mut Millis| {
            let images = self.mapped.get(window).filter(|images| images.len() == gate.sides.len());
            all_complete || images.is_some_and(|images| views().zip(images).all(|(view, image)| view.is_ready(image)))
        };
        for (window, _) in self.parked.extract_if(.., is_open) {
            let images = self.mapped.get(&window).into_iter().flatten();
            if !self.has_warned && views().zip(images).any(|(view, image)| view.has_dropped(image)) {
                self.has_warned = true;
                (job.warn)(format!(
                    "Elements reach {:?} so late that the window of their side input is no longer kept, and reads as \
                     empty. Give them an allowed lateness to keep it longer.",
                    self.task.plan.name
                ));
            }
            let mut scan = step.state.scan(parked_in(&window).range())?;
            while let Some(record) = scan.next_record()? {
                read_parked(&record, &KeyGroups::ALL)?.1.inspect(|batch| emit(&mut step.output, &window, batch));
            }
            drop(scan);
            step.state.clear(&parked_in(&window).range());
            for item in arrived.remove(&window).unwrap_or_default() {
                emit(&mut step.output, &window, &item.batch);
            }
        }
        if self.parked.is_empty() {
            // A file with several windows goes only if one range covers them all.
            step.state.clear(&Key::new(Tag::Parked).range());
        }
        for (window, items) in &arrived {
            items
                .iter()
                .try_for_each(|item| put_parked(&mut step.state, self.writer, window, item.stamp, &item.batch))?;
        }
        if all_complete {
            step.input.iter().for_each(|item| step.output.push_batch(0, &item.batch));
        }

        if self.mapped.len() > self.parked.len() + REMEMBERED {
            self.mapped.retain(|window, _| self.parked.contains_key(window));
        }
        Ok(())
    }
}

fn parked_in(window: &Window) -> Key {
    Key::new(Tag::Parked).window(window)
}

/// Writes a batch that holds the watermark at `hold` until `window` opens.
pub(crate) fn put_parked(
    state: &mut Transaction,
    writer: u64,
    window: &Window,
    hold: Millis,
    batch: &Batch,
) -> Result<(), StateError> {
    let (name, mut value) = (parked_in(window).number(state.next_serial()).number(writer), Vec::new());
    put_timestamp(&mut value, hold);
    batch.save(&mut value);
    state.put_new(&name, Owner::SHARED, &value)
}

/// The hold of such a record, and its rows of these key `groups`.
fn read_parked(record: &Record, groups: &KeyGroups) -> Result<(Millis, Option<Batch>), StateError> {
    let value = &mut Reader::new(&record.value);
    Ok((value.timestamp()?, Batch::load(value, |key| groups.has(key))?))
}

/// Emits rows in `window` alone.
fn emit(output: &mut Collector, window: &Window, batch: &Batch) {
    let mut alone = Vec::new();
    window.write_list(&mut alone);
    if batch.len() > 1 && batch.row(0).windows.starts_with(&alone[..iterable::COUNT_BYTES]) {
        output.push_batch(0, batch);
    } else {
        batch.for_each(|row| output.push(0, Row { windows: &alone, ..row }));
    }
}

impl Operator for Gate {
    fn process<'a>(&'a mut self, step: &'a mut Step) -> BoxFuture<'a, Result<(), JobError>> {
        self.pass(step).boxed()
    }

    fn pending(&self) -> Pending {
        let hold = self.parked.values().map(|hold| (time::END - 1).min(*hold)).min();
        hold.map_or(Pending::NOTHING, |hold| Pending { hold, side_revision: Some(self.revision), ..Pending::NOTHING })
    }

    /// In a keyed gate the batches may have rows of other partitions, so this one keeps its share under its own name.
    fn open(&mut self, state: &mut Transaction) -> Result<(), StateError> {
        // Nobody knows against which revision these were parked.
        self.revision = UNSEEN;
        let (inherited, all) = (state.clone(), Key::new(Tag::Parked).range());
        let is_keyed = *state.groups() != KeyGroups::ALL;
        if is_keyed {
            state.clear(&all);
        }
        let mut scan = inherited.scan(all)?;
        while let Some(record) = scan.next_record()? {
            let (hold, Some(batch)) = read_parked(&record, state.groups())? else { continue };
            let window = KeyReader::new(&record.key).window()?;
            if is_keyed {
                put_parked(state, self.writer, &window, hold, &batch)?;
            }
            self.hold(window, hold);
        }
        Ok(())
    }
}
