//! Converts nested columns. Arrow's own cast matches the fields of structs by position if their names differ.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::datatypes::{DataType, FieldRef};
use sponge_rows::frame::cast;

/// Converts a column that has no parts.
type Leaf<'a> = &'a dyn Fn(&ArrayRef, &DataType) -> Result<ArrayRef>;

/// The fields of structs go by name. One that `column` lacks is null, and one that `to` lacks is left out.
pub(crate) fn convert_by_name(column: &ArrayRef, to: &DataType, leaf: Leaf<'_>) -> Result<ArrayRef> {
    let nulls = column.nulls().cloned();
    Ok(match (column.data_type(), to) {
        (from, _) if from == to => column.clone(),
        (DataType::Null, _) => new_null_array(to, column.len()),
        (DataType::Struct(_), DataType::Struct(fields)) => {
            let child = |field: &FieldRef| match column.as_struct().column_by_name(field.name()) {
                Some(child) => convert_by_name(child, field.data_type(), leaf),
                None => {
                    ensure!(field.is_nullable(), "it is missing, and NOT NULL");
                    Ok(new_null_array(field.data_type(), column.len()))
                }
            };
            let children = fields.iter().map(|field| child(field).with_context(|| format!("field {:?}", field.name())));
            let children = children.collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls, column.len())?)
        }
        (DataType::LargeList(item) | DataType::FixedSizeList(item, _), DataType::List(_)) => {
            convert_by_name(&cast(column, &DataType::List(item.clone()))?, to, leaf)?
        }
        (DataType::List(_), DataType::List(item)) => {
            let lists = column.as_list::<i32>();
            let items = convert_by_name(lists.values(), item.data_type(), leaf)?;
            Arc::new(ListArray::try_new(item.clone(), lists.offsets().clone(), items, nulls)?)
        }
        (DataType::Map(..), DataType::Map(entry, is_sorted)) => {
            let DataType::Struct(pair) = entry.data_type() else { return leaf(column, to) };
            // Writers differ on what they call keys and values.
            let maps = column.as_map();
            let parts = maps.entries().columns().iter().zip(pair);
            let parts = parts.map(|(part, field)| convert_by_name(part, field.data_type(), leaf));
            let entries = StructArray::try_new(pair.clone(), parts.collect::<Result<_>>()?, None)?;
            Arc::new(MapArray::try_new(entry.clone(), maps.offsets().clone(), entries, nulls, *is_sorted)?)
        }
        _ => leaf(column, to)?,
    })
}
