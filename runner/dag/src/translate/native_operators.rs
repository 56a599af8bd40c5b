//! Finds the operators of native transforms: in a new pipeline, and in one that the first release has stored.

use prost::Message;
use sponge_plan::{NativeKind, standard_window_fn};
use sponge_proto::pipeline as pb;
use sponge_proto::urns::{coder, native, transform};
use sponge_windows::WindowFn;

use crate::graph::{Call, Dag, NativeOp, Op, Port, Role, Vertex, Windowing};

/// The operator that a ParDo stands for, if any.
pub(super) fn of(proto: &pb::PTransform, pardo: &pb::ParDoPayload) -> Option<NativeOp> {
    let function = pardo.do_fn.as_ref()?;
    let kind = match function.urn.as_str() {
        native::GROUPING_OPERATOR => NativeKind::Grouping,
        native::ORDERED_OPERATOR => NativeKind::Ordered,
        _ => return None,
    };
    let columns = proto.display_data.iter().find(|item| item.urn == native::STORED_COLUMNS);
    let columns = columns.map(|item| String::from_utf8_lossy(&item.payload).into());
    Some(NativeOp { kind, recipe: function.payload.to_vec(), columns })
}

/// The field of a native transform's recipe that is of use here.
#[derive(Clone, Message)]
struct Recipe {
    #[prost(string, tag = "6")]
    step: String,
}

/// The recipe of `call`, if that is a native step with one of these names.
fn recipe_of(call: &Call, steps: &[&str]) -> Option<Vec<u8>> {
    let function = match call.spec.urn.as_str() {
        transform::PARDO => pb::ParDoPayload::decode(&*call.spec.payload).ok()?.do_fn,
        transform::MERGE_ACCUMULATORS => pb::CombinePayload::decode(&*call.spec.payload).ok()?.combine_fn,
        _ => None,
    };
    let recipe = function.filter(|function| function.urn == native::STEP)?.payload;
    steps.contains(&Recipe::decode(&*recipe).ok()?.step.as_str()).then(|| recipe.to_vec())
}

/// In such windows, an aggregate still uses one of Beam's groups.
fn has_custom_merging(Windowing { proto, .. }: &Windowing) -> bool {
    let function = proto.window_fn.as_ref().and_then(standard_window_fn);
    proto.merge_status() == pb::merge_status::Enum::NeedsMerge && !matches!(function, Some(WindowFn::Sessions { .. }))
}

/// That release had a `GroupByKey` or a stateful step in the place of each operator. The tasks keep their names, so
/// that a checkpoint finds them.
pub(super) fn adopt_released(dag: &mut Dag) {
    let readers = dag.readers();
    for position in 0..dag.vertices.len() {
        let vertex = &dag.vertices[position];
        if let (Op::Group(_), [input], [output]) = (&vertex.op, &vertex.inputs[..], &vertex.outputs[..])
            && !has_custom_merging(dag.windowing(input.collection))
            && let [reader] = readers[output.collection][..]
            && let Some(recipe) = dag.vertices[reader].call().and_then(|call| recipe_of(call, &["Merge", "Query"]))
        {
            dag.vertices[position].op = Op::Native(NativeOp { kind: NativeKind::Grouping, recipe, columns: None });
        }
    }

    dag.rewrite(|dag, mut vertex, out| {
        if let (Op::Sdk(call), [input]) = (&mut vertex.op, &mut vertex.inputs[..])
            && matches!(call.role, Role::Stateful(_))
            && let Some(recipe) = recipe_of(call, &["InOrder"])
            && let Some((key, pack)) = dag.coders.pair(dag.collections[input.collection].coder)
        {
            let packs = dag.coders.make(coder::ITERABLE, &[pack]);
            let group = dag.coders.make(coder::KV, &[key, packs]);
            let groups = dag.derive(input.collection, group);
            out.push(Vertex {
                id: format!("{}/operator", vertex.id),
                name: vertex.name.clone(),
                op: Op::Native(NativeOp { kind: NativeKind::Ordered, recipe, columns: None }),
                inputs: vec![input.clone()],
                sides: Vec::new(),
                outputs: vec![Port::new("out", groups)],
            });
            (call.role, input.collection) = (Role::Plain, groups);
        }
        out.push(vertex);
    });
}
