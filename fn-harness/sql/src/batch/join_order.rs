//! Orders joins so that few rows pass between them, and has the smaller side of each be the one that is held.
//!
//! DataFusion would join tables as the query lists them. The left input of a join is its build side.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinConstraint, JoinType, NullEquality, Result, internal_datafusion_err};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection};

use super::cardinality::Cardinality;

/// A set of the inputs of some joins, with a bit for each.
type Inputs = u64;

pub(super) fn reorder(plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = plan.map_subqueries(|subquery| reorder(subquery).map(Transformed::yes))?.data;
    if let LogicalPlan::Join(_) = plan {
        let mut region = Region::default();
        region.add(&plan);
        // Inputs whose columns have the same names cannot be joined in every order.
        if (2..=Inputs::BITS as usize).contains(&region.inputs.len()) && region.has_distinct_columns() {
            return with_columns_of(&plan, region.join()?);
        }
    }
    let plan = plan.map_children(|input| reorder(input).map(Transformed::yes))?.data;
    let LogicalPlan::Join(join) = &plan else { return Ok(plan) };
    let is_mark = matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark);
    if is_mark || join.null_aware || Cardinality::of(&join.left).rows < Cardinality::of(&join.right).rows {
        return Ok(plan);
    }
    let on = join.on.iter().map(|(left, right)| (right.clone(), left.clone())).collect();
    let (left, right, kind) = (join.right.clone(), join.left.clone(), join.join_type.swap());
    let swapped =
        Join::try_new(left, right, on, join.filter.clone(), kind, JoinConstraint::On, join.null_equality, false)?;
    with_columns_of(&plan, LogicalPlan::Join(swapped))
}

fn with_columns_of(original: &LogicalPlan, plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Projection(Projection::new_from_schema(plan.into(), original.schema().clone())))
}

/// Neighbouring inner joins, which can be made in any order.
#[derive(Default)]
struct Region {
    inputs: Vec<LogicalPlan>,
    keys: Vec<(Expr, Expr)>,
    conditions: Vec<Expr>,
}

/// Some inputs that have been joined.
struct Part {
    plan: LogicalPlan,
    inputs: Inputs,
    rows: f64,
}

impl Region {
    fn add(&mut self, plan: &LogicalPlan) {
        match plan {
            LogicalPlan::Join(join) if join.join_type == JoinType::Inner && is_plain(join) => {
                self.add(&join.left);
                self.add(&join.right);
                self.keys.extend(join.on.iter().cloned());
                self.conditions.extend(join.filter.clone().into_iter().flat_map(split_conjunction_owned));
            }
            LogicalPlan::Join(join) if self.add_semi_join(join) => {}
            LogicalPlan::Projection(projection)
                if matches!(*projection.input, LogicalPlan::Join(_))
                    && projection.expr.iter().all(|expr| matches!(expr, Expr::Column(_))) =>
            {
                self.add(&projection.input);
            }
            _ => self.inputs.push(plan.clone()),
        }
    }

    /// If a semi join tests the columns of just one input below it against few rows, makes it part of that input.
    fn add_semi_join(&mut self, join: &Join) -> bool {
        if join.join_type != JoinType::LeftSemi || join.filter.is_some() || !is_plain(join) {
            return false;
        }
        let mut below = Self::default();
        below.add(&join.left);
        if below.inputs.len() < 2 || !below.has_distinct_columns() {
            return false;
        }
        let has_keys = |input: &&mut LogicalPlan| join.on.iter().all(|(key, _)| has_columns_of(input, key));
        let Some(input) = below.inputs.iter_mut().find(has_keys) else { return false };
        if Cardinality::of(&join.right).rows > Cardinality::of(input).rows {
            return false;
        }
        *input = LogicalPlan::Join(Join { left: input.clone().into(), schema: input.schema().clone(), ..join.clone() });
        self.inputs.extend(below.inputs);
        self.keys.extend(below.keys);
        self.conditions.extend(below.conditions);
        true
    }

    fn has_distinct_columns(&self) -> bool {
        let mut schemas = self.inputs.iter().map(|input| input.schema().as_ref());
        schemas.try_fold(datafusion::common::DFSchema::empty(), |all, schema| all.join(schema)).is_ok()
    }

    fn inputs_of(&self, expr: &Expr) -> Inputs {
        let columns = expr.column_refs();
        let is_read = |input: &LogicalPlan| columns.iter().any(|column| input.schema().has_column(column));
        self.inputs.iter().enumerate().filter(|(_, input)| is_read(input)).map(|(index, _)| 1 << index).sum()
    }

    /// Joins the two parts whose result is smallest, until there is one.
    fn join(mut self) -> Result<LogicalPlan> {
        self.inputs = std::mem::take(&mut self.inputs).into_iter().map(reorder).collect::<Result<_>>()?;
        let estimates = Vec::from_iter(self.inputs.iter().map(Cardinality::of));
        let links = self.links(&estimates);
        let part = |(index, plan): (usize, &LogicalPlan)| Part {
            plan: plan.clone(),
            inputs: 1 << index,
            rows: estimates[index].rows,
        };
        let mut parts = Vec::from_iter(self.inputs.iter().enumerate().map(part));
        loop {
            let pairs = (0..parts.len()).flat_map(|b| (0..b).map(move |a| (a, b)));
            let costed = pairs.map(|(a, b)| (a, b, result(&parts[a], &parts[b], &links)));
            let Some((a, b, (_, rows))) = costed.min_by(|x, y| x.2.0.cmp(&y.2.0).then(x.2.1.total_cmp(&y.2.1))) else {
                return parts
                    .pop()
                    .map(|part| part.plan)
                    .ok_or_else(|| internal_datafusion_err!("a join has no input"));
            };
            let (later, earlier) = (parts.remove(b), parts.remove(a));
            // Of two inputs of unknown size, the later is more often the small one.
            let (build, probe) = if earlier.rows < later.rows { (earlier, later) } else { (later, earlier) };
            let inputs = build.inputs | probe.inputs;
            parts.insert(a, Part { plan: self.join_two(build, probe)?, inputs, rows });
        }
    }

    /// For each two sets of inputs that keys link, the number of values that those keys have.
    fn links(&self, estimates: &[Cardinality]) -> BTreeMap<(Inputs, Inputs), f64> {
        let mut keys = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for (left, right) in &self.keys {
            let mut sides = [left, right].map(|key| (self.inputs_of(key), key.clone()));
            sides.sort_by_key(|(inputs, _)| *inputs);
            let [(first, left), (second, right)] = sides;
            keys.entry((first, second)).or_default().extend([(left, right)]);
        }
        let values = |inputs: Inputs, keys: &[Expr]| match inputs.trailing_zeros() as usize {
            index if inputs.is_power_of_two() => estimates[index].combinations(keys, self.inputs[index].schema()),
            _ => f64::INFINITY,
        };
        let counted = keys.into_iter().map(|((a, b), (left, right))| ((a, b), values(a, &left).min(values(b, &right))));
        counted.filter(|(_, values)| values.is_finite()).collect()
    }

    /// Takes the keys and the conditions that the two parts have all columns for.
    fn join_two(&mut self, build: Part, probe: Part) -> Result<LogicalPlan> {
        let (both, mut on, mut filters) = (build.inputs | probe.inputs, Vec::new(), Vec::new());
        for (left, right) in std::mem::take(&mut self.keys) {
            let (a, b) = (self.inputs_of(&left), self.inputs_of(&right));
            if is_within(a, build.inputs) && is_within(b, probe.inputs) {
                on.push((left, right));
            } else if is_within(b, build.inputs) && is_within(a, probe.inputs) {
                on.push((right, left));
            } else if is_within(a | b, both) {
                filters.push(left.eq(right));
            } else {
                self.keys.push((left, right));
            }
        }
        for condition in std::mem::take(&mut self.conditions) {
            if is_within(self.inputs_of(&condition), both) { &mut filters } else { &mut self.conditions }
                .push(condition);
        }
        let (left, right, nulls) = (Arc::new(build.plan), Arc::new(probe.plan), NullEquality::NullEqualsNothing);
        Join::try_new(left, right, on, conjunction(filters), JoinType::Inner, JoinConstraint::On, nulls, false)
            .map(LogicalPlan::Join)
    }
}

/// Whether joining two parts would pair all their rows, and how many rows it would give.
fn result(a: &Part, b: &Part, links: &BTreeMap<(Inputs, Inputs), f64>) -> (bool, f64) {
    let crosses = |from, to| is_within(from, a.inputs) && is_within(to, b.inputs);
    let between = links.iter().filter(|&(&(first, second), _)| crosses(first, second) || crosses(second, first));
    let values = between.map(|(_, values)| *values).reduce(|product, values| product * values);
    (values.is_none(), (a.rows * b.rows / values.unwrap_or(1.0)).max(1.0))
}

fn is_within(inputs: Inputs, others: Inputs) -> bool {
    inputs & !others == 0
}

fn is_plain(join: &Join) -> bool {
    join.null_equality == NullEquality::NullEqualsNothing && !join.null_aware
}

fn has_columns_of(plan: &LogicalPlan, expr: &Expr) -> bool {
    expr.column_refs().into_iter().all(|column| plan.schema().has_column(column))
}
