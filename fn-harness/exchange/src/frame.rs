//! What travels on a link, and its encoding.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use sponge_coders::time::Millis;
use sponge_coders::{Attachment, Batch, BatchBuilder, Reader};
use sponge_operator::JobError;
use sponge_proto::exchange as pb;
use sponge_proto::exchange::batch::Rows;
use sponge_proto::exchange::frame::Kind;
use sponge_state::{Chunk, Files, KeyGroups, PagedGroup, PagedGroups, QueuedBatch, StateError, StateFile, StoredBatch};
use sponge_store::{SavedFile, SavedState};
use tokio::time::Instant;

/// Arrow's headers take over a kilobyte, so a batch with fewer rows than this goes without.
const FEW_ROWS: usize = 64;

/// What a worker tells another between its batches.
pub type Signal = pb::signal::Kind;

/// What one worker sends another.
#[derive(Debug, Clone)]
pub enum Frame {
    /// Input for a task.
    Batch(Envelope),
    /// A file that the store does not have, and that the next state lists.
    File(Arc<StateFile>),
    /// The state of a partition that is changing hands.
    State(Box<Handed>),
    /// Anything else.
    Signal(Signal),
}

/// A batch on its way to a task.
#[derive(Debug, Clone)]
pub struct Envelope {
    /// The task that is to read it.
    pub task: usize,
    /// The partition that has made it, for a task whose input follows its producer.
    pub origin: usize,
    /// The watermark that it holds. Without one, it holds the input watermark of the worker that queues it.
    pub stamp: Option<Millis>,
    /// Whether it is bounded work that an idle worker has asked for.
    pub is_loan: bool,
    /// Whether it belongs to the checkpoint that its sender has begun.
    pub is_in_checkpoint: bool,
    /// Its rows.
    pub batch: QueuedBatch,
}

impl Envelope {
    /// For the output of a step.
    pub fn new(task: usize, origin: usize, batch: QueuedBatch) -> Self {
        Self { task, origin, stamp: None, is_loan: false, is_in_checkpoint: false, batch }
    }

    /// Other rows for the same task.
    pub fn with(&self, batch: QueuedBatch) -> Self {
        let Self { task, origin, stamp, is_loan, is_in_checkpoint, .. } = *self;
        Self { task, origin, stamp, is_loan, is_in_checkpoint, batch }
    }
}

/// The state of a partition.
#[derive(Debug, Clone)]
pub struct Handed {
    /// Its task.
    pub task: usize,
    /// Its number at the sender.
    pub origin: usize,
    /// The key groups that it had.
    pub key_groups: KeyGroups,
    /// Its records.
    pub state: SavedState,
    /// Whether these are the records of its queue, which a checkpoint has.
    pub is_input: bool,
}

/// A frame that waits for the network. Its bytes stay where they are, in memory or on disk, until they are sent.
pub(crate) enum Outgoing {
    Frame(Frame),
    /// A page of a large group that the next batch names.
    Page(Arc<PagedGroup>, usize),
}

impl Outgoing {
    /// The frames that carry `frame`.
    pub fn all_of(frame: Frame) -> Vec<Self> {
        let mut all = Vec::new();
        if let Frame::Batch(envelope) = &frame {
            for group in envelope.batch.attachments().iter().filter_map(|it| it.clone().downcast::<PagedGroup>().ok()) {
                all.extend((0..group.pages.len()).map(|page| Self::Page(group.clone(), page)));
            }
        }
        all.push(Self::Frame(frame));
        all
    }

    pub fn encode(&self) -> Result<pb::Frame, StateError> {
        let kind = match self {
            Self::Page(group, page) => {
                Kind::Page(pb::Page { token: group.token.clone(), values: group.pages[*page].read()? })
            }
            Self::Frame(Frame::Batch(envelope)) => Kind::Batch(pb::Batch {
                task: envelope.task as u32,
                origin: envelope.origin as u32,
                stamp: envelope.stamp,
                is_loan: envelope.is_loan,
                is_in_checkpoint: envelope.is_in_checkpoint,
                age_micros: envelope.batch.born.elapsed().as_micros() as u64,
                rows: Some(encode_rows(&envelope.batch.read()?)),
                credit: envelope.batch.bytes() as u64,
            }),
            Self::Frame(Frame::State(handed)) => Kind::State(pb::State {
                task: handed.task as u32,
                origin: handed.origin as u32,
                key_groups: handed.key_groups.to_bytes(),
                state: handed.state.encode_to_vec().into(),
                is_input: handed.is_input,
            }),
            Self::Frame(Frame::File(file)) => {
                Kind::File(pb::File { description: file.describe().encode_to_vec().into(), content: file.content()? })
            }
            Self::Frame(Frame::Signal(signal)) => Kind::Signal(pb::Signal { kind: Some(signal.clone()) }),
        };
        Ok(pb::Frame { kind: Some(kind) })
    }
}

fn encode_rows(batch: &Batch) -> Rows {
    if batch.len() >= FEW_ROWS {
        return Rows::Columns(batch.to_ipc().into());
    }
    let mut few = Vec::with_capacity(batch.bytes());
    batch.save(&mut few);
    Rows::Few(few.into())
}

fn decode_rows(rows: Option<&Rows>, attachments: Vec<Attachment>) -> Option<Batch> {
    match rows? {
        Rows::Columns(columns) => Batch::from_ipc(columns.to_vec(), attachments).ok(),
        Rows::Few(few) => {
            let mut builder = BatchBuilder::default();
            builder.load(&mut Reader::new(few), |_| true).ok()?;
            attachments.into_iter().for_each(|attachment| builder.attach(attachment));
            builder.finish()
        }
    }
}

/// About what a frame takes on the network.
pub(crate) fn weight(frame: &pb::Frame) -> usize {
    const SIGNAL_BYTES: usize = 1 << 10;
    match &frame.kind {
        Some(Kind::Batch(pb::Batch { rows: Some(Rows::Columns(bytes) | Rows::Few(bytes)), .. })) => bytes.len(),
        Some(Kind::Page(page)) => page.values.len(),
        Some(Kind::State(state)) => state.state.len(),
        Some(Kind::File(file)) => file.content.len(),
        _ => SIGNAL_BYTES,
    }
}

/// Why a frame was not sent, or not taken.
#[derive(Debug, thiserror::Error)]
pub enum ExchangeError {
    /// This worker's disk has failed.
    #[error(transparent)]
    Disk(#[from] StateError),
    /// The other worker has sent nonsense.
    #[error("another worker has sent an invalid {0}")]
    Invalid(&'static str),
}

impl From<ExchangeError> for JobError {
    fn from(error: ExchangeError) -> Self {
        match error {
            ExchangeError::Disk(error) => error.into(),
            invalid => Self::Bug(invalid.to_string()),
        }
    }
}

/// Reads the frames of one link, in their order.
#[derive(Default)]
pub struct Decoder {
    /// The large groups of the next batch, each with its token.
    groups: Vec<(Bytes, Vec<Chunk>)>,
}

impl Decoder {
    /// `None` for a frame that only prepares the next.
    pub fn decode(
        &mut self,
        frame: pb::Frame,
        known: &PagedGroups,
        files: &Arc<Files>,
    ) -> Result<Option<Frame>, ExchangeError> {
        let space = files.space();
        Ok(Some(match frame.kind.ok_or(ExchangeError::Invalid("frame"))? {
            Kind::Page(pb::Page { token, values }) => {
                let page = Chunk::new(&values, space)?;
                match self.groups.last_mut().filter(|(last, _)| *last == token) {
                    Some((_, pages)) => pages.push(page),
                    None => self.groups.push((Bytes::copy_from_slice(&token), vec![page])),
                }
                return Ok(None);
            }
            Kind::Batch(sent) => {
                let groups = self.groups.drain(..).map(|(token, pages)| known.register(token, pages) as Attachment);
                let rows = decode_rows(sent.rows.as_ref(), groups.collect()).ok_or(ExchangeError::Invalid("batch"))?;
                let mut batch = QueuedBatch::from(StoredBatch::new(rows, space)?).counted_as(sent.credit as usize);
                batch.born = Instant::now().checked_sub(Duration::from_micros(sent.age_micros)).unwrap_or(batch.born);
                let pb::Batch { task, origin, stamp, is_loan, is_in_checkpoint, .. } = sent;
                let (task, origin) = (task as usize, origin as usize);
                Frame::Batch(Envelope { task, origin, stamp, is_loan, is_in_checkpoint, batch })
            }
            Kind::State(sent) => Frame::State(Box::new(Handed {
                task: sent.task as usize,
                origin: sent.origin as usize,
                key_groups: KeyGroups::from_bytes(&sent.key_groups)
                    .ok_or(ExchangeError::Invalid("set of key groups"))?,
                state: SavedState::decode(sent.state).map_err(|_| ExchangeError::Invalid("state"))?,
                is_input: sent.is_input,
            })),
            Kind::File(sent) => {
                let description =
                    SavedFile::decode(sent.description).map_err(|_| ExchangeError::Invalid("state file"))?;
                Frame::File(files.receive(description, &sent.content)?)
            }
            Kind::Signal(signal) => Frame::Signal(signal.kind.ok_or(ExchangeError::Invalid("signal"))?),
        }))
    }
}

#[cfg(test)]
mod tests {
    use sponge_coders::{Pane, Row, Window};

    use super::*;

    #[test]
    fn a_slice_of_any_length_arrives_with_its_rows_and_attachments() {
        let (mut rng, mut builder) = (fastrand::Rng::with_seed(0), BatchBuilder::default());
        for timestamp in 0..2 * FEW_ROWS as i64 {
            let (key, value) = (&[rng.u8(..)], &vec![rng.u8(..); rng.usize(..9)]);
            let pane = if rng.bool() { Pane::ONLY } else { Pane::NO_FIRING };
            builder.push(Row { key, value, timestamp, windows: Window::GLOBAL_LIST, pane });
        }
        let whole = builder.finish().unwrap();
        let contents = |batch: &Batch| {
            let mut out = Vec::new();
            batch.for_each(|row| row.write(&mut out));
            out
        };
        for end in 2..whole.len() {
            let sent = whole.slice(1..end);
            let arrived = decode_rows(Some(&encode_rows(&sent)), vec![Arc::new(())]).unwrap();
            assert_eq!((contents(&arrived), arrived.attachments().len()), (contents(&sent), 1));
        }
    }
}
