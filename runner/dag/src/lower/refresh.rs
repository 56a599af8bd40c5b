//! Has Python read a side input in the global window again when that can change.
//!
//! Its harness takes a DoFn's arguments once and for all if each of its side inputs has Beam's own global window mapping.
//! An equal function under another identity turns that off for this DoFn alone, in any kind of worker.

use prost::Message;
use sponge_coders::WindowCodec;
use sponge_proto::pipeline as pb;

use crate::graph::{Dag, Vertex};

const PYTHON_MAPPING: &str = "beam:window_mapping_fn:pickled_python:v1";
/// `functools.partial(apache_beam.transforms.sideinputs._global_window_mapping_fn)` as Beam's picklers write it:
/// pickled by reference, compressed with bzip2, in Base64.
const EQUAL_MAPPING: &str = "QlpoOTFBWSZTWatomhsAAAzTgAAQAEEQAL/n3oAgAEio2ptRozU8T0UFGjTQNDQaEFGIyaEU/rwF5l/Dl2fWsbzm\
                             OhkyqOHRsUC1vpfI0ekccipgkSeElHsj2+52tj4u5IpwoSFW0TQ2";

/// What the SDK is to be sent in place of `spec`, which is that of `reader`.
pub(super) fn with_refreshing_sides(dag: &Dag, reader: &Vertex, spec: &pb::FunctionSpec) -> pb::FunctionSpec {
    let can_change = |collection| {
        let windowing = dag.windowing(collection);
        !dag.collections[collection].bounded
            && windowing.codec == WindowCodec::Global
            && windowing.strategy.trigger.fires_early()
    };
    let changing: Vec<_> = reader.sides.iter().filter(|side| can_change(side.port.collection)).collect();
    if changing.is_empty() {
        return spec.clone();
    }
    // Translation has decoded it to find the side inputs.
    let Ok(mut pardo) = pb::ParDoPayload::decode(&*spec.payload) else { return spec.clone() };
    for side in changing {
        let mapping = pardo.side_inputs.get_mut(&side.port.tag).and_then(|input| input.window_mapping_fn.as_mut());
        if let Some(mapping) = mapping.filter(|mapping| mapping.urn == PYTHON_MAPPING) {
            mapping.payload = EQUAL_MAPPING.into();
        }
    }
    pb::FunctionSpec { urn: spec.urn.clone(), payload: pardo.encode_to_vec().into() }
}
