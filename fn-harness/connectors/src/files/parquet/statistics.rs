//! What a footer tells of its rows: bounds by which to skip row groups, and sizes by which to plan.

use arrow::array::{ArrayRef, AsArray, UInt64Array};
use arrow::compute;
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::Type;
use sponge_native::{Bounds, ColumnBounds, Estimate};

use super::schema::widen;
use crate::files::partition::Partition;

/// What a value of no fixed width takes in memory besides its bytes.
const OFFSET_BYTES: usize = 4;

/// The bounds of these `columns` of `schema`, in each row group of a file.
pub(super) fn bounds(
    schema: &Schema,
    columns: &[usize],
    footer: &ArrowReaderMetadata,
    partition: &Partition,
) -> Bounds {
    let rows = UInt64Array::from_iter_values(footer.metadata().row_groups().iter().map(|it| it.num_rows() as u64));
    let of_column = |&index: &usize| {
        let field = schema.field(index);
        let bounds = match footer.schema().column_with_name(field.name()) {
            Some(_) => stored_bounds(field, footer)?,
            None => {
                let value = partition.column(field, rows.len()).ok()?;
                let nulls = if value.null_count() > 0 { rows.clone() } else { UInt64Array::from_value(0, rows.len()) };
                ColumnBounds { least: value.clone(), greatest: value, nulls }
            }
        };
        Some((index, bounds))
    };
    Bounds { columns: columns.iter().filter_map(of_column).collect(), rows }
}

/// Whether Parquet orders the values of a type as queries do. It has no place for NaN.
fn is_ordered_alike(data_type: &DataType) -> bool {
    use DataType::{Boolean, Date32, LargeUtf8, Timestamp, Utf8, Utf8View};
    data_type.is_signed_integer()
        || data_type.is_decimal()
        || matches!(data_type, Boolean | Date32 | Timestamp(..) | Utf8 | LargeUtf8 | Utf8View)
}

fn stored_bounds(field: &Field, footer: &ArrowReaderMetadata) -> Option<ColumnBounds> {
    let converter = StatisticsConverter::try_new(field.name(), footer.schema(), footer.parquet_schema()).ok()?;
    let (converter, groups) = (converter.with_missing_null_counts_as_zero(false), footer.metadata().row_groups());
    let leaf = converter.parquet_column_index()?;
    // Old writers have compared bytes as if they had signs.
    let is_unreliable = groups.iter().filter_map(|group| group.column(leaf).statistics()).any(|statistics| {
        statistics.is_min_max_deprecated()
            && matches!(statistics.physical_type(), Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY)
    });
    if is_unreliable || !is_ordered_alike(converter.arrow_field().data_type()) || !is_ordered_alike(field.data_type()) {
        return None;
    }
    let optional = field.clone().with_nullable(true);
    Some(ColumnBounds {
        least: widen(&converter.row_group_mins(groups).ok()?, &optional).ok()?,
        greatest: widen(&converter.row_group_maxes(groups).ok()?, &optional).ok()?,
        nulls: converter.row_group_null_counts(groups).ok()?,
    })
}

/// Counts one more file of a table with this `schema`.
pub(super) fn add_to_estimate(estimate: &mut Estimate, schema: &Schema, footer: &ArrowReaderMetadata) {
    let rows = usize::try_from(footer.metadata().file_metadata().num_rows()).unwrap_or(0);
    estimate.rows = estimate.rows.saturating_add(rows);
    for (field, column) in schema.fields().iter().zip(&mut estimate.columns) {
        let bytes = match field.data_type().primitive_width() {
            Some(width) => rows.saturating_mul(width),
            None => rows.saturating_mul(OFFSET_BYTES).saturating_add(unencoded_bytes(field, footer)),
        };
        column.bytes = column.bytes.saturating_add(bytes);
        if let Some((least, greatest)) = range(field, footer) {
            let (low, high) = column.range.unwrap_or((least, greatest));
            column.range = Some((low.min(least), high.max(greatest)));
        }
    }
}

fn unencoded_bytes(field: &Field, footer: &ArrowReaderMetadata) -> usize {
    let chunks = footer.metadata().row_groups().iter().flat_map(|group| group.columns());
    let own = chunks.filter(|chunk| chunk.column_path().parts().first() == Some(field.name()));
    let sizes = own.map(|chunk| chunk.unencoded_byte_array_data_bytes().unwrap_or(chunk.uncompressed_size()));
    sizes.map(|size| usize::try_from(size).unwrap_or(0)).fold(0, usize::saturating_add)
}

fn range(field: &Field, footer: &ArrowReaderMetadata) -> Option<(i64, i64)> {
    if !field.data_type().is_signed_integer() && *field.data_type() != DataType::Date32 {
        return None;
    }
    let ColumnBounds { least, greatest, .. } = stored_bounds(field, footer)?;
    let numbers = |bounds: &ArrayRef| compute::cast(bounds, &DataType::Int64).ok();
    let least = compute::min(numbers(&least)?.as_primitive::<Int64Type>())?;
    Some((least, compute::max(numbers(&greatest)?.as_primitive::<Int64Type>())?))
}
