//! Dissolves each flatten: every producer writes the flattened collection itself.
//!
//! A partial combine that follows is copied to each producer, so that only accumulators leave the SDK.

use std::collections::HashSet;

use sponge_proto::urns::transform;

use crate::graph::{Dag, Op, Vertex};

pub(super) fn run(dag: &mut Dag) {
    let readers = dag.readers();
    let vertices = std::mem::take(&mut dag.vertices);
    let mut copied = HashSet::new();
    for (position, vertex) in vertices.iter().enumerate() {
        if !matches!(vertex.op, Op::Flatten) {
            dag.vertices.extend((!copied.contains(&position)).then(|| vertex.clone()));
            continue;
        }
        if vertex.inputs.is_empty() {
            dag.vertices.push(Vertex { op: Op::Empty, ..vertex.clone() });
            continue;
        }
        let is_precombine = |reader: &Vertex| {
            reader.outputs.len() == 1 && reader.call().is_some_and(|call| call.spec.urn == transform::PRECOMBINE)
        };
        let precombine = match readers[vertex.output()][..] {
            [reader] if is_precombine(&vertices[reader]) && copied.insert(reader) => Some(&vertices[reader]),
            _ => None,
        };
        for (index, input) in vertex.inputs.iter().enumerate() {
            let (mut from, mut to) = (input.collection, vertex.output());
            if let Some(precombine) = precombine {
                let own = dag.derive(to, dag.collections[to].coder);
                to = precombine.output();
                let partial = dag.derive(to, dag.collections[to].coder);
                dag.vertices.push(vertex.step(&format!("recode{index}"), dag.identity(from, own), from, own));
                dag.vertices.push(precombine.step(&index.to_string(), precombine.op.clone(), own, partial));
                dag.collections[partial].home = precombine.environment();
                from = partial;
            }
            dag.vertices.push(vertex.step(&index.to_string(), dag.identity(from, to), from, to));
        }
    }
}
