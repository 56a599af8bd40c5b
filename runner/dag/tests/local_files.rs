//! Which sinks of Java and Go stay on the service's machine. `tests/e2e/local_files_test.py` has those of Python.
#![allow(clippy::unwrap_used)]

#[allow(dead_code)]
mod support;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::Message;
use sponge_plan::Placement;
use sponge_proto::pipeline::{self as pb, labelled_payload::Value};
use sponge_proto::urns::transform;

use self::support::{Builder, spec};

/// Keys, a group, and a writer with this name and payload.
fn sink(writer: &str, payload: Vec<u8>) -> pb::Pipeline {
    let (mut b, pairs) = (Builder::new(), ["pair", "global"]);
    let do_fn = Some(pb::FunctionSpec { urn: String::new(), payload: payload.into() });
    b.add("Start", spec(transform::IMPULSE, ()), &[], ["bytes", "global"]);
    b.add("Sink/ApplyShardingKey", spec(transform::PARDO, ()), &["Start"], pairs);
    b.add("Sink/Group", spec(transform::GROUP_BY_KEY, ()), &["Sink/ApplyShardingKey"], pairs);
    b.add(writer, spec(transform::PARDO, pb::ParDoPayload { do_fn, ..Default::default() }), &["Sink/Group"], pairs);
    b.finish()
}

fn java(path: Option<&str>) -> pb::Pipeline {
    let mut pipeline = sink("Sink/WriteShardsIntoTempFiles", Vec::new());
    let shown = |path: &str| {
        let value = Some(Value::StringValue(path.into()));
        let item = pb::LabelledPayload { key: "filePrefix".into(), value, ..Default::default() };
        pb::DisplayData { urn: "beam:display_data:labelled:v1".into(), payload: item.encode_to_vec().into() }
    };
    let composite = pb::PTransform {
        spec: spec("beam:transform:write_files:v1", ()),
        subtransforms: pipeline.root_transform_ids.split_off(1),
        display_data: path.map(shown).into_iter().collect(),
        ..Default::default()
    };
    pipeline.components.as_mut().unwrap().transforms.insert("Sink".into(), composite);
    pipeline.root_transform_ids.push("Sink".into());
    pipeline
}

fn go(path: Option<&str>) -> pb::Pipeline {
    let fields = path.map_or("{}".into(), |path| format!(r#"{{"filename":"{path}"}}"#));
    sink("textio.Write/textio.writeFileFn", BASE64_STANDARD.encode(fields.encode_to_vec()).into())
}

#[test]
fn a_writer_stays_unless_its_path_is_known_to_be_remote() {
    for (path, writer) in [
        (None, Placement::Service),
        (Some("out/part"), Placement::Service),
        (Some("file:///out/part"), Placement::Service),
        (Some("/out/s3://part"), Placement::Service),
        (Some("s3://bucket/part"), Placement::Anywhere),
    ] {
        for pipeline in [java(path), go(path)] {
            let plan = sponge_dag::plan(&pipeline, true).unwrap();
            let placements = Vec::from_iter(plan.tasks.iter().map(|task| task.placement));
            assert_eq!(placements, [Placement::Anywhere, Placement::Anywhere, Placement::Anywhere, writer], "{path:?}");
        }
    }
}
