//! Runs a source as the steps that a splittable DoFn expands into.

use std::sync::Arc;

use anyhow::{Result, bail};
use arrow::array::{AsArray, Float64Array};
use parking_lot::Mutex;
use sponge_proto::fn_api::ProcessBundleSplitResponse;
use sponge_proto::fn_api::process_bundle_split_response::ChannelSplit;
use sponge_proto::urns::transform;
use sponge_rows::Frame;
use sponge_rows::pack::binary;
use sponge_sdk_host::Event;
use tokio::sync::mpsc;

use crate::step::{Residual, Source, Step, each};

/// The element of the impulse, the restriction, and its size.
fn element(residual: &Residual, like: &Frame) -> Frame {
    let size = Arc::new(Float64Array::from(vec![residual.size]));
    like.slice(0, 1).with(vec![binary(&[]), binary(&residual.restriction), size])
}

pub(super) fn step(urn: &str, source: Arc<dyn Source>) -> Result<Arc<dyn Step>> {
    Ok(match urn {
        transform::SDF_PAIR => Arc::new(each(|frame, context| context.emit(frame.with(vec![binary(&[]); 2])))),
        transform::SDF_SPLIT => Arc::new(each(move |frame, context| {
            source.split()?.iter().try_for_each(|residual| context.emit(element(residual, &frame)))
        })),
        // Only what has no end is truncated, and nothing of it is kept.
        transform::SDF_TRUNCATE => Arc::new(each(|_, _| Ok(()))),
        transform::SDF_PROCESS => Arc::new(each(move |frame, context| {
            for residual in source.read(frame.columns[1].as_binary::<i32>().value(0), context)? {
                context.defer(&element(&residual, &frame), residual.watermark, residual.delay)?;
            }
            Ok(())
        })),
        other => bail!("a source cannot run as {other}"),
    })
}

/// The restrictions or other large elements of a bundle that have not been begun or given up.
#[derive(Default)]
pub(super) struct Cursor(Mutex<std::ops::Range<usize>>);

impl Cursor {
    pub fn open(&self, count: usize) {
        *self.0.lock() = 0..count;
    }

    pub fn claim(&self) -> Option<usize> {
        self.0.lock().next()
    }

    /// Keeps `fraction` of them, and reports that. The lock keeps the reports in order, and before the bundle's end.
    pub fn split(&self, fraction: f64, report: &mpsc::UnboundedSender<Event>) {
        let (mut left, mut answer) = (self.0.lock(), ProcessBundleSplitResponse::default());
        let end = (left.start + (left.len() as f64 * fraction) as usize).max(1);
        if end < left.end {
            left.end = end;
            let (last_primary_element, first_residual_element) = (end as i64 - 1, end as i64);
            let split = ChannelSplit { last_primary_element, first_residual_element, ..Default::default() };
            answer.channel_splits.push(split);
        }
        drop(report.send(Event::Split(answer)));
    }
}
