//! Gives every stage behind a router a transient: its clone, which runs in functions.
//!
//! A clone ends in the same partial combine as its stage, if that has one, so only accumulators travel back.

use crate::graph::{Dag, Op, Vertex};

pub(super) fn run(dag: &mut Dag) {
    dag.rewrite(|_, vertex, out| {
        let is_routed = matches!(out.last(), Some(Vertex { op: Op::Router(_), .. }));
        let transient = vertex.environment().filter(|_| is_routed).map(|environment| Vertex {
            id: format!("{}/transient", vertex.id),
            name: vertex.name.clone(),
            op: Op::Transient(environment),
            inputs: vertex.inputs.clone(),
            sides: vertex.sides.clone(),
            outputs: vertex.outputs.clone(),
        });
        out.push(vertex);
        out.extend(transient);
    });
}
