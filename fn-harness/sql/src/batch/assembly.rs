//! Gives the engine the tasks of a query, and the shuffles and side inputs between them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use sponge_native::{Form, Graph, OUTPUT, Outputs, Stage, Stream, each};

use super::chunk::{Sender, Side};
use super::node::{Kind, NodeId, Nodes};
use super::task::{Task, load_subqueries};

/// Returns the output, whose rows have this `form`.
pub(super) fn assemble(graph: &mut Graph<'_>, nodes: Nodes, form: Form) -> Result<Stream> {
    let (nodes, impulse) = (Arc::new(nodes), graph.impulse()?);
    let mut assembly =
        Assembly { graph, nodes: nodes.clone(), form, impulse, sent: BTreeMap::new(), sides: BTreeMap::new() };
    (0..nodes.all.len()).try_for_each(|id| assembly.add(id))?;
    assembly.sent.remove(OUTPUT).and_then(|mut outputs| outputs.pop()).context("it has no output")
}

struct Assembly<'a, 'b> {
    graph: &'a mut Graph<'b>,
    nodes: Arc<Nodes>,
    form: Form,
    impulse: Stream,
    /// The outputs of the tasks so far, by their tags.
    sent: BTreeMap<String, Vec<Stream>>,
    /// The side inputs that are complete.
    sides: BTreeMap<NodeId, Stream>,
}

impl Assembly<'_, '_> {
    fn add(&mut self, id: NodeId) -> Result<()> {
        let nodes = self.nodes.clone();
        match &nodes.all[id].kind {
            Kind::Operator(_) | Kind::Sieve(_) | Kind::Output => Ok(()),
            Kind::Scan(scan) => {
                let splits = self.list(id, scan.table.path())?;
                self.task("Scan", id, &splits, Some(scan.table.path()))
            }
            Kind::Input { stream, .. } => self.task("Take", id, stream, None),
            Kind::Constant(_) => self.task("Constant", id, &self.impulse.clone(), None),
            Kind::Relay | Kind::Funnel => match self.received(&Nodes::rows_tag(id))? {
                Some(rows) => self.task("Resume", id, &rows, None),
                None => Ok(()),
            },
            Kind::Shuffle(partitioning) => {
                let rows = self.received(&Nodes::rows_tag(id))?.context("a shuffle has no input")?;
                let buckets = self.graph.shuffle(&format!("Shuffle{id}"), &rows)?;
                if partitioning.keys.is_empty() {
                    self.graph.seed_last_step(&rows);
                }
                self.task("Buckets", id, &buckets, None)
            }
            Kind::Join { .. } => {
                let rows = self.received(&Nodes::rows_tag(id))?.context("a join has no input")?;
                let buckets = self.graph.shuffle(&format!("Shuffle{id}"), &rows)?;
                self.task("Join", id, &buckets, None)
            }
            Kind::Subquery(_) | Kind::Build => {
                let Some(side) = self.received(&nodes.side_input(id).tag)? else { return Ok(()) };
                self.sides.insert(id, side);
                self.forward(id)
            }
        }
    }

    /// All that tasks have sent under `tag`.
    fn received(&mut self, tag: &str) -> Result<Option<Stream>> {
        self.sent.remove(tag).map(|pairs| self.graph.union(&format!("Union/{tag}"), &pairs)).transpose()
    }

    fn side_inputs(&self, ids: impl IntoIterator<Item = NodeId>) -> Result<Outputs> {
        let side =
            |id| Ok((self.nodes.side_input(id).tag, self.sides.get(&id).context("a side input is missing")?.clone()));
        BTreeSet::from_iter(ids).into_iter().map(side).collect()
    }

    fn keep(&mut self, outputs: Outputs) {
        outputs.into_iter().for_each(|(tag, output)| self.sent.entry(tag).or_default().push(output));
    }

    /// The parts of the table that a scan has to read.
    fn list(&mut self, id: NodeId, path: &str) -> Result<Stream> {
        let nodes = self.nodes.clone();
        let step = each(move |_, context| match &nodes.all[id].kind {
            Kind::Scan(scan) => scan.list(context),
            _ => Ok(()),
        });
        let (name, outputs) = (format!("List{id}"), vec![(OUTPUT.into(), Form::Bytes)]);
        let stage = Stage { name, input: &self.impulse, sides: Vec::new(), outputs, path: Some(path) };
        let splits = Graph::only(self.graph.stage(stage, step)?)?;
        self.graph.spread(&format!("Spread{id}"), &splits)
    }

    /// For the side input of a build side, adds the step that passes it on to the buckets if it is needed there.
    fn forward(&mut self, build: NodeId) -> Result<()> {
        let Some((id, _)) = self.nodes.join_of(build) else { return Ok(()) };
        let nodes = self.nodes.clone();
        let step = each(move |_, context| {
            let (_, join) = nodes.join_of(build).context("a build side has no join")?;
            load_subqueries(&nodes, build, context)?;
            let sender = Sender::new(nodes.fingerprint, Nodes::rows_tag(id), Side::Build, join.build.clone());
            join.forward(&nodes.side_input(build), sender, context)
        });
        let sides = self.side_inputs(self.nodes.all[build].subqueries.iter().copied().chain([build]))?;
        let (name, outputs) = (format!("Forward{build}"), vec![(Nodes::rows_tag(id), Form::Pairs)]);
        let outputs = self.graph.stage(Stage { name, input: &self.impulse, sides, outputs, path: None }, step)?;
        self.keep(outputs);
        Ok(())
    }

    fn task(&mut self, verb: &str, head: NodeId, input: &Stream, path: Option<&str>) -> Result<()> {
        let (nodes, route) = (&self.nodes, self.nodes.route(head));
        let (mut sides, mut outputs) = (nodes.all[head].subqueries.clone(), Vec::new());
        for &id in &route {
            sides.extend(&nodes.all[id].subqueries);
            let (rows, side) = ((Nodes::rows_tag(id), Form::Pairs), (nodes.side_input(id).tag, Form::Pairs));
            match &nodes.all[id].kind {
                Kind::Join { join, build } => {
                    sides.extend(join.has_side_input().then_some(*build));
                    outputs.push(rows);
                }
                Kind::Build => {
                    let (id, join) = nodes.join_of(id).context("a build side has no join")?;
                    outputs.push((Nodes::rows_tag(id), Form::Pairs));
                    outputs.extend(join.has_side_input().then_some(side));
                }
                Kind::Sieve(sieve) => sides.push(sieve.build),
                Kind::Subquery(_) => outputs.push(side),
                Kind::Output => outputs.push((OUTPUT.into(), self.form.clone())),
                _ if route.last() == Some(&id) => outputs.push(rows),
                _ => {}
            }
        }
        let stage = Stage { name: format!("{verb}{head}"), input, sides: self.side_inputs(sides)?, outputs, path };
        let outputs = self.graph.stage(stage, Task { nodes: nodes.clone(), head, route })?;
        self.keep(outputs);
        Ok(())
    }
}
