//! The queries of a batch in the global window: one plan across neighbouring transforms, run in stages.
//!
//! 1. [`compose`] makes one logical plan of the transforms, with a good [order of joins](join_order).
//! 2. [`planner`] has DataFusion choose operators, and makes them [nodes](node), with a shuffle wherever rows have to meet.
//! 3. [`assembly`] gives the engine a [task](task) for each node at which rows arrive.
//!
//! A task pushes the rows of a bundle through DataFusion's operators, as far as they can go on this machine. Whether
//! they can pass a [join](join) is decided only once its smaller side is there.

mod assembly;
mod cardinality;
mod chunk;
mod compose;
mod condition;
mod join;
mod join_order;
mod key_filter;
mod leaf;
mod memory;
mod node;
mod operator;
mod planner;
mod pump;
mod relation;
mod scan;
mod subquery;
mod task;

use anyhow::{Result, ensure};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::LogicalPlan;
use serde::Deserialize;
use sponge_native::{Catalog, Form, Graph, Member, Merger, Outputs, Transform};
use sponge_proto::pipeline::Pipeline;

use self::compose::Composed;
use self::scan::Origin;
use crate::rowwise::base;

pub(crate) const QUERY: &str = "sponge:transform:query:v1";

/// Gives neighbouring queries of a batch one plan, and returns lines that describe it. This may block.
pub fn merge(catalog: &Catalog, pipeline: &mut Pipeline) -> Vec<String> {
    sponge_native::merge::<Query>(catalog, pipeline)
}

/// The transform that does the work of its [members](Graph::members).
#[derive(Deserialize)]
pub(crate) struct Query {}

impl Merger for Query {
    const IDENTIFIER: &str = QUERY;

    fn scans(member: &Member) -> Option<Vec<String>> {
        relation::scans(member).ok()
    }
}

impl Transform for Query {
    fn build(self, graph: &mut Graph<'_>) -> Result<Outputs> {
        let Composed { plan, origins } = compose::compose(graph)?;
        let is_rowwise = matches!(base(&plan), LogicalPlan::TableScan(_));
        ensure!(
            !is_rowwise || matches!(origins[..], [Origin::Table { .. }]),
            "it takes a row at a time, as its input gives them"
        );
        let nodes = planner::plan(&plan, &origins, is_rowwise)?;
        graph.annotations.insert(Self::PLAN.into(), nodes.to_string().into());
        // The rows go into the collection of the first member, which has its own names for these columns.
        let form = Form::Rows(crate::exprs::tidy(plan.schema().fields()));
        Ok(assembly::assemble(graph, nodes, form)?.into_outputs())
    }
}

/// Another attempt would meet the same error, unless it comes from the disk.
fn failure(error: DataFusionError) -> anyhow::Error {
    match error.find_root() {
        DataFusionError::IoError(_) => error.into(),
        DataFusionError::External(ours) => crate::bad_data(ours),
        _ => crate::bad_data(error),
    }
}
