//! Keeps times that have no text out of JSON, where Arrow would write its error in their place.

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};

/// If the earliest and the latest can be written, so can all.
pub(super) fn check_range(array: &dyn Array) -> Result<(), ArrowError> {
    if !matches!(array.data_type(), DataType::Timestamp(..) | DataType::Date32 | DataType::Date64) {
        return Ok(());
    }
    let numbers = cast(array, &DataType::Int64)?;
    let values = numbers.as_primitive::<Int64Type>().iter().zip(0..).filter_map(|(value, row)| Some((value?, row)));
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new())?;
    for (_, row) in [values.clone().min(), values.max()].into_iter().flatten() {
        formatter.value(row).try_to_string()?;
    }
    Ok(())
}
