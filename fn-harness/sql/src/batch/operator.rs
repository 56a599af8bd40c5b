//! One of DataFusion's operators with a single input, of which each bundle runs a copy.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::RecordBatch;
use datafusion::common::DataFusionError;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_optimizer::update_aggr_exprs::OptimizeAggregateOrder;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures_util::TryStreamExt;
use parking_lot::Mutex;
use sponge_state::Space;

use super::chunk::relabel;
use super::condition::{Condition, evaluate_by_parts};
use super::leaf::{Leaf, Plan, template_of};
use crate::exprs::SESSION;

pub(super) struct Operator {
    /// The operator and any sort that it needs, over a leaf.
    pub template: Plan,
    /// What it computes for each row of its input.
    per_row: Vec<Arc<dyn PhysicalExpr>>,
}

impl Operator {
    /// The top of `plan`, for rows that come in any order. `is_per_row` if its expressions read its input.
    pub fn new(plan: &Plan, is_per_row: bool) -> Result<Self> {
        let mut template = template_of(plan)?;
        if template.required_input_ordering().iter().any(Option::is_some) {
            template = EnsureRequirements::new().optimize(template, SESSION.config_options())?;
            template = OptimizeAggregateOrder::new().optimize(template, SESSION.config_options())?;
        }
        if let Some(filter) = template.clone().downcast_ref::<FilterExec>() {
            let condition = Arc::new(Condition([filter.predicate().clone()]));
            template = Arc::new(FilterExecBuilder::from(filter).with_predicate(condition).build()?);
        }
        Ok(Self { template, per_row: if is_per_row { expressions(plan)? } else { Vec::new() } })
    }

    /// Starts a copy on `input`.
    pub fn start(
        &self,
        input: SendableRecordBatchStream,
        task: &Arc<TaskContext>,
        space: &Arc<Space>,
    ) -> Result<SendableRecordBatchStream> {
        let last = Arc::new(Mutex::new(None));
        let (seen, schema) = (last.clone(), input.schema());
        let input = input.inspect_ok(move |batch| *seen.lock() = Some(batch.clone()));
        let copy = with_inputs(&self.template, vec![Box::pin(RecordBatchStreamAdapter::new(schema, input))])?;
        let (output, per_row) = (copy.execute(0, task.clone())?, self.per_row.clone());
        let running = Running { copy, space: space.clone() };
        let named = output.map_err(move |error| match last.lock().take() {
            Some(batch) => running.with_row(error, batch, &per_row),
            None => error,
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.template.schema(), named)))
    }
}

/// Those of the top of `plan`.
pub(super) fn expressions(plan: &Plan) -> Result<Vec<Arc<dyn PhysicalExpr>>> {
    let mut found = Vec::new();
    plan.apply_expressions(&mut |expr| {
        found.push(expr.clone());
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

/// A copy of `template` that shares no state with it, and whose leaves read `inputs`.
pub(super) fn with_inputs(template: &Plan, inputs: Vec<SendableRecordBatchStream>) -> Result<Plan> {
    let mut inputs = inputs.into_iter();
    let copy =
        template.clone().transform_up(|plan| match plan.children().is_empty().then(|| inputs.next()).flatten() {
            Some(input) => Ok(Transformed::yes(Leaf::reading(&plan, input))),
            None => Ok(Transformed::no(plan)),
        })?;
    Ok(reset_plan_states(copy.data)?)
}

/// Counts what a copy has spilled, once its stream is dropped.
struct Running {
    copy: Plan,
    space: Arc<Space>,
}

impl Running {
    /// The error of the first row of `batch` on which one of `exprs` fails, or else `error`.
    fn with_row(&self, error: DataFusionError, batch: RecordBatch, exprs: &[Arc<dyn PhysicalExpr>]) -> DataFusionError {
        let leaf = std::iter::successors(Some(&self.copy), |plan| plan.children().pop()).last().unwrap_or(&self.copy);
        relabel(batch, &leaf.schema()).ok().and_then(|batch| evaluate_by_parts(exprs, &batch).err()).unwrap_or(error)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        for plan in std::iter::successors(Some(&self.copy), |plan| plan.children().pop()) {
            self.space.count_written(plan.metrics().and_then(|metrics| metrics.spilled_bytes()).unwrap_or(0) as u64);
        }
    }
}
