//! Counts in rows what a task drops as late, and warns of it in the job's log.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sponge_coders::{Batch, PackHeader, Reader};
use sponge_plan::{Operator, Plan, StageKind, Task};
use tokio::time::sleep;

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
        let is_native = |task: &Task| plan.is_native_stage(task);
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
pub(crate) struct DropWarnings {
    task: String,
    warn: Arc<dyn Fn(String) + Send + Sync>,
    unreported: Mutex<Unreported>,
}

#[derive(Default)]
struct Unreported {
    rows: u64,
    /// Whether a warning was given within the last [`WARN_EVERY`].
    is_muted: bool,
}

impl DropWarnings {
    pub fn new(task: String, warn: Arc<dyn Fn(String) + Send + Sync>) -> Arc<Self> {
        Arc::new(Self { task, warn, unreported: Mutex::default() })
    }

    /// Reports the rows that a committed step has dropped: at once, or with the next warning.
    pub fn add(self: &Arc<Self>, rows: u64) {
        if rows == 0 {
            return;
        }
        let mut unreported = self.unreported.lock();
        unreported.rows += rows;
        if std::mem::replace(&mut unreported.is_muted, true) {
            return;
        }
        self.report(&mut unreported);
        let warnings = Arc::downgrade(self);
        tokio::spawn(async move {
            loop {
                sleep(WARN_EVERY).await;
                let Some(warnings) = warnings.upgrade() else { return };
                let mut unreported = warnings.unreported.lock();
                if unreported.rows == 0 {
                    unreported.is_muted = false;
                    return;
                }
                warnings.report(&mut unreported);
            }
        });
    }

    pub fn flush(&self) {
        self.report(&mut self.unreported.lock());
    }

    fn report(&self, unreported: &mut Unreported) {
        let rows = match std::mem::take(&mut unreported.rows) {
            0 => return,
            1 => "1 late row".into(),
            count => format!("{count} late rows"),
        };
        (self.warn)(format!(
            "{:?} has dropped {rows}. To keep such rows, allow more lateness in the windows, or more delay at the source.",
            self.task
        ));
    }
}
