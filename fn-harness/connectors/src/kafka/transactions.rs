//! Writes to a topic exactly once.
//!
//! One step numbers the packs of each shard. The next gets a pack only once a checkpoint holds it with its number, and
//! commits that number in the same transaction as the records, as the offset of a consumer group. After a restore it
//! skips what Kafka has.
//!
//! In deterministic mode, a replay gives the same records for each instant. So the number is a time, and records wait
//! for nothing but the watermark.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use arrow::array::{AsArray, BooleanArray, Int64Array};
use parking_lot::Mutex;
use rdkafka::consumer::{Consumer, ConsumerGroupMetadata};
use rdkafka::producer::Producer;
use rdkafka::{Offset, TopicPartitionList};
use sponge_coders::Window;
use sponge_coders::time::{self, Millis};
use sponge_native::{Bag, Context, Run, Step};
use sponge_rows::pack::binary;
use sponge_rows::{Frame, Permanent, Place, pack};

use super::client::{Connection, PATIENCE, Writer, offset_in, within};
use super::sequence::Number;
use super::sink::Destination;
use crate::start::now;

/// The next number of a shard, and the packs that have overtaken it.
pub(super) const BAGS: [&str; 2] = ["next", "ahead"];

/// The time of the row in a [`seed`], which is before that of any other.
const SEED_TIME: Millis = time::MIN - 1;

fn load(shard: &[u8], context: &Context<'_>) -> Result<Option<Number>> {
    context.get(&Bag::new(BAGS[0], shard, &Window::Global), |bytes| Ok(Number::read(bytes)?.0))
}

fn store(number: Number, shard: &[u8], context: &Context<'_>) -> Result<()> {
    context.set(&Bag::new(BAGS[0], shard, &Window::Global), &number.bytes())
}

/// The first of the two steps.
pub(super) fn number(frame: Frame, context: &mut Context<'_>) -> Result<()> {
    for (shard, pack, time) in pack::pairs(&frame) {
        let mut number = load(shard, context)?.unwrap_or_else(|| Number::first(uuid::Uuid::new_v4().as_u128()));
        number.stamp = number.stamp.max(now());
        store(number.successor(), shard, context)?;
        let numbered = binary(&[&number.bytes(), pack].concat());
        context.emit(Frame::at(vec![binary(shard), numbered], 1, time, &frame.place))?;
    }
    Ok(())
}

/// In deterministic mode, a pack that gives a shard its series as the job starts.
///
/// So every checkpoint has the series, and a job that starts from one knows Kafka's records for its own.
pub(super) fn seed(shard: &[u8], series: u128) -> Result<Frame> {
    let row = Frame::at(vec![binary(&[]), binary(&series.to_be_bytes())], 1, SEED_TIME, &Place::GLOBAL);
    Ok(Frame { times: Int64Array::from_value(time::MIN, 1), ..pack::element(shard, 0, &row)? })
}

pub(super) struct Committer {
    destination: Destination,
    id: String,
    /// By shard.
    open: Mutex<HashMap<Vec<u8>, Session>>,
}

struct Session {
    writer: Writer,
    group: Arc<ConsumerGroupMetadata>,
    /// Kafka has all that is before this.
    committed: Number,
    /// What the state of the shard says, unless a bundle was undone or the shard has been on another machine.
    saved: Number,
}

impl Committer {
    pub fn new(destination: Destination, id: String) -> Self {
        Self { destination, id, open: Mutex::default() }
    }

    fn offsets(&self, next: Option<Number>) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        let mut entry = list.add_partition(&self.destination.topic, 0);
        if let Some(next) = next {
            entry.set_offset(Offset::Offset(next.index))?;
            entry.set_metadata(next.metadata());
        }
        Ok(list)
    }

    /// Fences any earlier writer of the shard, and learns how far that got. State says it got to `saved` at least.
    fn begin(&self, shard: &[u8], saved: Number) -> Result<Session> {
        let id = format!("{}-{}", self.id, String::from_utf8_lossy(shard));
        let reader = self.destination.cluster.reader(&[("group.id", &id), ("isolation.level", "read_committed")])?;
        let writer = self.destination.connect(Some(&id))?;
        writer.init_transactions(PATIENCE).context("it begins no transaction").map_err(|it| writer.explain(it))?;
        let offsets = reader.committed_offsets(self.offsets(None)?, PATIENCE).map_err(|it| reader.explain(it))?;
        let index = offset_in(&offsets, &self.destination.topic, 0)?;
        let found = index.and_then(|index| Number::of_offset(index, offsets.elements().first()?.metadata()));
        let committed = found.filter(|&found| saved.is_before(found)).unwrap_or(saved);
        Ok(Session { writer, group: reader.group_metadata().context("Kafka names no group")?.into(), committed, saved })
    }

    fn session(&self, shard: &[u8], saved: Number) -> Result<Session> {
        let open = self.open.lock().remove(shard).filter(|session| session.saved == saved);
        open.map_or_else(|| self.begin(shard, saved), Ok)
    }

    /// Writes `frames` in one transaction, with the number that is `next` after them.
    fn write(&self, session: &mut Session, frames: impl Iterator<Item = Result<Frame>>, next: Number) -> Result<()> {
        let (writer, offsets) = (&session.writer, self.offsets(Some(next))?);
        writer.begin_transaction().map_err(|error| writer.explain(error))?;
        for frame in frames {
            self.destination.send(writer, &frame?)?;
        }
        // This call overruns its own limit for as long as the broker is silent.
        let (producer, group) = ((**writer).clone(), session.group.clone());
        let sent = within(PATIENCE, move || Ok(producer.send_offsets_to_transaction(&offsets, &group, PATIENCE)?));
        if let Err(error) = sent {
            // A record that was refused fails the transaction too, and is the better cause.
            self.destination.check_deliveries(writer)?;
            return Err(writer.explain(error));
        }
        self.destination.flush(writer)?;
        writer.commit_transaction(PATIENCE).map_err(|error| writer.explain(error))?;
        session.committed = next;
        Ok(())
    }

    fn keep(&self, shard: &[u8], session: Session, saved: Number, context: &Context<'_>) -> Result<()> {
        store(saved, shard, context)?;
        self.open.lock().insert(shard.into(), Session { saved, ..session });
        Ok(())
    }

    /// Writes the `rows` that the watermark has just passed, which are in order, less those that are a replay.
    pub fn release(&self, series: u128, shard: &[u8], rows: &Frame, context: &mut Context<'_>) -> Result<()> {
        let index = |at: Millis| at.clamp(time::MIN, time::MAX) - time::MIN;
        let (series, rows) = match rows.times.value(0) {
            SEED_TIME => {
                let seeded = u128::from_be_bytes(rows.columns[1].as_binary::<i32>().value(0).try_into()?);
                (seeded, rows.slice(1, rows.len() - 1))
            }
            _ => (series, rows.clone()),
        };
        let saved = load(shard, context)?.unwrap_or(Number::first(series));
        if rows.is_empty() {
            return store(saved, shard, context);
        }
        let (mut session, end) = (self.session(shard, saved)?, index(rows.times.value(rows.len() - 1)) + 1);
        // A row from before what the state has seen is late, and no replay.
        let replayed = saved.index..session.committed.index;
        let new = rows.filter(&BooleanArray::from_unary(&rows.times, |at| !replayed.contains(&index(at))))?;
        context.count("skipped_records", (rows.len() - new.len()) as u64);
        if !new.is_empty() {
            let next = Number { index: session.committed.index.max(end), ..saved };
            self.write(&mut session, [Ok(new)].into_iter(), next)?;
        }
        self.keep(shard, session, Number { index: saved.index.max(end), ..saved }, context)
    }

    fn commit(&self, shard: &[u8], mut numbered: Vec<Vec<u8>>, context: &Context<'_>) -> Result<()> {
        let (ahead, series) = (Bag::new(BAGS[1], shard, &Window::Global), Number::read(&numbered[0])?.0.series);
        context.read(&ahead, |bytes| {
            numbered.push(bytes.into());
            Ok(())
        })?;
        context.clear(&ahead)?;
        numbered.sort();
        let mut next = load(shard, context)?.unwrap_or(Number::first(series));
        let (mut session, mut new) = (self.session(shard, next)?, Vec::new());
        for bytes in &numbered {
            let (number, pack) = Number::read(bytes)?;
            ensure!(number.series == next.series, Permanent("its two steps were restored from different jobs".into()));
            if number.index > next.index {
                context.append(&ahead, bytes)?;
            } else if number.index == next.index {
                next = number.successor();
                if !number.is_before(session.committed) {
                    new.push(pack);
                }
            }
        }
        if !new.is_empty() {
            self.write(&mut session, new.iter().map(|pack| Ok(pack::read(pack, &Place::GLOBAL)?.1)), next)?;
        }
        self.keep(shard, session, next, context)
    }
}

impl Step for Committer {
    fn begin(&self) -> Box<dyn Run + '_> {
        Box::new(Committing(self, BTreeMap::new()))
    }
}

/// With the numbered packs of each shard.
struct Committing<'a>(&'a Committer, BTreeMap<Vec<u8>, Vec<Vec<u8>>>);

impl Run for Committing<'_> {
    fn process(&mut self, frame: Frame, _: &mut Context<'_>) -> Result<()> {
        pack::pairs(&frame).for_each(|(shard, pack, _)| self.1.entry(shard.into()).or_default().push(pack.into()));
        Ok(())
    }

    fn finish(&mut self, context: &mut Context<'_>) -> Result<()> {
        std::mem::take(&mut self.1).into_iter().try_for_each(|(shard, packs)| self.0.commit(&shard, packs, context))
    }
}
