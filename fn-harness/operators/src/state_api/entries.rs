//! The entries of a multimap. Each lists its values behind their number, which only their coder can tell.

use std::sync::Arc;

use sponge_coders::{DecodeError, ElementCodec, Header, Reader, Shape, iterable};
use sponge_operator::JobError;
use sponge_plan::{Delimiter, Function};
use sponge_state::Entry;

use crate::context::TaskContext;
use crate::effect;
use crate::executors::MeteredExecutor;

pub(super) async fn encode(
    task: &Arc<TaskContext>,
    local: &Arc<MeteredExecutor>,
    delimiter: &Delimiter,
    entries: &[Entry],
) -> Result<Vec<u8>, JobError> {
    let counts = match delimiter {
        Delimiter::Shape(shape) => entries
            .iter()
            .map(|(_, values)| count(shape, values))
            .collect::<Result<_, _>>()
            .map_err(|error| task.error(error))?,
        Delimiter::Sdk(function) => match apportion(&lengths(task, local, function, entries).await?, entries) {
            Some(counts) => counts,
            // The coder has written some value at another length than it read. Asking key by key needs no lengths.
            None => {
                let mut counts = Vec::new();
                for entry in entries.chunks(1) {
                    counts.push(lengths(task, local, function, entry).await?.len());
                }
                counts
            }
        },
    };
    let mut out = Vec::new();
    for ((key, values), count) in entries.iter().zip(counts) {
        out.extend_from_slice(key);
        iterable::put_count(&mut out, count);
        out.extend_from_slice(values);
    }
    Ok(out)
}

fn count(shape: &Shape, values: &[u8]) -> Result<usize, DecodeError> {
    let mut count = 0;
    let codec = ElementCodec::global(Header::Omitted, shape.clone());
    codec.read_all(values, |_| count += 1)?;
    Ok(count)
}

/// The length of every value of every entry.
async fn lengths(
    task: &Arc<TaskContext>,
    local: &Arc<MeteredExecutor>,
    function: &Arc<Function>,
    entries: &[Entry],
) -> Result<Vec<usize>, JobError> {
    let input: Vec<u8> = entries.iter().flat_map(|(_, values)| values).copied().collect();
    if input.is_empty() {
        return Ok(Vec::new());
    }
    let codec = ElementCodec::global(Header::Full, Shape::Prefixed);
    let read = |output: &[u8]| {
        let mut lengths = Vec::new();
        codec.read_all(output, |row| lengths.push(Reader::new(row.value).length()))?;
        lengths.into_iter().collect()
    };
    effect::call(task, local, function, input.into(), read).await
}

/// How many values each entry has, if their lengths add up to it exactly.
fn apportion(lengths: &[usize], entries: &[Entry]) -> Option<Vec<usize>> {
    let mut lengths = lengths.iter();
    let count = |(_, values): &Entry| {
        let (mut left, mut count) = (values.len(), 0);
        while left > 0 {
            (left, count) = (left.checked_sub(*lengths.next()?)?, count + 1);
        }
        Some(count)
    };
    entries.iter().map(count).collect::<Option<_>>().filter(|_| lengths.next().is_none())
}
