//! Turns a logical plan into nodes: DataFusion chooses the operators, and this puts shuffles between them.

use std::sync::{Arc, LazyLock};

use anyhow::{Result, bail};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{JoinType, LogicalPlan};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};

use super::chunk::Partitioning;
use super::join::{Join, sifted_keys};
use super::leaf::{Content, Leaf, Plan};
use super::node::{Kind, Node, NodeId, Nodes, Sieve};
use super::operator::{Operator, expressions};
use super::scan::{Origin, Scan};
use super::subquery::Subquery;
use crate::exprs::new_session;

/// A shuffle has a bucket for so many bytes of the tables behind it.
const BUCKET_BYTES: usize = 32 << 20;
const LEAST_BUCKETS: usize = 16;
const MOST_BUCKETS: usize = 1024;
/// What a collection is taken to hold, whose size nothing tells.
const UNKNOWN_BYTES: usize = 64 * BUCKET_BYTES;

/// It has none of the rules that rely on the order or the partitions of rows.
static SESSION: LazyLock<SessionState> = LazyLock::new(|| {
    let rules: Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> =
        vec![Arc::new(ProjectionPushdown::new()), Arc::new(Hide)];
    let mut session =
        SessionStateBuilder::new_from_existing(new_session()).with_physical_optimizer_rules(rules).build();
    // A column that one transform knows to have no nulls may have some for the next.
    session.config_mut().options_mut().execution.skip_physical_aggregate_schema_check = true;
    session
});

/// DataFusion would refuse a plan that lacks the sorts and merges which its nodes are yet to get.
#[derive(Debug)]
struct Hide;

impl PhysicalOptimizerRule for Hide {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> datafusion::common::Result<Plan> {
        Ok(Leaf::new(plan.schema(), 1, Content::Plan(plan)))
    }

    fn name(&self) -> &str {
        "hide"
    }

    fn schema_check(&self) -> bool {
        false
    }
}

pub(super) fn plan(logical: &LogicalPlan, origins: &[Origin], is_rowwise: bool) -> Result<Nodes> {
    let physical = sponge_native::wait(DefaultPhysicalPlanner::default().create_physical_plan(logical, &*SESSION))?;
    let nodes = Nodes { all: Vec::new(), fingerprint: 0, is_rowwise };
    let mut planner = Planner { origins, nodes, subqueries: Vec::new() };
    let mut flow = planner.flow(&physical)?;
    let output = planner.append(&mut flow, Kind::Output, &[]);
    let nodes = &planner.nodes;
    if (0..output).filter(|&id| nodes.begins_task(id) && nodes.route(id).last() == Some(&output)).count() > 1 {
        planner.nodes.all[output].kind = Kind::Funnel;
        planner.append(&mut flow, Kind::Output, &[]);
    }
    // DataFusion's hashes may change with its version.
    let text = format!("{}{}", datafusion::DATAFUSION_VERSION, planner.nodes);
    Ok(Nodes { fingerprint: xxhash_rust::xxh3::xxh3_64(text.as_bytes()), ..planner.nodes })
}

/// The rows of a part of the plan.
#[derive(Default)]
struct Flow {
    /// The nodes that give them.
    ends: Vec<NodeId>,
    /// Whether all pass through one bundle, which keeps their order.
    is_gathered: bool,
    /// About the size of the columns that were read for them.
    source_bytes: usize,
    /// While they are still the rows of one scan: its node, and which of its columns each of theirs is.
    scan: Option<(NodeId, Vec<Option<usize>>)>,
}

impl Flow {
    fn buckets(&self) -> usize {
        self.source_bytes.div_ceil(BUCKET_BYTES).clamp(LEAST_BUCKETS, MOST_BUCKETS)
    }

    fn absorb(&mut self, other: Self) {
        self.ends.extend(other.ends);
        self.source_bytes += other.source_bytes;
        (self.is_gathered, self.scan) = (false, None);
    }
}

struct Planner<'a> {
    origins: &'a [Origin],
    nodes: Nodes,
    /// Those that the current part of the plan may refer to.
    subqueries: Vec<NodeId>,
}

fn has_subquery(expr: &Arc<dyn PhysicalExpr>) -> bool {
    expr.exists(|part| Ok(part.is::<ScalarSubqueryExpr>())).unwrap_or(true)
}

impl Planner<'_> {
    fn append(&mut self, flow: &mut Flow, kind: Kind, subqueries: &[NodeId]) -> NodeId {
        let id = self.nodes.all.len();
        self.nodes.all.push(Node { kind, next: None, subqueries: subqueries.into() });
        for end in std::mem::replace(&mut flow.ends, vec![id]) {
            self.nodes.all[end].next = Some(id);
        }
        id
    }

    /// Adds the nodes of `plan`.
    fn flow(&mut self, plan: &Plan) -> Result<Flow> {
        self.sifted_flow(plan, Vec::new())
    }

    /// The same, with these `sieves` on its columns. They are worth it before an aggregate, whose groups they spare.
    fn sifted_flow(&mut self, plan: &Plan, sieves: Vec<Sieve>) -> Result<Flow> {
        let subqueries = if expressions(plan)?.iter().any(has_subquery) { self.subqueries.clone() } else { Vec::new() };
        if let Some(leaf) = plan.downcast_ref::<Leaf>() {
            return self.leaf(leaf, plan);
        } else if let Some(with_subqueries) = plan.downcast_ref::<ScalarSubqueryExec>() {
            return self.with_subqueries(with_subqueries);
        } else if let Some(join) = plan.downcast_ref::<HashJoinExec>().filter(|join| should_hold_subquery(join)) {
            return self.flow(&join.swap_inputs(PartitionMode::CollectLeft)?);
        }
        let mut flow = Flow::default();
        match plan.children()[..] {
            [] => drop(self.append(&mut flow, Kind::Constant(plan.clone()), &[])),
            ref inputs if plan.is::<UnionExec>() => {
                for input in inputs {
                    flow.absorb(self.flow(input)?);
                }
            }
            [build, probe] if Join::is_one(plan) => flow = self.join(plan, [build, probe], &subqueries)?,
            [input] => {
                let below = |sieve: Sieve| Some(Sieve { column: input_column(plan, sieve.column)?, ..sieve });
                let sieves = Vec::from_iter(sieves.into_iter().filter_map(below));
                if is_partial_aggregate(plan) && !sieves.is_empty() {
                    flow = Flow { is_gathered: false, ..self.flow(input)? };
                    self.append(&mut flow, Kind::Relay, &[]);
                    for sieve in sieves {
                        self.append(&mut flow, Kind::Sieve(sieve), &[]);
                    }
                } else {
                    flow = self.sifted_flow(input, sieves)?;
                }
                self.operator(&mut flow, plan, &subqueries)?;
            }
            _ => bail!("{} does not run in stages", plan.name()),
        }
        Ok(flow)
    }

    fn leaf(&mut self, leaf: &Leaf, plan: &Plan) -> Result<Flow> {
        let (origin, columns, bytes) = match &leaf.content {
            Content::Scan { origin, columns, bytes } => (*origin, columns.clone(), bytes),
            Content::Plan(hidden) => return self.flow(hidden),
            Content::Streams(_) => bail!("a plan has a stream"),
        };
        let mut flow = Flow { source_bytes: bytes.unwrap_or(UNKNOWN_BYTES), ..Flow::default() };
        match self.origins[origin].clone() {
            Origin::Collection(stream) => drop(self.append(&mut flow, Kind::Input { stream, columns }, &[])),
            Origin::Table { name, table } => {
                let same = (0..columns.len()).map(Some).collect();
                let scan = Scan { name, table, columns, schema: plan.schema(), conditions: Vec::new() };
                flow.scan = Some((self.append(&mut flow, Kind::Scan(scan), &[]), same));
            }
        }
        Ok(flow)
    }

    fn with_subqueries(&mut self, plan: &ScalarSubqueryExec) -> Result<Flow> {
        let mut own = Vec::new();
        for link in plan.subqueries() {
            let mut flow = self.flow(&link.plan)?;
            // Two rows are enough to tell that there are too many.
            self.operator(&mut flow, &(Arc::new(LocalLimitExec::new(link.plan.clone(), 2)) as Plan), &[])?;
            let subquery =
                Subquery::new(plan.results().clone(), link.index, link.plan.schema().field(0).data_type().clone());
            own.push(self.append(&mut flow, Kind::Subquery(subquery), &[]));
        }
        let outer = self.subqueries.len();
        self.subqueries.extend(own);
        let flow = self.flow(plan.input());
        self.subqueries.truncate(outer);
        flow
    }

    fn join(&mut self, plan: &Plan, [build, probe]: [&Plan; 2], subqueries: &[NodeId]) -> Result<Flow> {
        let mut built = self.flow(build)?;
        let build = self.append(&mut built, Kind::Build, subqueries);
        // The table that sifts cannot be built without the values of its subqueries.
        let keys = sifted_keys(plan).into_iter().filter(|_| subqueries.is_empty()).enumerate();
        let mut flow =
            self.sifted_flow(probe, keys.map(|(key, (_, column))| Sieve { build, key, column }).collect())?;
        flow.source_bytes += std::mem::take(&mut built.source_bytes);
        let join = Box::new(Join::new(plan, flow.buckets())?);
        if join.has_side_input() {
            self.append(&mut flow, Kind::Relay, &[]);
        }
        flow.absorb(built);
        self.append(&mut flow, Kind::Join { join, build }, subqueries);
        Ok(flow)
    }

    /// Adds the top of `plan`, behind the shuffle that it needs.
    fn operator(&mut self, flow: &mut Flow, plan: &Plan, subqueries: &[NodeId]) -> Result<()> {
        self.prune(flow, plan)?;
        let aggregate = plan.downcast_ref::<AggregateExec>();
        let is_per_row = is_partial_aggregate(plan) || plan.is::<FilterExec>() || plan.is::<ProjectionExec>();
        if flow.is_gathered {
            // All rows are at hand.
        } else if is_per_row || plan.is::<UnnestExec>() || plan.is::<LocalLimitExec>() {
            // Only a partial aggregate that runs can give the total of no rows.
            if let Some(aggregate) = aggregate.filter(|aggregate| aggregate.group_expr().has_grouping_set()) {
                let nothing = self.flow(&(Arc::new(EmptyExec::new(aggregate.input().schema())) as Plan))?;
                flow.absorb(nothing);
            }
            if !subqueries.is_empty() {
                self.append(flow, Kind::Relay, &[]);
            }
        } else {
            if let Some(early) = early_limit(plan) {
                self.append(flow, Kind::Operator(Operator::new(&early, false)?), subqueries);
            }
            let keys = shuffle_keys(plan)?;
            flow.is_gathered = keys.is_empty();
            let buckets = if flow.is_gathered { 0 } else { flow.buckets() };
            self.append(flow, Kind::Shuffle(Partitioning { keys, buckets }), subqueries);
        }
        self.append(flow, Kind::Operator(Operator::new(plan, is_per_row)?), subqueries);
        Ok(())
    }

    /// Tells the scan behind `flow` what the top of `plan` tests, and follows its columns through that.
    fn prune(&mut self, flow: &mut Flow, plan: &Plan) -> Result<()> {
        let Some((id, columns)) = flow.scan.take() else { return Ok(()) };
        let Kind::Scan(scan) = &mut self.nodes.all[id].kind else { return Ok(()) };
        let original = |expr: &Arc<dyn PhysicalExpr>| columns[expr.downcast_ref::<Column>()?.index()];
        if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            flow.scan = Some((id, projection.expr().iter().map(|it| original(&it.expr)).collect()));
        } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            for condition in split_conjunction(filter.predicate()) {
                let is_stored = collect_columns(condition).iter().all(|column| columns[column.index()].is_some());
                if is_stored && !has_subquery(condition) && !is_volatile(condition) {
                    let renamed = condition.clone().transform_up(|expr| match original(&expr) {
                        Some(index) => {
                            Ok(Transformed::yes(Arc::new(Column::new(scan.schema.field(index).name(), index)) as _))
                        }
                        None => Ok(Transformed::no(expr)),
                    })?;
                    scan.conditions.push(renamed.data);
                }
            }
            let kept = filter.projection().as_ref().map(|kept| kept.iter().map(|&index| columns[index]).collect());
            flow.scan = Some((id, kept.unwrap_or(columns)));
        }
        Ok(())
    }
}

fn is_partial_aggregate(plan: &Plan) -> bool {
    plan.downcast_ref::<AggregateExec>().is_some_and(|aggregate| *aggregate.mode() == AggregateMode::Partial)
}

/// The column of its input that a `column` of `plan` is, if rows with other values there do not affect it.
fn input_column(plan: &Plan, column: usize) -> Option<usize> {
    let expr = if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        return Some(filter.projection().as_ref().map_or(column, |kept| kept[column]));
    } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        &projection.expr()[column].expr
    } else {
        let keys = plan.downcast_ref::<AggregateExec>()?.group_expr();
        &keys.expr().get(column).filter(|_| !keys.has_grouping_set())?.0
    };
    Some(expr.downcast_ref::<Column>()?.index())
}

/// Whether a join tests a subquery in a way that only a physical plan can have the other way round.
fn should_hold_subquery(join: &HashJoinExec) -> bool {
    *join.join_type() == if join.null_aware { JoinType::LeftAnti } else { JoinType::LeftMark }
}

/// For an operator that keeps only its first rows, one that drops most others before they are shuffled.
fn early_limit(plan: &Plan) -> Option<Plan> {
    match plan.downcast_ref::<GlobalLimitExec>() {
        Some(limit) => {
            Some(Arc::new(LocalLimitExec::new(limit.input().clone(), limit.fetch()?.saturating_add(limit.skip()))))
        }
        None => plan.downcast_ref::<SortExec>()?.fetch().map(|_| plan.clone()),
    }
}

/// The rows that agree in these must come to the top of `plan` together.
fn shuffle_keys(plan: &Plan) -> Result<Vec<Arc<dyn PhysicalExpr>>> {
    Ok(if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        aggregate.group_expr().input_exprs()
    } else if let Some(window) = plan.downcast_ref::<WindowAggExec>() {
        window.window_expr()[0].partition_by().into()
    } else if let Some(window) = plan.downcast_ref::<BoundedWindowAggExec>() {
        window.window_expr()[0].partition_by().into()
    } else if plan.is::<SortExec>() || plan.is::<GlobalLimitExec>() {
        Vec::new()
    } else {
        bail!("{} does not run in stages", plan.name())
    })
}
