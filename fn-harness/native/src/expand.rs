//! Expands transforms into Beam's primitives.
//!
//! The payload of each step is the [`Recipe`] of its whole transform. A worker expands that again and takes the step
//! out, so what was checked at expansion is what runs.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use chrono::{DateTime, Utc};
use prost::Message;
use sponge_proto::expansion_api::{ExpansionRequest, ExpansionResponse};
use sponge_proto::pipeline as pb;

use crate::catalog::Catalog;
use crate::clock::{Dependencies, with_clock};
use crate::graph::{Graph, Part};
use crate::recipe::{RECIPE_VERSION, Recipe};
use crate::settings;
use crate::stream::Outputs;
use crate::threads::with_deep_stack;

const SCHEMA_TRANSFORM: &str = "beam:expansion:payload:schematransform:v1";
const DETERMINISTIC: &str = "beam:option:deterministic:v1";

pub(crate) fn build(catalog: &Catalog, recipe: &Recipe, graph: &mut Graph<'_>) -> Result<(Outputs, Dependencies)> {
    let build = catalog.builder(&recipe.identifier)?;
    for member in &recipe.members {
        graph.tables.extend(catalog.table(member)?.map(|table| (member.output.clone(), table)));
    }
    let time = recipe.fixed_time.and_then(DateTime::from_timestamp_micros);
    let (outputs, dependencies) = with_clock(time, || build(&recipe.config, graph));
    Ok((outputs?, dependencies))
}

/// Expands one transform. This may read the files that it names, so call it where a Tokio runtime allows blocking.
pub fn expand(catalog: &Catalog, request: ExpansionRequest) -> ExpansionResponse {
    let name = request.transform.as_ref().map(|transform| transform.unique_name.clone()).unwrap_or_default();
    with_deep_stack(|| try_expand(catalog, request))
        .unwrap_or_else(|error| ExpansionResponse { error: format!("In {name:?}: {error:#}"), ..Default::default() })
}

fn try_expand(catalog: &Catalog, request: ExpansionRequest) -> Result<ExpansionResponse> {
    let (components, mut transform) = (request.components.unwrap_or_default(), request.transform.unwrap_or_default());
    let spec = transform.spec.clone().unwrap_or_default();
    let (identifier, schema, row) = if spec.urn == SCHEMA_TRANSFORM {
        let payload = pb::SchemaTransformPayload::decode(spec.payload)?;
        (payload.identifier, payload.configuration_schema, payload.configuration_row)
    } else {
        catalog.builder(&spec.urn)?;
        let payload = pb::ExternalConfigurationPayload::decode(spec.payload)?;
        (spec.urn, payload.schema, payload.payload)
    };
    let mut recipe = Recipe {
        version: RECIPE_VERSION,
        config: settings::to_json(&schema.unwrap_or_default(), &row).context("its configuration")?,
        inputs: inputs_of(&transform.inputs, &components)?,
        identifier,
        is_deterministic: request.pipeline_options.is_some_and(|options| {
            let given = options.fields.get(DETERMINISTIC);
            [true.into(), "true".into()].iter().any(|it| given == Some(it))
        }),
        ..Default::default()
    };
    let mut graph = Graph::new(recipe.clone(), &request.namespace, &transform, components.clone());
    let (mut outputs, dependencies) = build(catalog, &recipe, &mut graph)?;
    if let Some(function) = dependencies.unrepeatable.filter(|_| recipe.is_deterministic) {
        bail!("{function}() would give another value in another run, which deterministic mode does not allow");
    }
    if dependencies.reads_clock && graph.any_inputs()?.iter().chain(&outputs).all(|(_, it)| it.is_bounded) {
        recipe.fixed_time = Some(Utc::now().timestamp_micros());
        graph = Graph::new(recipe.clone(), &request.namespace, &transform, components);
        outputs = build(catalog, &recipe, &mut graph)?.0;
    }
    let (components, subtransforms, requirements, annotations) = graph.finish();
    // Its configuration may hold passwords, which the steps have once already.
    (transform.spec, transform.subtransforms) = (None, subtransforms);
    transform.outputs = outputs.into_iter().map(|(tag, stream)| (tag, stream.id)).collect();
    transform.annotations.extend(annotations);
    Ok(ExpansionResponse {
        components: Some(components),
        transform: Some(transform),
        requirements,
        error: String::new(),
    })
}

/// `inputs` has the id of each collection, by its tag.
pub(crate) fn inputs_of(inputs: &BTreeMap<String, String>, all: &pb::Components) -> Result<pb::Components> {
    let mut kept = pb::Components::default();
    for (tag, id) in inputs {
        let collection = all.pcollections.get(id).with_context(|| format!("PCollection {id:?} is missing"))?;
        let windowing = &collection.windowing_strategy_id;
        let strategy = all.windowing_strategies.get(windowing).with_context(|| format!("{windowing:?} is missing"))?;
        kept.pcollections.insert(tag.clone(), pb::PCollection { unique_name: id.clone(), ..collection.clone() });
        kept.windowing_strategies.insert(windowing.clone(), strategy.clone());
        let mut pending = vec![&collection.coder_id];
        while let Some((id, coder)) = pending.pop().and_then(|id| all.coders.get_key_value(id)) {
            if kept.coders.insert(id.clone(), coder.clone()).is_none() {
                pending.extend(&coder.component_coder_ids);
            }
        }
    }
    Ok(kept)
}

/// The steps of the transform that has this `recipe`, by their names.
pub(crate) fn rebuild(catalog: &Catalog, recipe: &Recipe) -> Result<BTreeMap<String, Part>> {
    ensure!(recipe.version == RECIPE_VERSION, "another release of Sponge has expanded it");
    let transform = pb::PTransform::default();
    let mut graph = Graph::new(recipe.clone(), "", &transform, recipe.inputs.clone());
    build(catalog, recipe, &mut graph)?;
    Ok(graph.into_parts())
}
