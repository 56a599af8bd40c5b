//! Lowers a fused DAG to a plan: chooses the wire coder of each collection, and writes what SDKs are sent.

mod descriptor;
mod effects;
mod facts;
mod file_sinks;
mod placement;
mod refresh;
mod stage;
mod test_stream;

use std::collections::HashMap;
use std::sync::Arc;

use sponge_coders::{ElementCodec, Header, Shape, WindowCodec};
use sponge_plan::{
    Channel, ChannelId, Group, Native, Operator, Placement, Plan, Route, Task, TaskId, standard_window_fn,
};
use sponge_proto::urns::coder;
use sponge_windows::{Merging, WindowFn};

use crate::PlanError;
use crate::coders::CoderId;
use crate::error::malformed;
use crate::graph::{CollectionId, Dag, GroupOp, Op, Role, Vertex, WindowingId};

/// A window this short gathers few accumulators. They are not folded before it fires, which allows a quicker group.
const BRIEF_MILLIS: i64 = 5000;

/// A collection that passes through the runner.
#[derive(Debug, Clone, Copy)]
struct Wire {
    channel: ChannelId,
    /// The coder of its values, all of whose parts the runner can delimit.
    coder: CoderId,
}

struct Lowering<'a> {
    dag: Dag,
    vertices: &'a [Vertex],
    readers: Vec<Vec<usize>>,
    wires: HashMap<CollectionId, Wire>,
    views: HashMap<CollectionId, TaskId>,
    /// For a collection, whether every reader is a plain group.
    only_grouped: HashMap<CollectionId, bool>,
    plan: Plan,
}

pub(crate) fn lower(mut dag: Dag) -> Result<Plan, PlanError> {
    let routes = placement::extract(&mut dag);
    let readers = dag.readers();
    let vertices = &std::mem::take(&mut dag.vertices);
    let (wires, views, only_grouped, plan) = Default::default();
    let mut lowering = Lowering { dag, vertices, readers, wires, views, only_grouped, plan };
    let mut tasks = Vec::new();
    for (vertex, route) in vertices.iter().zip(routes) {
        tasks.push(lowering.vertex(vertex, route)?);
    }
    file_sinks::arrange(&mut lowering.plan, vertices, &tasks);
    Ok(Plan { environments: lowering.dag.environments, ..lowering.plan })
}

impl Lowering<'_> {
    fn vertex(&mut self, vertex: &Vertex, route: Option<Route>) -> Result<TaskId, PlanError> {
        let mut input = vertex.inputs.first().map(|port| self.wire(port.collection).channel);
        let operator = match &vertex.op {
            Op::Impulse => {
                let bytes = self.dag.coders.make(coder::BYTES, &[]);
                self.open(vertex.output(), bytes);
                Operator::Impulse
            }
            Op::Empty => Operator::Forward,
            Op::TestStream(stream) => Operator::TestStream(self.test_stream(vertex, stream)?),
            Op::Shuffle { by_key } => {
                let coder = self.wire(vertex.input()).coder;
                self.open(vertex.output(), coder);
                Operator::Shuffle { by_key: *by_key && self.dag.coders.pair(coder).is_some() }
            }
            Op::Group(group) => Operator::Group(Arc::new(self.group(vertex, group)?)),
            Op::Native(op) => {
                let strategy = self.dag.windowing(vertex.input()).strategy.clone();
                Operator::Native(Arc::new(Native { kind: op.kind, recipe: op.recipe.clone(), strategy }))
            }
            Op::Stage(environment, members) => {
                input = Some(self.gate(vertex, *environment));
                self.stage(vertex, *environment, members)?
            }
            _ => return Err(PlanError::Internal(format!("by leaving {:?} as it was", vertex.name))),
        };
        let outputs = vertex.outputs.iter().map(|port| self.wire(port.collection).channel).collect();
        let bounded = self.dag.is_bounded(vertex);
        self.plan.tasks.push(Task {
            name: vertex.name.clone(),
            input,
            outputs,
            bounded,
            operator,
            placement: if self.dag.why_on_service(vertex).is_some() { Placement::Service } else { Placement::Anywhere },
            route,
            stable_input: facts::needs_stable_input(vertex) || (!bounded && facts::publishes_as_it_writes(vertex)),
            after: Vec::new(),
            seeded: self.dag.seeded.contains(&vertex.id),
            facts: self.facts(vertex),
        });
        Ok(self.plan.tasks.len() - 1)
    }

    /// The wire of a collection. Unless the runner writes it and has chosen, it follows the collection's own coder.
    fn wire(&mut self, collection: CollectionId) -> Wire {
        self.wires.get(&collection).copied().unwrap_or_else(|| {
            let coder = self.dag.coders.delimited(self.dag.collections[collection].coder);
            self.open(collection, coder)
        })
    }

    fn open(&mut self, collection: CollectionId, coder: CoderId) -> Wire {
        let coders = &self.dag.coders;
        let (key, value) = match coders.pair(coder) {
            Some((key, value)) => (coders.shape(key), coders.shape(value)),
            None => (Shape::Fixed(0), coders.shape(coder)),
        };
        let codec = ElementCodec { header: Header::Full, window: self.dag.windowing(collection).codec, key, value };
        let wire = Wire { channel: self.plan.channels.len(), coder };
        self.plan.channels.push(Channel { codec });
        self.wires.insert(collection, wire);
        wire
    }

    /// The wire coder of windows.
    fn window_coder(&mut self, windowing: WindowingId) -> CoderId {
        let windowing = &self.dag.windowings[windowing];
        if windowing.codec != WindowCodec::Custom {
            return windowing.coder;
        }
        let prefixed = self.dag.coders.make(coder::LENGTH_PREFIX, &[windowing.coder]);
        self.dag.coders.make(coder::CUSTOM_WINDOW, &[prefixed])
    }

    /// The wire coder of whole elements.
    fn element_coder(&mut self, collection: CollectionId) -> CoderId {
        let components = [self.wire(collection).coder, self.window_coder(self.dag.collections[collection].windowing)];
        self.dag.coders.make(coder::WINDOWED_VALUE, &components)
    }

    /// The key and value coders on the wire of the input of `vertex`.
    fn input_pair(&mut self, vertex: &Vertex) -> Result<(CoderId, CoderId), PlanError> {
        let coder = self.wire(vertex.input()).coder;
        self.dag.coders.pair(coder).ok_or_else(|| malformed!("transform {:?} needs key-value pairs", vertex.name))
    }

    fn group(&mut self, vertex: &Vertex, op: &GroupOp) -> Result<Group, PlanError> {
        let (key, value) = self.input_pair(vertex)?;
        let (input, output) = (&self.dag.collections[vertex.input()], vertex.output());
        let (windowing, home) = (op.assign.map_or(input.windowing, |(_, windowing)| windowing), input.home);
        let bounded = input.bounded;

        let paged = self.readers[output].iter().all(|&reader| self.can_fetch_pages(&self.vertices[reader]));
        let values = self.dag.coders.make(if paged { coder::STATE_BACKED_ITERABLE } else { coder::ITERABLE }, &[value]);
        let grouped = self.dag.coders.make(coder::KV, &[key, values]);
        self.open(output, grouped);

        let strategy = self.dag.windowings[windowing].strategy.clone();
        let merge_windows = match self.dag.windowings[windowing].environment.or(home) {
            _ if strategy.merging != Merging::Custom => None,
            Some(environment) => Some(self.merge_windows(environment, windowing)),
            None => return Err(malformed!("the window function of {:?} has no environment", vertex.name)),
        };
        let window_fn = self.dag.windowings[windowing].proto.window_fn.as_ref().and_then(standard_window_fn);
        let is_brief =
            strategy.fires_once() && matches!(window_fn, Some(WindowFn::Sliding { size: ..=BRIEF_MILLIS, .. }));
        let sorted = self.readers[output].iter().any(|&it| self.dag.orders_for(self.vertices[it].environment()));
        let compact = op
            .merge
            .as_ref()
            .filter(|_| !bounded && !is_brief && !sorted)
            .map(|merge| self.compact(vertex, merge, value));
        let exact_trigger = self.dag.exact_triggers && !bounded && strategy.trigger.reacts_to_elements();
        Ok(Group {
            exact_trigger,
            strategy,
            assign: op.assign.map(|(window_fn, _)| window_fn),
            merge_windows,
            compact,
            paged,
            sorted,
        })
    }

    /// Pages last as long as the batch that names them, so the reader must take that batch as it is.
    fn can_fetch_pages(&self, reader: &Vertex) -> bool {
        let Op::Stage(environment, members) = &reader.op else { return false };
        reader.sides.is_empty()
            && members[0].call().is_none_or(|call| !matches!(call.role, Role::Stateful(_)))
            && self.dag.environments[*environment].supports(coder::STATE_BACKED_ITERABLE)
    }
}
