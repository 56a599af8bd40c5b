//! Expands transforms into Beam's primitives.
//!
//! The payload of each step is the [`Recipe`] of its whole transform. A worker expands that again and takes the step
//! out, so what was checked at expansion is what runs.

mod config;
mod graph;
mod triggers;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use chrono::{DateTime, Utc};
use prost::Message;
use sponge_proto::expansion_api::{
    DiscoverSchemaTransformResponse, ExpansionRequest, ExpansionResponse, SchemaTransformConfig,
};
use sponge_proto::pipeline as pb;

pub(crate) use config::{Described, Typed, config, millis};
pub(crate) use graph::{Form, Graph, Outputs, Part, Stream};

use crate::{batches, files, kafka, ordered, socket, sql};

/// The tag of a main output.
pub(crate) const OUTPUT: &str = "output";

const SCHEMA_TRANSFORM: &str = "beam:expansion:payload:schematransform:v1";
const DETERMINISTIC: &str = "beam:option:deterministic:v1";
const RECIPE_VERSION: u32 = 1;

pub(crate) trait Transform: serde::de::DeserializeOwned {
    fn build(self, graph: &mut Graph<'_>) -> Result<Outputs>;
}

/// All that an expansion depends on. Job records hold it.
#[derive(Clone, Message)]
struct Recipe {
    #[prost(uint32, tag = "1")]
    version: u32,
    #[prost(string, tag = "2")]
    identifier: String,
    /// As JSON.
    #[prost(string, tag = "3")]
    config: String,
    /// Collections by their tag, with their coders and windowing.
    #[prost(message, required, tag = "4")]
    inputs: pb::Components,
    /// What the expansion has read from outside.
    #[prost(bytes = "bytes", optional, tag = "5")]
    memo: Option<Bytes>,
    #[prost(string, tag = "6")]
    step: String,
    #[prost(bool, tag = "7")]
    is_deterministic: bool,
    /// What `now()` gives in a bounded transform that calls it, in microseconds.
    #[prost(int64, optional, tag = "8")]
    fixed_time: Option<i64>,
}

impl Recipe {
    fn build(&self, graph: &mut Graph<'_>) -> Result<(Outputs, sql::Dependencies)> {
        let (build, time) = (builder(&self.identifier)?, self.fixed_time.and_then(DateTime::from_timestamp_micros));
        let (outputs, dependencies) = sql::with_clock(time, || build(&self.config, graph));
        Ok((outputs?, dependencies))
    }
}

type Build = fn(&str, &mut Graph<'_>) -> Result<Outputs>;

fn build<T: Transform>(json: &str, graph: &mut Graph<'_>) -> Result<Outputs> {
    config::parse::<T>(json)?.build(graph)
}

fn entry<T: Transform + Described>(
    name: &str,
    inputs: &[&str],
    outputs: &[&str],
) -> (String, SchemaTransformConfig, Build) {
    let names = |tags: &[&str]| tags.iter().map(|&tag| tag.into()).collect();
    let described = SchemaTransformConfig {
        config_schema: Some(crate::rows::schema_of(T::fields())),
        input_pcollection_names: names(inputs),
        output_pcollection_names: names(outputs),
        description: T::DESCRIPTION.trim().into(),
    };
    (format!("beam:schematransform:sponge:{name}:v1"), described, build::<T>)
}

fn catalog() -> Vec<(String, SchemaTransformConfig, Build)> {
    let (input, two, output) = (&["input"], &["left", "right"], &[OUTPUT]);
    vec![
        entry::<sql::Sql>("sql", input, output),
        entry::<sql::Functor>("functor", input, output),
        entry::<sql::Split>("split", input, &[]),
        entry::<ordered::Aggregate>("aggregate", input, output),
        entry::<ordered::Sort>("sort", input, output),
        entry::<ordered::Punctor>("punctor", input, output),
        entry::<ordered::Delay>("delay", input, output),
        entry::<ordered::Barrier>("barrier", two, output),
        entry::<ordered::Join>("join", two, output),
        entry::<ordered::ScaleJoin>("scale_join", two, output),
        entry::<files::ReadCsv>("read_csv", &[], output),
        entry::<files::ReadJson>("read_json", &[], output),
        entry::<files::ReadParquet>("read_parquet", &[], output),
        entry::<files::WriteFiles>("write_files", input, output),
        entry::<kafka::ReadKafka>("read_kafka", &[], output),
        entry::<kafka::WriteKafka>("write_kafka", input, &[]),
        entry::<socket::ReadSocket>("read_socket", &[], output),
        entry::<batches::ToArrow>("to_arrow", input, output),
        entry::<batches::FromArrow>("from_arrow", input, output),
    ]
}

fn builder(identifier: &str) -> Result<Build> {
    Ok(match identifier {
        kafka::STOCK_READ => build::<kafka::StockRead<false>>,
        kafka::STOCK_READ_WITH_METADATA => build::<kafka::StockRead<true>>,
        kafka::STOCK_WRITE => build::<kafka::StockWrite>,
        _ => match catalog().into_iter().find(|(name, ..)| name == identifier) {
            Some((.., build)) => build,
            None => bail!("Sponge has no transform {identifier:?}. Discovery lists those that it has"),
        },
    })
}

/// The schema transforms on offer.
pub fn discover() -> DiscoverSchemaTransformResponse {
    let schema_transform_configs = catalog().into_iter().map(|(name, described, _)| (name, described)).collect();
    DiscoverSchemaTransformResponse { schema_transform_configs, error: String::new() }
}

/// Expands one transform. This may read the files that it names, so call it where a Tokio runtime allows blocking.
pub fn expand(request: ExpansionRequest) -> ExpansionResponse {
    let name = request.transform.as_ref().map(|transform| transform.unique_name.clone()).unwrap_or_default();
    crate::with_deep_stack(|| try_expand(request))
        .unwrap_or_else(|error| ExpansionResponse { error: format!("In {name:?}: {error:#}"), ..Default::default() })
}

fn try_expand(request: ExpansionRequest) -> Result<ExpansionResponse> {
    let (components, mut transform) = (request.components.unwrap_or_default(), request.transform.unwrap_or_default());
    let spec = transform.spec.clone().unwrap_or_default();
    let (identifier, schema, row) = if spec.urn == SCHEMA_TRANSFORM {
        let payload = pb::SchemaTransformPayload::decode(spec.payload)?;
        (payload.identifier, payload.configuration_schema, payload.configuration_row)
    } else {
        builder(&spec.urn)?;
        let payload = pb::ExternalConfigurationPayload::decode(spec.payload)?;
        (spec.urn, payload.schema, payload.payload)
    };
    let mut recipe = Recipe {
        version: RECIPE_VERSION,
        config: config::to_json(&schema.unwrap_or_default(), &row).context("its configuration")?,
        inputs: inputs_of(&transform, &components)?,
        identifier,
        is_deterministic: request.pipeline_options.is_some_and(|options| {
            let given = options.fields.get(DETERMINISTIC);
            [true.into(), "true".into()].iter().any(|it| given == Some(it))
        }),
        ..Default::default()
    };
    let mut graph = Graph::new(recipe.clone(), &request.namespace, &transform, components.clone());
    let (mut outputs, dependencies) = recipe.build(&mut graph)?;
    if let Some(function) = dependencies.unrepeatable.filter(|_| recipe.is_deterministic) {
        bail!("{function}() would give another value in another run, which deterministic mode does not allow");
    }
    if dependencies.reads_clock && graph.any_inputs()?.iter().chain(&outputs).all(|(_, it)| it.is_bounded) {
        recipe.fixed_time = Some(Utc::now().timestamp_micros());
        graph = Graph::new(recipe.clone(), &request.namespace, &transform, components);
        outputs = recipe.build(&mut graph)?.0;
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

fn inputs_of(transform: &pb::PTransform, all: &pb::Components) -> Result<pb::Components> {
    let mut kept = pb::Components::default();
    for (tag, id) in &transform.inputs {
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

/// The step that a payload names.
pub(crate) fn rebuild(payload: &[u8]) -> Result<Part> {
    let recipe = Recipe::decode(payload)?;
    ensure!(recipe.version == RECIPE_VERSION, "another release of Sponge has expanded it");
    let transform = pb::PTransform::default();
    let mut graph = Graph::new(recipe.clone(), "", &transform, recipe.inputs.clone());
    recipe.build(&mut graph)?;
    graph.take(&recipe.step).with_context(|| format!("it has no step {:?}", recipe.step))
}
