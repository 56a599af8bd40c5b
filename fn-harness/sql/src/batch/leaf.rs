//! The leaves of physical plans: the scans that the planner sees, and the streams that take their place in a bundle.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildrenPropertiesMode, DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
    ReplaceChildrenOptions,
};
use futures_util::StreamExt;
use parking_lot::Mutex;
use sponge_native::Estimate;

use super::chunk::relabel;

pub(super) type Plan = Arc<dyn ExecutionPlan>;

/// `plan` over other `children`, of whose order and partitions it then assumes no more than they say.
pub(super) fn over(plan: &Plan, children: Vec<Plan>) -> Result<Plan> {
    plan.clone().replace_children(children, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute))
}

/// The top of `plan`, over a leaf in the place of each input.
pub(super) fn template_of(plan: &Plan) -> Result<Plan> {
    over(plan, plan.children().into_iter().map(|child| Leaf::open(child.schema(), 1) as Plan).collect())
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
        let bytes = self.estimate.as_ref().map(|all| columns.iter().map(|&index| all.columns[index].bytes).sum());
        Ok(Leaf::new(schema, 1, Content::Scan { origin: self.origin, columns, bytes }))
    }
}

pub(super) enum Content {
    /// Some columns of the origin with this position, and about their size.
    Scan { origin: usize, columns: Vec<usize>, bytes: Option<usize> },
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
}
