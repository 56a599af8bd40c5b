//! Puts a router before every stage that may run in a function, and a source split behind each source that may need it.
//!
//! A source with fewer restrictions than there are functions cannot spread its fused work over them. Its router can
//! then run the source alone, and send its elements over the split to a copy of the rest of the stage.

use sponge_plan::Route;

use crate::graph::{Dag, Op, Port, Role, SOURCE_SPLIT, Vertex};

/// The steps in which the SDKs expand patterns of files. In a function, a local pattern would quietly match nothing.
const MATCHING_STEPS: [&str; 5] =
    ["ExpandIntoRanges", "_MatchAllFn", "Match filepatterns", "fileio.matchFn", ".expandFn"];

/// Why `stage` runs only on the VM, if it does.
pub(crate) fn obstacle(dag: &Dag, stage: &Vertex) -> Option<&'static str> {
    let Op::Stage(environment, members) = &stage.op else { return Some("it is no stage") };
    if dag.why_on_service(stage).is_some() {
        Some("it stays on the service's machine")
    } else if dag.is_bounded(stage) && !dag.offloads_bounded {
        Some("its input is bounded, and the job sets neither max_functions nor local_cloud")
    } else if dag.is_bounded(stage) && members.iter().any(|it| MATCHING_STEPS.iter().any(|step| it.name.contains(step)))
    {
        Some("it lists files")
    } else if dag.scripted {
        Some("a TestStream runs the job in lockstep")
    } else if members.iter().all(|member| member.call().is_none()) {
        Some("it runs no user code")
    } else {
        dag.environments[*environment].for_functions().err()
    }
}

pub(super) fn run(dag: &mut Dag) {
    dag.scripted = dag.vertices.iter().any(|vertex| matches!(vertex.op, Op::TestStream(_)));
    dag.routed = true;
    let mut in_key_order = vec![false; dag.collections.len()];
    for vertex in &dag.vertices {
        let has_order = match vertex.op {
            Op::Shuffle { by_key } => by_key,
            _ if vertex.op.fires_panes() => {
                let strategy = &dag.windowing(vertex.output()).strategy;
                strategy.trigger.fires_early() || strategy.allowed_lateness > 0
            }
            _ => false,
        };
        vertex.outputs.iter().for_each(|port| in_key_order[port.collection] |= has_order);
    }

    dag.rewrite(|dag, mut stage, out| {
        let Op::Stage(_, members) = &stage.op else { return out.push(stage) };
        if obstacle(dag, &stage).is_some() {
            return out.push(stage);
        }
        let route = match members[0].call().map(|call| &call.role) {
            Some(Role::Stateful(_)) => Route::KeyGroups,
            _ if dag.is_bounded(&stage) => Route::Bundles,
            Some(Role::ProcessRestrictions) => Route::Restrictions,
            _ if in_key_order[stage.input()] => Route::BundlesByKey,
            _ => Route::Bundles,
        };
        let tail = if route == Route::Restrictions { split_source(dag, &mut stage) } else { None };
        behind_router(dag, stage, route, out);
        tail.into_iter().for_each(|tail| behind_router(dag, tail, Route::Bundles, out));
    });
}

fn behind_router(dag: &mut Dag, mut stage: Vertex, route: Route, out: &mut Vec<Vertex>) {
    let input = stage.input();
    let routed = dag.derive(input, dag.collections[input].coder);
    out.push(Vertex { sides: Vec::new(), ..stage.step("router", Op::Router(route), input, routed) });
    stage.inputs[0].collection = routed;
    out.push(stage);
}

/// Gives `source` an output for its own elements, and returns the stage that does the rest of its work on them.
fn split_source(dag: &mut Dag, source: &mut Vertex) -> Option<Vertex> {
    let Op::Stage(environment, members) = &source.op else { return None };
    let (first, rest) = members.split_first()?;
    let ([read], Some(next)) = (&first.outputs[..], rest.iter().find(|member| member.call().is_some())) else {
        return None;
    };
    let split = dag.derive(read.collection, dag.collections[read.collection].coder);
    let rejoin = Vertex { sides: Vec::new(), ..first.step("cut", Op::Identity(*environment), split, read.collection) };
    let tail = Vertex {
        id: rejoin.id.clone(),
        name: next.name.clone(),
        inputs: rejoin.inputs.clone(),
        op: Op::Stage(*environment, [rejoin].into_iter().chain(rest.iter().cloned()).collect()),
        sides: Vec::new(),
        outputs: source.outputs.clone(),
    };
    source.outputs.push(Port::new(SOURCE_SPLIT, split));
    Some(tail)
}
