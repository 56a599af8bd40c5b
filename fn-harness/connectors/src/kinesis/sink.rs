//! Writes keys and data to a stream, at least once: a bundle ends only when Kinesis has taken all of its records.

use anyhow::{Result, ensure};
use arrow::array::AsArray;
use aws_sdk_kinesis::primitives::Blob;
use aws_sdk_kinesis::types::PutRecordsRequestEntry as Entry;
use sponge_native::{Context, Run, Step, wait};
use sponge_rows::{Frame, Permanent};

use super::client::{Failure, Kind, Kinesis, Retry};

/// What one request may hold, keys included. A larger record goes alone, and the stream says whether it takes that.
const REQUEST_RECORDS: usize = 500;
const REQUEST_BYTES: usize = 5 << 20;
const KEY_CHARACTERS: usize = 256;

pub(super) struct Sink {
    kinesis: Kinesis,
}

impl Sink {
    pub fn new(kinesis: Kinesis) -> Self {
        Self { kinesis }
    }

    /// Sends again whatever is refused, for as long as Kinesis keeps taking some.
    fn put_all(&self, mut entries: Vec<Entry>, context: &mut Context<'_>) -> Result<()> {
        let mut retry = Retry::default();
        loop {
            let sent = entries.len();
            let Err(failure) = self.put(&mut entries) else { return Ok(()) };
            if entries.len() < sent {
                retry = Retry::default();
            }
            context.count("resent_records", entries.len() as u64);
            match retry.after(failure) {
                Ok(pause) => std::thread::sleep(pause),
                Err(failure) if failure.kind == Kind::Invalid => return Err(failure.into_permanent()),
                Err(failure) => return Err(failure.into()),
            }
        }
    }

    /// Leaves the entries that have not been taken.
    fn put(&self, entries: &mut Vec<Entry>) -> Result<(), Failure> {
        let outcomes = wait(self.kinesis.put(entries.clone()))?;
        let mut codes = outcomes.iter().map(|outcome| outcome.error_code());
        entries.retain(|_| codes.next().flatten().is_some());
        match outcomes.iter().find_map(|outcome| Some((outcome.error_code()?, outcome.error_message()))) {
            Some((code, message)) => Err(self.kinesis.refusal("PutRecords", code, message.unwrap_or_default())),
            None => Ok(()),
        }
    }
}

impl Step for Sink {
    fn begin(&self) -> Box<dyn Run + '_> {
        Box::new(Sending { sink: self, entries: Vec::new(), bytes: 0 })
    }
}

/// The next request of a bundle.
struct Sending<'a> {
    sink: &'a Sink,
    entries: Vec<Entry>,
    bytes: usize,
}

impl Sending<'_> {
    fn flush(&mut self, context: &mut Context<'_>) -> Result<()> {
        self.bytes = 0;
        if self.entries.is_empty() { Ok(()) } else { self.sink.put_all(std::mem::take(&mut self.entries), context) }
    }
}

impl Run for Sending<'_> {
    fn process(&mut self, frame: Frame, context: &mut Context<'_>) -> Result<()> {
        let [keys, values] = [0, 1].map(|index| frame.columns[index].as_binary::<i32>());
        for (key, data) in keys.iter().zip(values) {
            let key = key.map_or_else(|| Ok(format!("{:x}", fastrand::u64(..))), partition_key)?;
            let data =
                data.ok_or_else(|| Permanent("a value is null, and a record of Kinesis must have data".into()))?;
            let bytes = key.len() + data.len();
            if self.entries.len() == REQUEST_RECORDS || self.bytes + bytes > REQUEST_BYTES {
                self.flush(context)?;
            }
            self.entries.push(Entry::builder().partition_key(key).data(Blob::new(data.to_vec())).build()?);
            self.bytes += bytes;
        }
        Ok(())
    }

    fn finish(&mut self, context: &mut Context<'_>) -> Result<()> {
        self.flush(context)
    }
}

fn partition_key(bytes: &[u8]) -> Result<String> {
    let key = str::from_utf8(bytes).map_err(|_| Permanent("a key is not text, as a partition key must be".into()))?;
    let length = key.chars().count();
    ensure!(
        (1..=KEY_CHARACTERS).contains(&length),
        Permanent(format!("a key has {length} characters, and Kinesis takes 1 to {KEY_CHARACTERS}"))
    );
    Ok(key.into())
}
