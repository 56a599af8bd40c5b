//! The rules that hold for a DAG after translation and after every pass.

use crate::graph::{Dag, Op, Role, Vertex};

/// Names the first broken rule.
pub(crate) fn check(dag: &Dag) -> Result<(), String> {
    let mut written = vec![false; dag.collections.len()];
    let mut read = written.clone();
    for vertex in &dag.vertices {
        let fault = |fault: &str| format!("transform {:?} {fault}", vertex.name);
        for port in vertex.reads() {
            if !written[port.collection] {
                return Err(fault(&format!("reads {:?}, which nothing produces", dag.collections[port.collection].id)));
            }
            read[port.collection] = true;
        }
        for port in &vertex.outputs {
            if read[port.collection] {
                return Err(fault("writes a collection that an earlier transform reads"));
            }
            written[port.collection] = true;
        }
        check_vertex(dag, vertex).map_err(fault)?;
    }
    Ok(())
}

fn check_vertex(dag: &Dag, vertex: &Vertex) -> Result<(), &'static str> {
    let (inputs, outputs) = (vertex.inputs.len(), vertex.outputs.len());
    let arity_fits = match &vertex.op {
        Op::Impulse | Op::Empty => (inputs, outputs) == (0, 1),
        Op::TestStream(_) => inputs == 0 && outputs > 0,
        Op::Flatten => outputs == 1,
        Op::Sdk(call) if matches!(call.role, Role::WindowInto(_)) => (inputs, outputs) == (1, 1),
        Op::Sdk(_) | Op::Stage(..) | Op::Transient(_) => inputs == 1,
        _ => (inputs, outputs) == (1, 1),
    };
    if !arity_fits {
        return Err("has the wrong number of inputs or outputs");
    }
    if vertex.environment().is_some_and(|environment| environment >= dag.environments.len()) {
        return Err("has no environment");
    }
    let (needs_pairs, keeps_windows) = match &vertex.op {
        Op::Group(group) => (true, group.assign.is_none()),
        Op::Combine { .. } | Op::Native(_) => (true, true),
        Op::Sdk(call) => (matches!(call.role, Role::Stateful(_)), false),
        Op::Flatten | Op::Identity(_) | Op::Router(_) | Op::Redistribute { .. } | Op::Shuffle { .. } => (false, true),
        _ => (false, false),
    };
    if needs_pairs && dag.coders.pair(dag.collections[vertex.input()].coder).is_none() {
        return Err("needs an input of key-value pairs");
    }
    let codec = |collection| dag.windowing(collection).codec;
    if keeps_windows && vertex.inputs.iter().any(|port| codec(port.collection) != codec(vertex.output())) {
        return Err("has inputs and outputs with different types of window");
    }
    Ok(())
}
