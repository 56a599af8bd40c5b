//! Rows as the keys and values that a sink sends.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, BinaryArray, new_null_array};
use arrow::datatypes::DataType;
use sponge_native::{Form, Graph, Stream, each};
use sponge_rows::frame::cast;
use sponge_rows::{Frame, Place};
use sponge_sql::Scope;

use super::json::write_json;

/// Anything but bytes becomes its text.
fn as_bytes(column: &ArrayRef) -> Result<ArrayRef> {
    let column = if column.data_type().is_binary() { column.clone() } else { cast(column, &DataType::Utf8)? };
    cast(&column, &DataType::Binary)
}

/// Adds the step that evaluates the expressions `key` and `value`. By default the key is null, and the value is the
/// row as a JSON object.
pub(crate) fn encode_pairs(
    graph: &mut Graph<'_>,
    input: &Stream,
    key: Option<String>,
    value: Option<String>,
) -> Result<Stream> {
    let (scope, schema) = (Scope::of(input.schema())?, input.schema().clone());
    let compile = |text: Option<String>| {
        let exprs = text.map(|text| scope.compile(&[scope.parse(&text)?])).transpose()?;
        exprs.iter().try_for_each(|it| as_bytes(&new_null_array(it.fields[0].data_type(), 1)).map(drop))?;
        anyhow::Ok(exprs)
    };
    let (key, value) = (compile(key)?, compile(value)?);
    let encode = each(move |frame, context| {
        let keys = key
            .as_ref()
            .map_or(Ok(new_null_array(&DataType::Binary, frame.len())), |key| as_bytes(&key.evaluate(&frame)?[0]))?;
        let values = match &value {
            Some(value) => as_bytes(&value.evaluate(&frame)?[0])?,
            None => {
                let lines = write_json(&frame.named(&schema)?)?;
                Arc::new(BinaryArray::from(Vec::from_iter(lines.split(|&byte| byte == b'\n').take(frame.len()))))
            }
        };
        // A row counts once in each of its windows.
        let pairs = Frame { columns: vec![keys, values], times: frame.times, place: Place::GLOBAL };
        context.windows(&frame.place).iter().try_for_each(|_| context.emit(pairs.clone()))
    });
    graph.map_globally("Encode", input, Form::NullablePairs, encode)
}
