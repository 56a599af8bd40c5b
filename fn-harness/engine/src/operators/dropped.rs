//! Counts in rows what a task drops as late, and warns of it in the job's log.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sponge_coders::{Batch, PackHeader, Reader};
use sponge_plan::{Operator, Plan, StageKind, Task};

use crate::context::TaskContext;

/// A task warns at most once in this time, and then of all that it has dropped since.
const WARN_EVERY: Duration = Duration::from_secs(10);

/// What the elements of a task's input are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Elements {
    Rows,
    /// Each holds many rows of a native transform.
    Packs,
}

impl Elements {
    pub fn of(task: &Task, plan: &Plan) -> Self {
        let is_native = |task: &Task| match &task.operator {
            Operator::Stage(stage) => plan.environments[stage.function.environment].is_native(),
            _ => false,
        };
        let reads_its_output = |reader: &&Task| reader.input.is_some_and(|input| task.outputs.contains(&input));
        let takes_packs = match &task.operator {
            Operator::Group(_) => plan.tasks.iter().filter(reads_its_output).any(is_native),
            Operator::Stage(stage) => matches!(stage.kind, StageKind::Stateful(_)) && is_native(task),
            _ => false,
        };
        if takes_packs { Self::Packs } else { Self::Rows }
    }

    /// The rows in the element with this value.
    pub fn rows_in(self, value: &[u8]) -> u64 {
        let stated = || PackHeader::read(&mut Reader::new(Reader::new(value).prefixed().ok()?)).ok()?.rows;
        match self {
            Self::Rows => 1,
            Self::Packs => stated().unwrap_or(1),
        }
    }

    /// The rows in some elements of a batch.
    pub fn rows(self, batch: &Batch, elements: Range<usize>) -> u64 {
        elements.map(|element| self.rows_in(batch.value(element))).sum()
    }
}

/// The warnings of one task.
#[derive(Default)]
pub(crate) struct Warnings(Mutex<Unreported>);

#[derive(Default)]
struct Unreported {
    rows: u64,
    /// Whether a warning was given within the last [`WARN_EVERY`].
    is_muted: bool,
}

/// Reports the rows that a committed step has dropped: at once, or with the next warning.
pub(crate) fn report(task: &Arc<TaskContext>, rows: u64) {
    if rows == 0 {
        return;
    }
    let mut unreported = task.drop_warnings.0.lock();
    unreported.rows += rows;
    if std::mem::replace(&mut unreported.is_muted, true) {
        return;
    }
    warn(task, &mut unreported);
    let task = Arc::downgrade(task);
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(WARN_EVERY).await;
            let Some(task) = task.upgrade() else { return };
            let mut unreported = task.drop_warnings.0.lock();
            if unreported.rows == 0 {
                unreported.is_muted = false;
                return;
            }
            warn(&task, &mut unreported);
        }
    });
}

/// Reports the rest, since the task will run no more.
pub(crate) fn flush(task: &TaskContext) {
    warn(task, &mut task.drop_warnings.0.lock());
}

fn warn(task: &TaskContext, unreported: &mut Unreported) {
    let rows = match std::mem::take(&mut unreported.rows) {
        0 => return,
        1 => "1 late row".into(),
        count => format!("{count} late rows"),
    };
    (task.shared.job.warn)(format!(
        "{:?} has dropped {rows}. To keep such rows, allow more lateness in the windows, or more delay at the source.",
        task.name
    ));
}
