//! Fuses SDK vertices into stages, inside which elements are never encoded.
//!
//! A stage has one main input. A vertex joins the stage that writes its input, or else a stage that reads the same
//! input, unless it needs something from the runner first: keyed input, a side input, or a restriction to lease.

use std::collections::{BTreeSet, HashMap};

use crate::graph::{Dag, Op, Port, Role, Vertex};

pub(super) fn run(dag: &mut Dag) {
    let mut fused: Vec<Vertex> = Vec::new();
    // For each collection, the positions in `fused` of its writers and of its readers.
    let mut writers = vec![BTreeSet::<usize>::new(); dag.collections.len()];
    let mut readers = writers.clone();
    let mut siblings = HashMap::new();

    for vertex in std::mem::take(&mut dag.vertices) {
        let position = match vertex.environment() {
            None => fused.len(),
            Some(_) if !is_fusible(&vertex) => fused.len(),
            Some(environment) => match Vec::from_iter(&writers[vertex.input()])[..] {
                [&only] if fused[only].environment() == Some(environment) => only,
                _ => *siblings.entry((vertex.input(), environment)).or_insert(fused.len()),
            },
        };
        for port in vertex.reads() {
            readers[port.collection].insert(position);
        }
        for port in &vertex.outputs {
            writers[port.collection].insert(position);
        }
        match (vertex.environment(), fused.get_mut(position)) {
            (_, Some(Vertex { op: Op::Stage(_, members), .. })) => members.push(vertex),
            (Some(environment), _) => {
                let (id, name, inputs) = (vertex.id.clone(), vertex.name.clone(), vertex.inputs.clone());
                let op = Op::Stage(environment, vec![vertex]);
                fused.push(Vertex { id, name, op, inputs, sides: Vec::new(), outputs: Vec::new() });
            }
            (None, _) => fused.push(vertex),
        }
    }

    for (position, stage) in fused.iter_mut().enumerate() {
        let Op::Stage(_, members) = &stage.op else { continue };
        let written: BTreeSet<_> =
            members.iter().flat_map(|member| &member.outputs).map(|port| port.collection).collect();
        let leaves = |collection: &usize| readers[*collection].iter().any(|&reader| reader != position);
        stage.outputs = written.into_iter().filter(leaves).map(|collection| Port::new("out", collection)).collect();
        stage.sides = members[0].sides.clone();
    }
    dag.vertices = fused;
}

fn is_fusible(vertex: &Vertex) -> bool {
    match vertex.call().map(|call| &call.role) {
        // It shares its side inputs with the vertex before it, which has waited for them.
        Some(Role::SplitRestrictions) => true,
        None | Some(Role::Plain | Role::WindowInto(_)) => vertex.sides.is_empty(),
        Some(_) => false,
    }
}
