//! The plan of a query as nodes, of which each passes its rows to one other.
//!
//! A task begins at a node where rows arrive from the engine, and follows them until they have to leave again.

use std::fmt;

use datafusion::physical_plan::displayable;
use sponge_native::Stream;

use super::chunk::Partitioning;
use super::join::{Join, SideInput, Strategy};
use super::leaf::Plan;
use super::operator::Operator;
use super::scan::Scan;
use super::subquery::Subquery;

/// A position in [`Nodes::all`].
pub(super) type NodeId = usize;

pub(super) enum Kind {
    Scan(Scan),
    /// Some columns of a collection.
    Input {
        stream: Box<Stream>,
        columns: Vec<usize>,
    },
    /// A plan that reads nothing, such as `VALUES`.
    Constant(Plan),
    Operator(Operator),
    Sieve(Sieve),
    /// The nodes behind it get each bucket whole.
    Shuffle(Partitioning),
    /// Hands rows to a task that waits for side inputs. A task that has waited for them itself passes it.
    Relay,
    /// Hands the rows of all tasks to one more, which the reader of the output can fuse with.
    Funnel,
    /// The end of the build side of the join that is next.
    Build,
    /// Its rows are the probe side. `build` is the end of the other.
    Join {
        join: Box<Join>,
        build: NodeId,
    },
    Subquery(Subquery),
    Output,
}

/// Drops rows that a later join would have no use for, if its build side is small.
#[derive(Clone, Copy)]
pub(super) struct Sieve {
    pub build: NodeId,
    /// The position of one of that join's sifted keys.
    pub key: usize,
    /// The column that will be compared with it.
    pub column: usize,
}

pub(super) struct Node {
    pub kind: Kind,
    pub next: Option<NodeId>,
    /// Those whose values it needs.
    pub subqueries: Vec<NodeId>,
}

pub(super) struct Nodes {
    /// Each comes after those whose rows it gets, and after the side inputs that those pass on their way.
    pub all: Vec<Node>,
    /// Tells stored rows of this plan from those of any other.
    pub fingerprint: u64,
    /// Whether each row of the output comes from one row of a table, and so keeps its time and pane.
    pub is_rowwise: bool,
}

impl Nodes {
    /// The tag of the rows that are sent to a node.
    pub fn rows_tag(id: NodeId) -> String {
        format!("rows{id}")
    }

    /// The rows that a build side or a subquery sends to all workers.
    pub fn side_input(&self, id: NodeId) -> SideInput {
        SideInput { tag: format!("side{id}"), fingerprint: self.fingerprint }
    }

    /// The join that a build side leads to.
    pub fn join_of(&self, build: NodeId) -> Option<(NodeId, &Join)> {
        let id = self.all[build].next?;
        let Kind::Join { join, .. } = &self.all[id].kind else { return None };
        Some((id, join))
    }

    pub fn begins_task(&self, id: NodeId) -> bool {
        !matches!(
            self.all[id].kind,
            Kind::Operator(_) | Kind::Sieve(_) | Kind::Build | Kind::Subquery(_) | Kind::Output
        )
    }

    /// The nodes that the task which begins at `head` may reach. At a join it may end early.
    pub fn route(&self, head: NodeId) -> Vec<NodeId> {
        // The input of any other task would have to wait in its state, and could not fuse or come in pages.
        let can_wait = matches!(self.all[head].kind, Kind::Scan(_) | Kind::Constant(_) | Kind::Relay);
        let passes = |&id: &NodeId| match &self.all[id].kind {
            Kind::Operator(_) | Kind::Sieve(_) => true,
            Kind::Relay => can_wait,
            Kind::Join { join, .. } => matches!(join.strategy, Strategy::Broadcast),
            _ => false,
        };
        std::iter::successors(self.all[head].next, |id| self.all[*id].next.filter(|_| passes(id))).collect()
    }
}

impl fmt::Display for Partitioning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.buckets {
            0 => write!(out, "into one bucket"),
            buckets => write!(out, "by [{}] into {buckets} buckets", listed(&self.keys)),
        }
    }
}

fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

fn headline(plan: &Plan) -> String {
    displayable(plan.as_ref()).one_line().to_string().trim_end().to_owned()
}

/// A line for each node.
impl fmt::Display for Nodes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (id, node) in self.all.iter().enumerate() {
            let what = match &node.kind {
                Kind::Scan(scan) => {
                    let columns = listed(scan.schema.fields().iter().map(|field| field.name()));
                    format!("scan {:?} for [{columns}], pruned by [{}]", scan.name, listed(&scan.conditions))
                }
                Kind::Input { stream, columns } => {
                    format!("take [{}] of an input", listed(columns.iter().map(|&it| stream.schema().field(it).name())))
                }
                Kind::Constant(plan) => headline(plan),
                Kind::Operator(operator) => headline(&operator.template),
                Kind::Sieve(Sieve { build, column, .. }) => format!("filter column {column} by the keys of {build}"),
                Kind::Shuffle(partitioning) => format!("shuffle {partitioning}"),
                Kind::Relay => "wait for side inputs".into(),
                Kind::Funnel => "collect the results".into(),
                Kind::Build => "build side".into(),
                Kind::Join { join, .. } => {
                    let before = match join.strategy {
                        Strategy::Broadcast => "broadcast a small build side, or else ",
                        Strategy::Reduce(_) => "filter by a small build side, and ",
                        Strategy::Shuffle => "",
                    };
                    format!("{before}shuffle {}: {}", join.probe, headline(&join.template))
                }
                Kind::Subquery(_) => "broadcast as a subquery's value".into(),
                Kind::Output => "output".into(),
            };
            match node.next.filter(|&next| next != id + 1) {
                Some(next) => writeln!(out, "{id}: {what} -> {next}")?,
                None => writeln!(out, "{id}: {what}")?,
            }
        }
        Ok(())
    }
}
