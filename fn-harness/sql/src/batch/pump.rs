//! Pushes batches through DataFusion's operators, which are made to pull them.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;

use super::failure;

#[derive(Default)]
struct Inlet {
    batch: Option<RecordBatch>,
    is_closed: bool,
    /// Set while the operators wait for the next batch.
    waiting: Option<Waker>,
}

/// Takes what the operators give.
pub(super) type Emit<'a> = dyn FnMut(RecordBatch) -> Result<()> + 'a;

pub(super) struct Pump {
    inlet: Arc<Mutex<Inlet>>,
    /// `None` once it has ended.
    output: Option<SendableRecordBatchStream>,
}

impl Pump {
    /// `connect` puts operators behind the stream of the batches that will be pushed.
    pub fn new(connect: impl FnOnce(SendableRecordBatchStream) -> Result<SendableRecordBatchStream>) -> Result<Self> {
        let inlet = Arc::<Mutex<Inlet>>::default();
        let shared = inlet.clone();
        let input = stream::poll_fn(move |context| {
            let mut inlet = shared.lock();
            if inlet.batch.is_some() || inlet.is_closed {
                return Poll::Ready(inlet.batch.take().map(Ok));
            }
            inlet.waiting = Some(context.waker().clone());
            Poll::Pending
        });
        // The leaf that reads it has the schema.
        let input = Box::pin(RecordBatchStreamAdapter::new(Schema::empty().into(), input));
        Ok(Self { inlet, output: Some(connect(input)?) })
    }

    /// Whether the operators need no more, as after a `LIMIT`.
    pub fn is_done(&self) -> bool {
        self.output.is_none()
    }

    pub fn push(&mut self, batch: RecordBatch, emit: &mut Emit<'_>) -> Result<()> {
        self.inlet.lock().batch = Some(batch);
        self.drain(emit)
    }

    pub fn finish(mut self, emit: &mut Emit<'_>) -> Result<()> {
        self.inlet.lock().is_closed = true;
        self.drain(emit)
    }

    /// Runs the operators until they have ended, or wait for input.
    fn drain(&mut self, emit: &mut Emit<'_>) -> Result<()> {
        self.inlet.lock().waiting.take().into_iter().for_each(Waker::wake);
        while let Some(output) = &mut self.output {
            let next = poll_fn(|context| match output.poll_next_unpin(context) {
                Poll::Pending if self.inlet.lock().waiting.is_none() => Poll::Pending,
                next => Poll::Ready(next),
            });
            match sponge_native::wait(next) {
                Poll::Pending => break,
                Poll::Ready(None) => self.output = None,
                Poll::Ready(Some(Ok(batch))) if batch.num_rows() == 0 => {}
                Poll::Ready(Some(batch)) => emit(batch.map_err(failure)?)?,
            }
        }
        Ok(())
    }
}
