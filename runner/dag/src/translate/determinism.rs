//! Finds what cannot give the same output twice.

use sponge_proto::pipeline::time_domain;
use sponge_proto::urns::native;
use sponge_windows::Trigger;

use crate::graph::{Dag, Port, Role, Vertex};

pub(super) fn refusals(dag: &Dag) -> Vec<String> {
    dag.vertices.iter().filter_map(|vertex| Some(format!("{:?} {}.", vertex.name, obstacle(dag, vertex)?))).collect()
}

fn obstacle(dag: &Dag, vertex: &Vertex) -> Option<String> {
    let native = vertex.environment().map(|id| &dag.environments[id]).filter(|environment| environment.is_native());
    if native.is_some_and(|environment| environment.supports(native::DETERMINISTIC) != dag.deterministic) {
        return Some("was expanded with another value of the option deterministic than the job has".into());
    } else if !dag.deterministic {
        return None;
    }
    if let Some(Role::Stateful(pardo)) = vertex.call().map(|call| &call.role)
        && let Some((family, _)) =
            pardo.timer_family_specs.iter().find(|(_, spec)| spec.time_domain() == time_domain::Enum::ProcessingTime)
    {
        return Some(format!("has the processing-time timer {family:?}, which cannot be deterministic"));
    }
    let grouped = vertex.inputs.iter().filter(|_| vertex.op.fires_panes());
    let cause = grouped.chain(vertex.sides.iter().map(|side| &side.port)).find_map(|port| wayward(dag, port))?;
    Some(format!("has a trigger that {cause}, which cannot be deterministic"))
}

/// How the trigger of an input makes its panes depend on when elements arrive. Late panes are outside the promise.
fn wayward(dag: &Dag, input: &Port) -> Option<&'static str> {
    match &dag.windowing(input.collection).strategy.trigger {
        trigger @ Trigger::EndOfWindow { .. } if !trigger.fires_early() => None,
        trigger if trigger.uses_clock() => Some("uses processing time"),
        _ if dag.collections[input.collection].bounded => None,
        trigger => trigger.fires_early().then_some("fires early"),
    }
}
