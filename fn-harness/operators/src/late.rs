//! In deterministic mode, counts the elements that are behind the watermark, and may keep them aside.

use std::fs::OpenOptions;
use std::io;
use std::io::Write;
use std::path::Path;

use sponge_coders::{BatchBuilder, Row, WindowCodec};
use sponge_operator::{JobError, Step};
use sponge_plan::{Operator, StageKind};
use sponge_state::blocking;

use crate::context::TaskContext;

const FILE: &str = "late.jsonl";
const VERSION: u32 = 1;

/// Whether what it does with an element depends on when that comes.
fn minds(task: &TaskContext) -> bool {
    match &task.plan.operator {
        // The global window takes everything, and its elements may come without their times.
        Operator::Group(group) => group.sorted && (group.assign.is_some() || task.input.window != WindowCodec::Global),
        Operator::Stage(stage) => matches!(&stage.kind, StageKind::Stateful(spec) if spec.ordered),
        Operator::View(_) => task.input.window != WindowCodec::Global,
        _ => false,
    }
}

pub(crate) fn sift(task: &TaskContext, step: &mut Step) -> Result<(), JobError> {
    let watermark = step.clocks.watermark;
    let Some(mode) = task.job.settings.determinism.as_ref().filter(|_| !task.plan.bounded && minds(task)) else {
        return Ok(());
    };
    let times = step.input.iter().flat_map(|item| (0..item.batch.len()).map(|row| item.batch.timestamp(row)));
    let count = times.filter(|&at| at < watermark).count();
    step.counts.late += count as u64;
    let Some(folder) = mode.late_data_dir.as_ref().filter(|_| count > 0) else { return Ok(()) };
    let mut lines = String::new();
    for item in std::mem::take(&mut step.input) {
        let mut kept = BatchBuilder::default();
        item.batch.for_each(|row| {
            if row.timestamp < watermark { lines += &line(&task.plan.name, row) } else { kept.push(row) }
        });
        item.batch.attachments().iter().for_each(|attachment| kept.attach(attachment.clone()));
        step.input.extend(kept.finish().map(|batch| item.with(batch)));
    }
    blocking(|| append(folder, &lines))
        .map_err(|error| task.error(format!("its late data cannot be kept in {}: {error}", folder.display())))
}

fn line(transform: &str, Row { key, value, timestamp, .. }: Row<'_>) -> String {
    let hex = |bytes: &[u8]| {
        bytes
            .iter()
            .flat_map(|it| [it >> 4, it & 15])
            .map(|it| char::from(b"0123456789abcdef"[usize::from(it)]))
            .collect::<String>()
    };
    let record = serde_json::json!({
        "version": VERSION, "transform": transform, "timestamp": timestamp, "key": hex(key), "value": hex(value),
    });
    format!("{record}\n")
}

fn append(folder: &Path, lines: &str) -> io::Result<()> {
    std::fs::create_dir_all(folder)?;
    let mut file = OpenOptions::new().create(true).append(true).open(folder.join(FILE))?;
    file.write_all(lines.as_bytes())?;
    file.sync_data()
}
