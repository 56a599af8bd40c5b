//! The leaves of physical plans: the scans that the planner sees, and the streams that take their place in a bundle.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ColumnStatistics, Result, ScalarValue, Statistics, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildrenPropertiesMode, DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
    ReplaceChildrenOptions,
};
use futures_util::StreamExt;
use parking_lot::Mutex;
use sponge_native::{ColumnEstimate, Estimate};

use super::chunk::relabel;

pub(super) type Plan = Arc<dyn ExecutionPlan>;

/// `plan` over other `children`, of whose order and partitions it then assumes no more than they say.
pub(super) fn over(plan: &Plan, children: Vec<Plan>) -> Result<Plan> {
    plan.clone().replace_children(children, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute))
}

/// A table or a collection, as a logical plan scans it.
#[derive(Debug)]
pub(super) struct Provider {
    /// Its position among the origins of its query.
    pub origin: usize,
    pub schema: SchemaRef,
    pub estimate: Option<Estimate>,
}

#[async_trait::async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(&self, _: &dyn Session, columns: Option<&[usize]>, _: &[Expr], _: Option<usize>) -> Result<Plan> {
        let columns = columns.map_or_else(|| (0..self.schema.fields().len()).collect(), <[_]>::to_vec);
        let schema = Arc::new(self.schema.project(&columns)?);
        let mut statistics = Statistics::new_unknown(&schema);
        if let Some(estimate) = &self.estimate {
            let of_column =
                |&index: &usize| column_statistics(&estimate.columns[index], self.schema.field(index).data_type());
            statistics = Statistics {
                num_rows: Precision::Inexact(estimate.rows),
                total_byte_size: Precision::Inexact(columns.iter().map(|&index| estimate.columns[index].bytes).sum()),
                column_statistics: columns.iter().map(of_column).collect(),
            };
        }
        Ok(Leaf::new(schema, 1, Content::Scan { origin: self.origin, columns, statistics: statistics.into() }))
    }
}

/// All of it is inexact, so that DataFusion derives no result from it.
fn column_statistics(estimate: &ColumnEstimate, data_type: &DataType) -> ColumnStatistics {
    let bound = |value: Option<i64>| {
        let typed = value.and_then(|value| ScalarValue::from(value).cast_to(data_type).ok());
        typed.map_or(Precision::Absent, Precision::Inexact)
    };
    ColumnStatistics {
        min_value: bound(estimate.range.map(|(least, _)| least)),
        max_value: bound(estimate.range.map(|(_, greatest)| greatest)),
        byte_size: Precision::Inexact(estimate.bytes),
        ..ColumnStatistics::new_unknown()
    }
}

pub(super) enum Content {
    /// Some columns of the origin with this position.
    Scan { origin: usize, columns: Vec<usize>, statistics: Arc<Statistics> },
    /// The stream that each partition is about to read.
    Streams(Mutex<HashMap<usize, SendableRecordBatchStream>>),
    /// A whole plan, hidden from DataFusion.
    Plan(Plan),
}

pub(super) struct Leaf {
    properties: Arc<PlanProperties>,
    pub content: Content,
}

impl Leaf {
    pub fn new(schema: SchemaRef, partitions: usize, content: Content) -> Arc<Self> {
        let (equivalences, partitions) =
            (EquivalenceProperties::new(schema), Partitioning::UnknownPartitioning(partitions));
        let properties = PlanProperties::new(equivalences, partitions, EmissionType::Incremental, Boundedness::Bounded);
        Arc::new(Self { properties: properties.into(), content })
    }

    /// With no streams yet, and rows in no order.
    pub fn open(schema: SchemaRef, partitions: usize) -> Arc<Self> {
        Self::new(schema, partitions, Content::Streams(Mutex::default()))
    }

    /// One in the place of `leaf`, that reads `stream`.
    pub fn reading(leaf: &Plan, stream: SendableRecordBatchStream) -> Plan {
        let content = Content::Streams(Mutex::new([(0, stream)].into()));
        Arc::new(Self { properties: leaf.properties().clone(), content })
    }

    pub fn attach(&self, partition: usize, stream: SendableRecordBatchStream) {
        if let Content::Streams(streams) = &self.content {
            streams.lock().insert(partition, stream);
        }
    }
}

impl fmt::Debug for Leaf {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl DisplayAs for Leaf {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl ExecutionPlan for Leaf {
    fn name(&self) -> &str {
        "Leaf"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let stream = match &self.content {
            Content::Streams(streams) => streams.lock().remove(&partition),
            _ => None,
        };
        let (stream, schema) = (stream.ok_or_else(|| internal_datafusion_err!("a leaf has no stream"))?, self.schema());
        let batches = stream.map(move |batch| Ok(relabel(batch?, &schema)?));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(match &self.content {
            Content::Scan { statistics, .. } => statistics.clone(),
            _ => Statistics::new_unknown(&self.schema()).into(),
        })
    }
}
