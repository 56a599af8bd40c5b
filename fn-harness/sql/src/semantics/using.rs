//! The shared columns of a right or full join with `USING` or `NATURAL`.
//!
//! Such a column has the value of whichever side has the row. DataFusion takes it for that of one side, and its plan does not
//! tell `k` from `l.k`. So the text of the query has to say which of them it means.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinConstraint, JoinType, Result, plan_err};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, Visit, Visitor};

/// How the SELECTs that have such a join name their columns.
#[derive(Default)]
pub(super) struct Mentions {
    /// As in `k`, or `*`.
    bare: BTreeSet<String>,
    /// As in `l.k`, or `l.*`.
    qualified: BTreeSet<String>,
}

const ALL: &str = "*";

impl Mentions {
    pub fn of(statement: &ast::Statement) -> Self {
        let mut mentions = Self::default();
        let _ = statement.visit(&mut mentions);
        mentions
    }

    fn note(&mut self, part: &impl Visit) {
        let _ = ast::visit_expressions(part, |expr| {
            match expr {
                ast::Expr::Identifier(name) => self.bare.extend([name.value.clone()]),
                ast::Expr::CompoundIdentifier(path) => self.qualified.extend(path.last().map(|it| it.value.clone())),
                _ => {}
            }
            ControlFlow::<()>::Continue(())
        });
    }

    /// For a node of a plan that is not yet optimized.
    pub fn merge_columns(&self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        let join = match &plan {
            LogicalPlan::Join(join)
                if join.join_constraint == JoinConstraint::Using
                    && matches!(join.join_type, JoinType::Right | JoinType::Full) =>
            {
                join
            }
            _ => return Ok(Transformed::no(plan)),
        };
        let mut columns = Vec::from_iter(join.schema.columns().into_iter().map(Expr::Column));
        let mut has_changed = false;
        for (left, right) in &join.on {
            let (Expr::Column(ours), Expr::Column(theirs)) = (left, right) else { continue };
            let (name, is_in) =
                (&ours.name, |names: &BTreeSet<String>| names.contains(&ours.name) || names.contains(ALL));
            if is_in(&self.qualified) && is_in(&self.bare) {
                return plan_err!(
                    "with a right or full join that shares {name:?}, name that column either always or never with its \
                     table. coalesce({ours}, {theirs}) is the shared one"
                );
            }
            if is_in(&self.qualified) {
                continue;
            }
            for side in [ours, theirs] {
                let shared = coalesce(vec![left.clone(), right.clone()]);
                columns[join.schema.index_of_column(side)?] = shared.alias_qualified(side.relation.clone(), &side.name);
            }
            has_changed = true;
        }
        if !has_changed {
            return Ok(Transformed::no(plan));
        }
        LogicalPlanBuilder::from(plan).project(columns)?.build().map(Transformed::yes)
    }
}

impl Visitor for Mentions {
    type Break = ();

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<()> {
        if query.body.as_select().is_some_and(|select| select.from.iter().any(shares_columns)) {
            // A bare name there is that of a column of the result.
            let mut order = Self::default();
            order.note(&query.order_by);
            self.qualified.extend(order.qualified);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &ast::Select) -> ControlFlow<()> {
        if !select.from.iter().any(shares_columns) {
            return ControlFlow::Continue(());
        }
        for item in &select.projection {
            match item {
                ast::SelectItem::Wildcard(_) => self.bare.extend([ALL.into()]),
                ast::SelectItem::QualifiedWildcard(..) => self.qualified.extend([ALL.into()]),
                _ => self.note(item),
            }
        }
        for join in select.from.iter().flat_map(|tables| &tables.joins) {
            self.note(&join.join_operator);
        }
        self.note(&select.selection);
        self.note(&select.group_by);
        self.note(&select.having);
        self.note(&select.named_window);
        self.note(&select.qualify);
        ControlFlow::Continue(())
    }
}

fn shares_columns(tables: &ast::TableWithJoins) -> bool {
    use ast::JoinConstraint::{Natural, Using};
    use ast::JoinOperator::{FullOuter, Right, RightOuter};
    let is_sharing = |join: &ast::Join| match &join.join_operator {
        Right(constraint) | RightOuter(constraint) | FullOuter(constraint) => matches!(constraint, Using(_) | Natural),
        _ => false,
    };
    let is_nested = |table: &ast::TableFactor| match table {
        ast::TableFactor::NestedJoin { table_with_joins, .. } => shares_columns(table_with_joins),
        _ => false,
    };
    is_nested(&tables.relation) || tables.joins.iter().any(|join| is_sharing(join) || is_nested(&join.relation))
}
