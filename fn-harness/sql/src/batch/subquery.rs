//! A subquery that gives one value for its whole query. Every worker gets that as a side input.

use anyhow::{Result, ensure};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::physical_planning_context::{ScalarSubqueryResults, SubqueryIndex};
use parking_lot::Mutex;
use sponge_native::Context;

use super::chunk::Chunk;
use crate::bad_data;

pub(super) struct Subquery {
    /// Where the expressions of the plan look for its value.
    results: Mutex<ScalarSubqueryResults>,
    index: SubqueryIndex,
    data_type: DataType,
}

impl Subquery {
    pub fn new(results: ScalarSubqueryResults, index: SubqueryIndex, data_type: DataType) -> Self {
        Self { results: Mutex::new(results), index, data_type }
    }

    /// Gives the plan its value from the side input `tag`, unless another bundle has.
    pub fn load(&self, fingerprint: u64, tag: &str, context: &Context<'_>) -> Result<()> {
        let results = self.results.lock();
        if results.get(self.index).is_some() {
            return Ok(());
        }
        let mut value = None;
        context.read_side(tag, |_, chunk| {
            let batch = Chunk::read(fingerprint, chunk)?.decode()?;
            ensure!(value.is_none() && batch.num_rows() == 1, bad_data("a scalar subquery has more than one row"));
            value = Some(ScalarValue::try_from_array(batch.column(0), 0)?);
            Ok(())
        })?;
        Ok(results.set(self.index, value.map_or_else(|| ScalarValue::try_new_null(&self.data_type), Ok)?)?)
    }
}
