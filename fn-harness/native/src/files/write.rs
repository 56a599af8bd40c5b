//! Writes a file for each window, pane and shard. Its name depends on nothing else, so a retry replaces it.
//!
//! In deterministic mode its bytes depend on nothing else either, so its name is the position of the sink.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, bail, ensure};
use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use sponge_coders::{Pane, Reader, Window};

use super::storage::{Draft, Storage};
use crate::expand::{Form, Graph, Outputs, Transform, config};
use crate::frame::Frame;
use crate::pack;
use crate::records::write_json_with_nulls;
use crate::run::{Context, each};

config! {
    /// Writes rows to files, and emits the path and the number of rows of each.
    WriteFiles {
        /// What the names start with, local or s3://BUCKET/KEY.
        path: String,
        /// csv, json or parquet.
        format: String,
        /// The most files for a window, by default 1.
        shards: Option<usize>,
    }
}

impl Transform for WriteFiles {
    fn build(self, graph: &mut Graph<'_>) -> Result<Outputs> {
        let (input, shards, turn) = (graph.input()?, self.shards.unwrap_or(1), AtomicUsize::new(0));
        ensure!(shards > 0, "shards cannot be 0");
        let is_deterministic = graph.is_deterministic();
        let sink = Sink {
            storage: Storage::of(&self.path)?,
            prefix: self.path,
            format: self.format,
            schema: input.schema().clone(),
            is_deterministic,
        };
        let extension = match sink.format.as_str() {
            "csv" => {
                let nested = sink.schema.fields().iter().find(|field| field.data_type().is_nested());
                nested.map_or(Ok("csv"), |field| {
                    Err(anyhow::anyhow!("column {:?} is nested, which CSV cannot hold", field.name()))
                })?
            }
            "json" => "jsonl",
            "parquet" => "parquet",
            other => bail!("format is {other:?}, not csv, json or parquet"),
        };
        let send = each(move |frame, context| {
            let mut send = |number: usize, rows: &Frame| {
                context.emit(pack::element(format!("{:05}-of-{shards:05}", number % shards).as_bytes(), 0, rows)?)
            };
            if !is_deterministic || shards == 1 {
                return send(turn.fetch_add(1, Ordering::Relaxed), &frame);
            }
            let parts = pack::divide(&frame, &frame.columns, false)?;
            parts.iter().try_for_each(|(key, rows)| send(key.first().copied().unwrap_or(0).into(), rows))
        });
        let groups = graph.map("Send", &input, Form::Pairs, send).and_then(|packs| graph.group(&packs))?;
        let fields = vec![Field::new("path", DataType::Utf8, false), Field::new("rows", DataType::Int64, false)];
        let write = each(move |frame, context| sink.write(&frame, extension, context));
        Ok(graph.map("Write", &groups, Form::Rows(fields.into()), write)?.into_outputs())
    }
}

struct Sink {
    storage: Storage,
    prefix: String,
    format: String,
    schema: SchemaRef,
    is_deterministic: bool,
}

enum Writer {
    Csv(Box<arrow::csv::Writer<Draft>>),
    Json(Draft),
    Parquet(Box<ArrowWriter<Draft>>),
}

impl Writer {
    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        match self {
            Self::Csv(writer) => writer.write(rows)?,
            Self::Json(draft) => draft.write_all(&write_json_with_nulls(rows)?)?,
            Self::Parquet(writer) => writer.write(rows)?,
        }
        Ok(())
    }

    fn finish(self) -> Result<Draft> {
        Ok(match self {
            Self::Csv(writer) => writer.into_inner(),
            Self::Json(draft) => draft,
            Self::Parquet(writer) => writer.into_inner()?,
        })
    }
}

fn name(window: &Window) -> String {
    let time = |at| {
        chrono::DateTime::from_timestamp_millis(at)
            .map_or(at.to_string(), |it| it.format("%Y%m%dT%H%M%S%.3f").to_string())
    };
    match window {
        Window::Global => String::new(),
        Window::Interval { start, end } => format!("-{}-{}", time(*start), time(*end)),
        Window::Custom { max, bytes } => format!("-{}-{:016x}", time(*max), xxhash_rust::xxh3::xxh3_64(bytes)),
    }
}

impl Sink {
    fn open(&self, path: &str) -> Result<Writer> {
        let (draft, properties) =
            (self.storage.create(path)?, WriterProperties::builder().set_compression(Compression::SNAPPY));
        Ok(match self.format.as_str() {
            "csv" => Writer::Csv(arrow::csv::Writer::new(draft).into()),
            "json" => Writer::Json(draft),
            _ => Writer::Parquet(ArrowWriter::try_new(draft, self.schema.clone(), Some(properties.build()))?.into()),
        })
    }

    fn write(&self, groups: &Frame, extension: &str, context: &mut Context<'_>) -> Result<()> {
        let window: String = context.windows(&groups.place).iter().map(name).collect();
        let pane = Pane::read(&mut Reader::new(&groups.place.pane))?;
        let pane = if pane.index == 0 { String::new() } else { format!("-pane{}", pane.index) };
        for (shard, group, time) in pack::pairs(groups) {
            let path = format!("{}{window}{pane}-{}.{extension}", self.prefix, String::from_utf8_lossy(shard));
            let (mut writer, mut count, mut unsorted) = (None, 0, Vec::new());
            let mut write = |rows: &Frame| {
                count += rows.len() as i64;
                let open = writer.take().map_or_else(|| self.open(&path), Ok)?;
                writer.insert(open).write(&rows.named(&self.schema)?)
            };
            context.read_group(group, |pack| {
                let (_, rows) = pack::read(pack, &groups.place)?;
                if !self.is_deterministic {
                    return write(&rows);
                }
                unsorted.push(rows);
                Ok(())
            })?;
            crate::ordered::sorted(&unsorted)?.iter().try_for_each(write)?;
            let Some(writer) = writer else { continue };
            let publish =
                |draft: Draft| if self.is_deterministic && draft.is_there() { Ok(()) } else { draft.publish() };
            writer.finish().and_then(publish).map_err(|error| error.context(format!("cannot write {path}")))?;
            let columns =
                vec![Arc::new(StringArray::from(vec![path])) as ArrayRef, Arc::new(Int64Array::from(vec![count]))];
            context.emit(Frame::at(columns, 1, time, &groups.place))?;
        }
        Ok(())
    }
}
