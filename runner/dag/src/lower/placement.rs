//! Takes routers and transients out of a DAG. At run time they are no tasks, but where a task's bundles may go.

use std::collections::HashMap;

use sponge_plan::Route;

use crate::graph::{Dag, Op};

/// Returns the route of each vertex that is left.
pub(super) fn extract(dag: &mut Dag) -> Vec<Option<Route>> {
    let (mut routers, mut routes) = (HashMap::new(), Vec::new());
    dag.rewrite(|_, mut vertex, out| match vertex.op {
        Op::Router(route) => drop(routers.insert(vertex.output(), (vertex.input(), route))),
        Op::Transient(_) => {}
        _ => {
            let router = vertex.inputs.first().and_then(|port| routers.get(&port.collection));
            if let Some(&(input, _)) = router {
                vertex.inputs[0].collection = input;
            }
            routes.push(router.map(|(_, route)| *route));
            out.push(vertex);
        }
    });
    routes
}
