//! A stage's descriptor as steps that call each other.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use arrow::datatypes::SchemaRef;
use prost::Message;
use sponge_coders::WindowCodec;
use sponge_plan::Function;
use sponge_proto::fn_api::RemoteGrpcPort;
use sponge_proto::pipeline as pb;
use sponge_proto::urns::{runner, transform};
use sponge_rows::{Layout, Port, window_codec};

use super::{source, windows};
use crate::catalog::Catalog;
use crate::expand::rebuild;
use crate::graph::Part;
use crate::recipe::Recipe;
use crate::step::{Step, each, unpack};

pub(super) struct Collection {
    pub id: String,
    pub schema: SchemaRef,
    pub windows: WindowCodec,
    pub readers: Vec<usize>,
    /// The index and the codec of each sink that it goes to.
    pub sinks: Vec<(usize, Port)>,
}

pub(super) struct Node {
    pub id: String,
    pub name: String,
    pub step: Arc<dyn Step>,
    pub input: usize,
    /// By tag.
    pub outputs: Vec<(String, usize)>,
}

pub(super) struct Program {
    pub source: Port,
    /// The collection that the input goes to.
    pub first: usize,
    pub collections: Vec<Collection>,
    /// Each comes after those whose output it reads.
    pub nodes: Vec<Node>,
    pub takes_restrictions: bool,
}

fn port(function: &Function, id: &str) -> Result<Port> {
    let spec = function.descriptor.transforms.get(id).and_then(|it| it.spec.as_ref()).context("a port is missing")?;
    Port::of(&RemoteGrpcPort::decode(&*spec.payload)?.coder_id, &function.descriptor.coders)
}

/// Builds the steps of one job.
pub(super) struct Builder {
    catalog: &'static Catalog,
    /// The steps of merged transforms share a plan. They are listed by the output of their transform.
    merged: HashMap<String, BTreeMap<String, Part>>,
}

impl Builder {
    pub fn new(catalog: &'static Catalog) -> Self {
        Self { catalog, merged: HashMap::new() }
    }

    /// Has later steps share nothing with earlier ones.
    pub fn forget(&mut self) {
        self.merged.clear();
    }

    fn part(&mut self, recipe: &Recipe) -> Result<Part> {
        let part = match recipe.members.first() {
            Some(last) => {
                if !self.merged.contains_key(&last.output) {
                    self.merged.insert(last.output.clone(), rebuild(self.catalog, recipe)?);
                }
                self.merged[&last.output].get(&recipe.step).cloned()
            }
            None => rebuild(self.catalog, recipe)?.remove(&recipe.step),
        };
        part.with_context(|| format!("it has no step {:?}", recipe.step))
    }
}

/// The tags of the side inputs of a transform.
fn side_inputs(spec: &pb::FunctionSpec) -> Result<Vec<String>> {
    if spec.urn != transform::PARDO {
        return Ok(Vec::new());
    }
    Ok(pb::ParDoPayload::decode(spec.payload.clone())?.side_inputs.into_keys().collect())
}

fn step(builder: &mut Builder, spec: &pb::FunctionSpec) -> Result<Arc<dyn Step>> {
    let function = match spec.urn.as_str() {
        transform::FLATTEN => return Ok(Arc::new(each(|frame, context| context.emit(frame)))),
        transform::WINDOW_INTO => {
            return windows::window_into(&pb::WindowIntoPayload::decode(&*spec.payload)?.window_fn.unwrap_or_default());
        }
        transform::MERGE_ACCUMULATORS => pb::CombinePayload::decode(&*spec.payload)?.combine_fn,
        _ => pb::ParDoPayload::decode(&*spec.payload)?.do_fn,
    };
    match builder.part(&Recipe::decode(function.unwrap_or_default().payload)?)? {
        Part::Step(step) => Ok(step),
        // A pipeline of the first release has one step for an ordered operator and for what unpacks its output.
        Part::Operator(_) => Ok(Arc::new(unpack())),
        Part::Source(source) => source::step(&spec.urn, source),
    }
}

impl Program {
    pub fn compile(builder: &mut Builder, function: &Function) -> Result<Self> {
        let descriptor = &function.descriptor;
        let index: HashMap<_, _> = descriptor.pcollections.keys().zip(0..).collect();
        let find = |id: &String| index.get(id).copied().with_context(|| format!("collection {id:?} is missing"));
        let collection = |(id, proto): (&String, &pb::PCollection)| {
            let strategy = descriptor.windowing_strategies.get(&proto.windowing_strategy_id).context("no windowing")?;
            let windows = window_codec(&strategy.window_coder_id, &descriptor.coders)?;
            let schema = Layout::of(&proto.coder_id, &descriptor.coders)?.schema;
            Ok(Collection { id: id.clone(), schema, windows, readers: Vec::new(), sinks: Vec::new() })
        };
        let mut collections = descriptor.pcollections.iter().map(collection).collect::<Result<Vec<_>>>()?;
        let (mut unordered, mut first, mut takes_restrictions) = (Vec::new(), 0, false);
        for (id, proto) in &descriptor.transforms {
            let spec = proto.spec.clone().unwrap_or_default();
            let outputs = proto.outputs.iter().map(|(tag, id)| Ok((tag.clone(), find(id)?)));
            let outputs = outputs.collect::<Result<Vec<_>>>()?;
            if spec.urn == runner::SOURCE {
                first = outputs.first().context("the source has no output")?.1;
            }
            takes_restrictions |= spec.urn == transform::SDF_PROCESS;
            let sides = side_inputs(&spec)?;
            for (_, input) in proto.inputs.iter().filter(|(tag, _)| !sides.contains(tag)) {
                let (input, name) = (find(input)?, proto.unique_name.clone());
                if let Some(sink) = function.sinks.iter().position(|sink| sink == id) {
                    collections[input].sinks.push((sink, port(function, id)?));
                } else {
                    let step = step(builder, &spec).with_context(|| format!("{name:?}"))?;
                    unordered.push(Node { id: id.clone(), name, step, input, outputs: outputs.clone() });
                }
            }
        }
        let mut nodes = Vec::new();
        while !unordered.is_empty() {
            let waits = |node: &Node| unordered.iter().flat_map(|it| &it.outputs).any(|(_, it)| *it == node.input);
            let Some(ready) = unordered.iter().position(|node| !waits(node)) else { bail!("the stage has a cycle") };
            collections[unordered[ready].input].readers.push(nodes.len());
            nodes.push(unordered.remove(ready));
        }
        for index in 0..nodes.len() {
            let spec = descriptor.transforms[&nodes[index].id].spec.as_ref();
            if let [(_, output)] = nodes[index].outputs[..]
                && spec.is_some_and(windows::assigns_sessions)
                && collections[output].sinks.is_empty()
                && collections[output].readers.iter().all(|&reader| nodes[reader].step.assigns_sessions())
            {
                nodes[index].step = windows::leave_sessions_unassigned();
            }
        }
        Ok(Self { source: port(function, &function.source)?, first, collections, nodes, takes_restrictions })
    }
}
