//! The records from which a reader infers its columns: the first of some of its files.

use anyhow::Result;
use arrow::datatypes::{Field, Fields};

use super::lines::{Pieces, Scanner};
use super::partition::{self, Partition};
use super::storage::{File, Storage};
use super::text::{Position, TextFile};

const SAMPLED_FILES: usize = 16;
const SAMPLED_BYTES: u64 = 1 << 20;

/// Visits files from all over `files`, until enough of them have had records, which `visit` tells.
pub(super) fn each_file(files: &[File], mut visit: impl FnMut(&File) -> Result<bool>) -> Result<()> {
    for run in files.chunks(files.len().div_ceil(SAMPLED_FILES).max(1)) {
        for file in run {
            if visit(file)? {
                break;
            }
        }
    }
    Ok(())
}

/// Whole records from `start` on: one at least, if there is any.
pub(super) fn records(storage: &Storage, file: &TextFile, start: Position, scanner: impl Scanner) -> Result<Vec<u8>> {
    let (mut pieces, mut sample) = (Pieces::new(storage, file, start, scanner)?.of_bytes(SAMPLED_BYTES), Vec::new());
    // A piece ends before a record that is long, so it may have little more than a bracket.
    while (sample.len() as u64) < SAMPLED_BYTES / 2
        && let Some((_, text)) = pieces.next()?
    {
        sample.extend(text);
    }
    Ok(sample)
}

/// The columns of the records, and then the others that the folders of `files` have.
pub(super) fn with_folders(mut fields: Vec<Field>, path: &str, files: &[File]) -> Fields {
    let partitions = Vec::from_iter(files.iter().map(|file| Partition::of(path, &file.path)));
    for field in partition::fields(&partitions) {
        if fields.iter().all(|own| !own.name().eq_ignore_ascii_case(field.name())) {
            fields.push(field);
        }
    }
    fields.into()
}
