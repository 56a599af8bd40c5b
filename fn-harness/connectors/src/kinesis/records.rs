//! The rows that the records of a shard are read into.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, BinaryArray, Int64Array, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use aws_sdk_kinesis::types::Record;
use bytes::Bytes;
use sponge_coders::time::Millis;
use sponge_rows::{Frame, Place};

use super::aggregated;
use super::feed::arrival;
use crate::records::{Records, Spelling, read_json};

/// That of a source which is given none.
pub(super) fn schema() -> SchemaRef {
    let columns = [
        ("shard_id", DataType::Utf8),
        ("sequence_number", DataType::Utf8),
        ("timestamp", DataType::Int64),
        ("partition_key", DataType::Utf8),
        ("data", DataType::Binary),
    ];
    Arc::new(Schema::new(Vec::from(columns.map(|(name, data_type)| Field::new(name, data_type, false)))))
}

/// A record as its producer wrote it. Those of one aggregate share a sequence number.
struct UserRecord {
    sequence_number: String,
    arrival: Millis,
    partition_key: String,
    data: Bytes,
}

/// The records of one page.
pub(super) struct ShardRecords<'a> {
    shard: &'a str,
    /// That of their JSON, if they have one.
    schema: Option<&'a Schema>,
    records: Vec<UserRecord>,
}

impl<'a> ShardRecords<'a> {
    /// A record that has no time of arrival gets `now`.
    pub fn new(shard: &'a str, schema: Option<&'a Schema>, page: Vec<Record>, now: Millis) -> Self {
        let mut records = Vec::with_capacity(page.len());
        for record in page {
            let arrival = arrival(&record).unwrap_or(now);
            let Record { sequence_number, partition_key, data, .. } = record;
            let members = aggregated::unpack(data.as_ref());
            let plain = || vec![(partition_key.unwrap_or_default(), data.into_inner().into())];
            for (partition_key, data) in members.unwrap_or_else(plain) {
                records.push(UserRecord { sequence_number: sequence_number.clone(), arrival, partition_key, data });
            }
        }
        Self { shard, schema, records }
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }
}

impl Records for ShardRecords<'_> {
    fn parse(&self, range: Range<usize>) -> Result<Frame> {
        let all = || self.records[range.clone()].iter();
        let times = Int64Array::from_iter_values(all().map(|record| record.arrival));
        let columns: Vec<ArrayRef> = match self.schema {
            Some(schema) => read_json(all().map(|record| &record.data[..]), schema, &Spelling::default())?,
            None => vec![
                Arc::new(StringArray::from_iter_values(all().map(|_| self.shard))),
                Arc::new(StringArray::from_iter_values(all().map(|record| &record.sequence_number))),
                Arc::new(times.clone()),
                Arc::new(StringArray::from_iter_values(all().map(|record| &record.partition_key))),
                Arc::new(BinaryArray::from_iter_values(all().map(|record| &record.data))),
            ],
        };
        Ok(Frame { columns, times, place: Place::GLOBAL })
    }

    fn describe(&mut self, record: usize) -> (String, String) {
        let UserRecord { sequence_number, data, .. } = &self.records[record];
        (format!("{}, sequence number {sequence_number}", self.shard), String::from_utf8_lossy(data).into())
    }
}
