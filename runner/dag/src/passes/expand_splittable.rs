//! Expands a splittable DoFn: pair each element with a restriction, split and size those, then process them.

use sponge_proto::urns::{coder, transform};

use crate::graph::{Dag, Op, Role, Vertex};

pub(super) fn run(dag: &mut Dag) {
    dag.rewrite(|dag, mut vertex, out| {
        let Some((call, &Role::Splittable(restriction))) = vertex.call().map(|call| (call, &call.role)) else {
            return out.push(vertex);
        };
        let input = vertex.input();
        let size = dag.coders.make(coder::DOUBLE, &[]);
        let paired = dag.coders.make(coder::KV, &[dag.collections[input].coder, restriction]);
        let sized = dag.coders.make(coder::KV, &[paired, size]);
        let (paired, sized) = (dag.derive(input, paired), dag.derive(input, sized));

        let op = |urn, role| Op::Sdk(call.with(urn, role));
        out.push(vertex.step("pair", op(transform::SDF_PAIR, Role::Plain), input, paired));
        out.push(vertex.step("split", op(transform::SDF_SPLIT, Role::SplitRestrictions), paired, sized));
        let op = op(transform::SDF_PROCESS, Role::ProcessRestrictions);
        vertex.inputs[0].collection = sized;
        out.push(Vertex { op, ..vertex });
    });
}
