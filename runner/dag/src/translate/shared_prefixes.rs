//! Refuses two `WriteFiles` of which one would remove the files of the other.

use std::collections::HashMap;

use sponge_plan::FileStep;

use crate::graph::Dag;

pub(super) fn refusals(dag: &Dag) -> Vec<String> {
    let (mut writers, mut refusals) = (HashMap::new(), Vec::new());
    for vertex in &dag.vertices {
        let step = vertex.call().and_then(|call| FileStep::of(&call.spec));
        let Some(FileStep { path, format, .. }) = step.filter(|step| step.is_of_sink("Publish")) else { continue };
        let is_batch = dag.is_bounded(vertex);
        let name = vertex.name.strip_suffix("/Publish").unwrap_or(&vertex.name);
        if let Some((other, other_is_batch)) = writers.insert((path.clone(), format), (name, is_batch))
            && (is_batch || other_is_batch)
        {
            refusals.push(format!(
                "{other:?} and {name:?} both write to {path:?}, so one would remove the files of the other. \
                 Flatten their inputs, or give each a path of its own."
            ));
        }
    }
    refusals
}
