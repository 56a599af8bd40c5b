//! Moves a standard window function into the group that directly follows it.
//!
//! The SDK then builds and encodes no windows, and an element in many sliding windows crosses the wire with none.

use sponge_coders::WindowCodec;

use crate::graph::{Dag, Op, Role};

pub(super) fn run(dag: &mut Dag) {
    let readers = dag.readers();
    for position in 0..dag.vertices.len() {
        let vertex = &dag.vertices[position];
        let Some(call) = vertex.call() else { continue };
        let (Role::WindowInto(window_fn), environment) = (call.role.clone(), call.environment) else { continue };
        let (input, output) = (vertex.input(), vertex.output());
        let [reader] = readers[output][..] else { continue };
        // An element in several windows would be assigned once for each.
        let fits =
            dag.windowing(input).codec == WindowCodec::Global && dag.windowing(output).codec == WindowCodec::Interval;
        if fits && let Op::Group(group) = &mut dag.vertices[reader].op {
            group.assign = Some((window_fn, dag.collections[output].windowing));
            dag.collections[output].windowing = dag.collections[input].windowing;
            dag.vertices[position].op = Op::Identity(environment);
        }
    }
}
