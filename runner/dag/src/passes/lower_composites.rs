//! Replaces the transforms that the runner implements itself by its own operations.
//!
//! Those move bytes and cannot change a coder, so an SDK's identity goes wherever the coder has to change.

use sponge_plan::Sdk;
use sponge_proto::urns::coder;

use crate::graph::{Dag, Op, Vertex};

pub(super) fn run(dag: &mut Dag) {
    dag.rewrite(|dag, vertex, out| match vertex.op {
        Op::Redistribute { by_key } => redistribute(dag, vertex, by_key, out),
        Op::TestStream(_) => test_stream(dag, vertex, out),
        _ => out.push(vertex),
    });
}

fn redistribute(dag: &mut Dag, mut vertex: Vertex, by_key: bool, out: &mut Vec<Vertex>) {
    let (input, coder) = (vertex.input(), dag.collections[vertex.output()].coder);
    if dag.collections[input].coder != coder {
        let recoded = dag.derive(input, coder);
        out.push(vertex.step("recode", dag.identity(input, recoded), input, recoded));
        vertex.inputs[0].collection = recoded;
    }
    out.push(Vertex { op: Op::Shuffle { by_key }, ..vertex });
}

/// Java and Python encode each element of a `TestStream` as a whole message, with no end of its own.
fn test_stream(dag: &mut Dag, mut vertex: Vertex, out: &mut Vec<Vertex>) {
    let Op::TestStream(stream) = &vertex.op else { return };
    let mut elements = dag.coders.named(&stream.coder_id);
    if dag.environments.first().is_none_or(|environment| environment.sdk() != Some(Sdk::Go)) {
        elements = dag.coders.make(coder::LENGTH_PREFIX, &[elements]);
    }
    let mut decoders = Vec::new();
    for index in 0..vertex.outputs.len() {
        let output = vertex.outputs[index].collection;
        let raw = dag.derive(output, elements);
        decoders.push(vertex.step(&format!("decode{index}"), dag.identity(raw, output), raw, output));
        vertex.outputs[index].collection = raw;
    }
    out.push(vertex);
    out.append(&mut decoders);
}
