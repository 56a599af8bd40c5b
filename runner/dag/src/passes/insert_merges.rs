//! Turns every group that transients feed into a merge of what VMs and functions send.
//!
//! A merge stays on the VM with its state. What only an SDK can do for it, folding accumulators and merging windows,
//! gets a router of its own in a stream.

use sponge_plan::Route;
use sponge_windows::Merging;

use crate::graph::{Dag, Op};

pub(super) fn run(dag: &mut Dag) {
    let mut from_functions = vec![false; dag.collections.len()];
    dag.rewrite(|dag, mut vertex, out| {
        match &vertex.op {
            Op::Transient(_) => vertex.outputs.iter().for_each(|port| from_functions[port.collection] = true),
            Op::Group(group) if from_functions[vertex.input()] => {
                let (input, mut group) = (vertex.input(), group.clone());
                let merges_windows = dag.windowing(input).strategy.merging == Merging::Custom && group.assign.is_none();
                group.joins_transients = true;
                if (group.merge.is_some() || merges_windows) && !dag.collections[input].bounded {
                    let routed = dag.derive(input, dag.collections[input].coder);
                    out.push(vertex.step("router", Op::Router(Route::Questions), input, routed));
                    vertex.inputs[0].collection = routed;
                }
                vertex.op = Op::Group(group);
            }
            _ => {}
        }
        out.push(vertex);
    });
}
