//! `WriteFiles`: a file for each window, pane and shard, made visible by a commit in two phases.
//!
//! ```text
//! Send ─▶ Group ─▶ Write ─┬▶ Prepare ─▶ Publish ─▶ Report
//!        Impulse ─▶ Start ─┘
//! ```
//!
//! `Write` encodes each file, and nobody sees it yet. `Prepare` has the sink's state, and makes every decision.
//! `Publish` requires stable input, so it acts only on what a checkpoint holds, and a replay repeats exactly that.
//! [`batch`] and [`stream`] each have these three steps in their own way.

mod batch;
mod encode;
mod folder;
mod message;
mod names;
mod shards;
mod stream;
mod upload;

use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use arrow::array::{ArrayRef, Int64Array, StringArray};
use arrow::datatypes::{DataType, Field, SchemaRef};
use sponge_coders::{Pane, Reader};
use sponge_native::{Context, Form, Graph, Outputs, Stream, Transform, config, each};
use sponge_plan::FileStep;
use sponge_proto::pipeline::Pipeline;
use sponge_rows::{Frame, Permanent, Place, pack};

use self::encode::{Encoder, Format};
use self::folder::Folder;
use self::message::{Body, PendingFile, Start};
use self::names::{FileName, Kind};

config! {
    /// Writes each row once, and emits the path and the number of rows of each file. A batch replaces the files that
    /// the path has from earlier jobs, and a stream adds to them.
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
        let (input, shards) = (graph.input()?, self.shards.unwrap_or(1));
        ensure!(shards > 0, "shards cannot be 0");
        let format = Format::of(&self.format)?;
        format.check(input.schema())?;
        graph.refuse_closing_trigger(&input)?;
        let has_one_phase = graph.is_stored_without_memo();
        let id = graph.remember(|| Ok(uuid::Uuid::new_v4().simple().to_string().into()))?;
        let sink = Arc::new(Sink {
            folder: Folder::of(&self.path, format)?,
            format,
            schema: input.schema().clone(),
            id: String::from_utf8(id.into())?,
            is_deterministic: graph.is_deterministic(),
        });
        let send = shards::send(shards, &input, sink.is_deterministic);
        let groups = graph.map("Send", &input, Form::Pairs, send).and_then(|packs| graph.group(&packs))?;
        let reports = Form::Rows(
            vec![Field::new("path", DataType::Utf8, false), Field::new("rows", DataType::Int64, false)].into(),
        );
        if has_one_phase {
            let write = each(move |frame, context| sink.write_and_publish(&frame, context));
            return Ok(graph.map("Write", &groups, reports, write)?.into_outputs());
        }
        let published =
            if input.is_bounded { batch::add(graph, &groups, &sink) } else { stream::add(graph, &groups, &sink) }?;
        let report = each(move |frame, context| {
            for (_, message, _) in pack::pairs(&frame) {
                let Body::Published(file) = Body::read(message)? else { return Err(message::unexpected()) };
                context.emit(sink.report(&file))?;
            }
            Ok(())
        });
        Ok(graph.map_into("Report", &published, &groups, reports, report)?.into_outputs())
    }
}

/// The input of `Prepare`: what `Write` has made, and word that the sink is new.
fn with_start(graph: &mut Graph<'_>, written: Stream) -> Result<Stream> {
    let impulse = graph.impulse()?;
    let start = each(|_, context| Body::Start(Start {}).emit(message::ONE_KEY, context));
    let started = graph.map("Start", &impulse, Form::Pairs, start)?;
    graph.flatten(&[written, started])
}

/// What the steps of one `WriteFiles` share.
struct Sink {
    folder: Folder,
    format: Format,
    schema: SchemaRef,
    /// Tells its drafts and claims from those of other jobs.
    id: String,
    is_deterministic: bool,
}

impl Sink {
    /// The file for each group of a frame, with no rows yet, and that group.
    fn files_of<'a>(&self, groups: &'a Frame, context: &Context<'_>) -> Result<Vec<(PendingFile, &'a [u8])>> {
        let window: String = context.windows(&groups.place).iter().map(names::of_window).collect();
        let pane = Pane::read(&mut Reader::new(&groups.place.pane))?.index;
        let file = |(shard, group, time)| {
            let shard = String::from_utf8_lossy(shard).into();
            let name = FileName { window: window.clone(), pane, shard, run: names::FIRST_RUN };
            let Place { windows, pane } = groups.place.clone();
            (
                PendingFile { name, format: self.format.extension().into(), windows, pane, time, ..Default::default() },
                group,
            )
        };
        Ok(pack::pairs(groups).map(file).collect())
    }

    /// Hands the bytes of a file to `write`, and counts them and its rows in `file`. A group with no rows has no bytes.
    fn encode(
        &self,
        file: &mut PendingFile,
        group: &[u8],
        context: &Context<'_>,
        mut write: impl FnMut(Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let (mut encoder, mut unsorted) = (Encoder::new(self.format, &self.schema), Vec::new());
        let mut write = |bytes: Result<Vec<u8>>| {
            let bytes = bytes.map_err(|error| Permanent(format!("its rows cannot be encoded: {error:#}")))?;
            file.size += bytes.len() as u64;
            if bytes.is_empty() { Ok(()) } else { write(bytes) }
        };
        context.read_group(group, |pack| {
            let (_, rows) = pack::read(pack, &Place::GLOBAL)?;
            file.rows += rows.len() as i64;
            if !self.is_deterministic {
                return write(encoder.add(&rows));
            }
            unsorted.push(rows);
            Ok(())
        })?;
        for rows in sponge_sql::sorted(&unsorted)? {
            write(encoder.add(&rows))?;
        }
        write(encoder.finish())
    }

    /// The only step behind the group in a job that was stored before there were two phases.
    fn write_and_publish(&self, groups: &Frame, context: &mut Context<'_>) -> Result<()> {
        for (mut file, group) in self.files_of(groups, context)? {
            let mut output = self.folder.replace(&file.name, self.is_deterministic);
            self.encode(&mut file, group, context, |bytes| output.write(&bytes))?;
            output.finish()?;
            if file.rows > 0 {
                context.emit(self.report(&file))?;
            }
        }
        Ok(())
    }

    /// The row that tells of a file, in the window and the pane of its rows.
    fn report(&self, file: &PendingFile) -> Frame {
        let path = self.folder.path(&self.folder.names.file(&file.name));
        let columns: Vec<ArrayRef> =
            vec![Arc::new(StringArray::from(vec![path])), Arc::new(Int64Array::from(vec![file.rows]))];
        Frame::at(columns, 1, file.time, &Place { windows: file.windows.clone(), pane: file.pane.clone() })
    }
}

/// Removes the drafts and claims of a job that has stopped early, and has no checkpoint that would need them.
///
/// Call it where a Tokio runtime allows blocking.
pub fn remove_drafts(pipeline: &Pipeline) {
    let transforms = pipeline.components.iter().flat_map(|components| components.transforms.values());
    let steps = transforms.filter_map(|transform| FileStep::of(transform.spec.as_ref()?));
    for step in steps.filter(|step| step.is_of_sink("Publish")) {
        if let Err(error) = remove_drafts_of(&step) {
            tracing::warn!("drafts may be left beside {}: {error:#}", step.path);
        }
    }
}

fn remove_drafts_of(step: &FileStep) -> Result<()> {
    let (format, id) = step.format.as_ref().zip(step.sink_id.as_ref()).context("it is no sink")?;
    let (folder, id) = (Folder::of(&step.path, Format::of(format)?)?, std::str::from_utf8(id)?);
    let mut ours = Vec::new();
    for entry in folder.list()? {
        let is_ours = match &entry.kind {
            Kind::File(_) => false,
            Kind::Draft { owner } => owner == id,
            Kind::Claim { run } => folder.holder_of(*run)?.is_some_and(|holder| holder == id),
        };
        ours.extend(is_ours.then_some(entry.name));
    }
    folder.remove(ours)
}
