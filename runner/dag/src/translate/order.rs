//! Puts the vertices of a new DAG in order, and works out what flows down from producers to consumers.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::PlanError;
use crate::error::malformed;
use crate::graph::{Dag, Op};

/// Sorts topologically, keeping the pipeline's own order where it may.
pub(super) fn sort(dag: &mut Dag) -> Result<(), PlanError> {
    let mut produced = vec![false; dag.collections.len()];
    for port in dag.vertices.iter().flat_map(|vertex| &vertex.outputs) {
        if std::mem::replace(&mut produced[port.collection], true) {
            return Err(malformed!("two transforms produce PCollection {:?}", dag.collections[port.collection].id));
        }
    }
    let readers = dag.readers();
    let mut waits: Vec<_> =
        dag.vertices.iter().map(|vertex| vertex.reads().filter(|port| produced[port.collection]).count()).collect();
    let mut ready: BinaryHeap<_> = (0..waits.len()).filter(|&each| waits[each] == 0).map(Reverse).collect();
    let mut unsorted: Vec<_> = std::mem::take(&mut dag.vertices).into_iter().map(Some).collect();

    while let Some(vertex) = ready.pop().and_then(|Reverse(next)| unsorted[next].take()) {
        let inputs = || vertex.inputs.iter().map(|port| &dag.collections[port.collection]);
        let streams = match vertex.op {
            Op::TestStream(_) => true,
            // The clock moves while a batch runs, so these panes come out one by one.
            _ if vertex.op.fires_panes() => {
                inputs().any(|input| dag.windowings[input.windowing].strategy.trigger.uses_clock())
            }
            _ => false,
        };
        let bounded = inputs().all(|input| input.bounded) && !streams;
        let home = vertex.environment().or_else(|| inputs().find_map(|input| input.home));
        for port in &vertex.outputs {
            let output = &mut dag.collections[port.collection];
            (output.bounded, output.home) = (output.bounded && bounded, home);
            for &reader in &readers[port.collection] {
                waits[reader] -= 1;
                if waits[reader] == 0 {
                    ready.push(Reverse(reader));
                }
            }
        }
        dag.vertices.push(vertex);
    }
    match unsorted.iter().flatten().next() {
        Some(vertex) => Err(malformed!("transform {:?} is in a cycle, or behind one", vertex.name)),
        None => Ok(()),
    }
}
