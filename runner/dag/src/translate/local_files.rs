//! Finds the transforms that may touch the local file system, and so must stay on the service's machine.
//!
//! Native transforms name their path. An SDK's file sink is known by the shape of its expansion, and is taken to be
//! local unless the pipeline shows that all its paths are remote.

use std::collections::HashSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::Message;
use sponge_plan::FileStep;
use sponge_proto::pipeline::{self as pb, labelled_payload::Value};
use sponge_proto::urns::transform::PARDO;

use crate::graph::{Dag, Op};

const JAVA_SINK: &str = "beam:transform:write_files:v1";
/// A step of Python's `iobase.Write`, and one of `fileio.WriteToFiles`. Subclasses and wrappers keep them.
const PYTHON_SINK_STEPS: [&str; 2] = ["FinalizeWrite", "GroupTempFilesByDestination"];
/// Each of Go's sinks writes in a single DoFn.
const GO_WRITERS: [&str; 3] = ["textio.writeFileFn", "avroio.writeAvroFn", "parquetio.parquetWriteFn"];
/// Steps that only add keys. They fuse with the work before the sink, which is thus free to run anywhere.
const KEYING_STEPS: [&str; 4] = ["Map(<lambda at iobase.py", "ParDo(_RoundRobinKeyFn)", "PairInit", "ApplyShardingKey"];
/// The display data that holds a path, in Python and in Java.
const PATH_LABELS: [&str; 4] = ["file_pattern", "filePrefix", "filenamePattern", "tempDirectory"];
/// What comes before a path in the JSON of a Go DoFn.
const GO_PATH_FIELDS: [&str; 2] = [r#"{"filename":""#, r#"{"prefix":""#];

pub(super) fn mark(dag: &mut Dag, source: &pb::Components) {
    let mut in_sinks = HashSet::new();
    for (id, _) in source.transforms.iter().filter(|(_, transform)| is_sink(transform, source)) {
        let members = members(id, source);
        let paths = Vec::from_iter(members.iter().flat_map(|(_, member)| paths(member)));
        if paths.is_empty() || !paths.iter().all(|path| is_remote(path)) {
            in_sinks.extend(members.into_iter().filter(|(_, member)| may_write(member)).map(|(id, _)| id));
        }
    }
    for vertex in &mut dag.vertices {
        let Op::Sdk(call) = &mut vertex.op else { continue };
        let is_bounded = vertex.inputs.iter().all(|port| dag.collections[port.collection].bounded);
        call.uses_local_files = match FileStep::of(&call.spec) {
            Some(step) => !is_remote(&step.path) && opens_files(&step, is_bounded),
            None => in_sinks.contains(vertex.id.as_str()),
        };
    }
}

fn opens_files(step: &FileStep, is_bounded: bool) -> bool {
    let only_encodes = step.is_of_sink("Write") && step.sink_id.is_some() && !is_bounded;
    !(only_encodes || step.is_of_sink("Send"))
}

fn is_remote(path: &str) -> bool {
    path.split_once("://").is_some_and(|(scheme, _)| scheme != "file" && !scheme.contains('/'))
}

fn urn(transform: &pb::PTransform) -> &str {
    transform.spec.as_ref().map_or("", |spec| &spec.urn)
}

/// Its name within its composite.
fn own_name(transform: &pb::PTransform) -> &str {
    transform.unique_name.rsplit('/').next().unwrap_or_default()
}

fn is_sink(transform: &pb::PTransform, source: &pb::Components) -> bool {
    let mut steps = transform.subtransforms.iter().filter_map(|id| source.transforms.get(id));
    urn(transform) == JAVA_SINK
        || GO_WRITERS.iter().any(|writer| own_name(transform).starts_with(writer))
        || steps.any(|step| PYTHON_SINK_STEPS.contains(&own_name(step)))
}

fn may_write(member: &pb::PTransform) -> bool {
    urn(member) == PARDO && !KEYING_STEPS.iter().any(|step| own_name(member).starts_with(step))
}

/// A transform and all that it contains, each with its id.
fn members<'a>(id: &'a str, source: &'a pb::Components) -> Vec<(&'a str, &'a pb::PTransform)> {
    let (mut pending, mut seen, mut members) = (vec![id], HashSet::new(), Vec::new());
    while let Some(id) = pending.pop() {
        if let Some(member) = source.transforms.get(id).filter(|_| seen.insert(id)) {
            members.push((id, member));
            pending.extend(member.subtransforms.iter().map(String::as_str));
        }
    }
    members
}

/// The paths that a transform shows.
pub(super) fn paths(transform: &pb::PTransform) -> Vec<String> {
    let mut paths = Vec::from_iter(go_path(transform));
    for item in &transform.display_data {
        if let Ok(pb::LabelledPayload { key, value: Some(Value::StringValue(path)), .. }) =
            pb::LabelledPayload::decode(item.payload.clone())
            && PATH_LABELS.contains(&key.as_str())
        {
            paths.push(path);
        }
    }
    paths
}

/// Go's payload is a message in base64, which has the fields of the DoFn as JSON.
fn go_path(transform: &pb::PTransform) -> Option<String> {
    GO_WRITERS.iter().find(|writer| own_name(transform).starts_with(*writer))?;
    let function = pb::ParDoPayload::decode(transform.spec.as_ref()?.payload.clone()).ok()?.do_fn?;
    let message = BASE64_STANDARD.decode(function.payload).ok()?;
    let message = String::from_utf8_lossy(&message);
    let (_, rest) = GO_PATH_FIELDS.iter().find_map(|field| message.split_once(field))?;
    Some(rest.split_once('"')?.0.into())
}
