//! Finds the rows on which a computation fails, to name them in its error or to put them aside.

use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow::array::{Array, ArrayRef, StringArray, StructArray, new_null_array};
use arrow::datatypes::{DataType, Field, Fields};
use arrow::util::display::array_value_to_string;
use sponge_native::{Form, OUTPUT};
use sponge_rows::{Frame, Permanent};

use super::bad_data;

/// An error shows this many characters of each value of its row.
const MOST_SHOWN: usize = 100;

/// One row, and why it fails.
pub(super) struct Failure {
    row: Frame,
    message: String,
}

/// Applies `compute` to `rows`, and to ever smaller parts where that fails. Gives the results of the parts that pass, in
/// order. An error that a retry may get past is no failure of a row, and is returned.
fn halve(
    rows: &Frame,
    compute: &impl Fn(Frame) -> Result<Frame>,
    results: &mut Vec<Frame>,
    on_failure: &mut impl FnMut(Failure) -> Result<()>,
) -> Result<()> {
    match compute(rows.clone()) {
        Ok(result) => results.push(result),
        Err(error) if rows.is_empty() || !error.is::<Permanent>() => return Err(error),
        Err(error) if rows.len() == 1 => on_failure(Failure { row: rows.clone(), message: format!("{error:#}") })?,
        Err(_) => {
            let half = rows.len() / 2;
            halve(&rows.slice(0, half), compute, results, on_failure)?;
            halve(&rows.slice(half, rows.len() - half), compute, results, on_failure)?;
        }
    }
    Ok(())
}

fn joined(mut parts: Vec<Frame>) -> Result<Frame> {
    if parts.len() == 1 { Ok(parts.remove(0)) } else { Frame::concat(&parts) }
}

/// What `compute` makes of `rows`, whose columns are `fields`. Its error shows the first row that fails.
///
/// DataFusion may evaluate the right side of an `AND` for a row that the left side rules out, but not if that row is alone.
/// So it can be that no row fails, and then neither does this.
pub(super) fn naming_rows(rows: Frame, fields: &Fields, compute: impl Fn(Frame) -> Result<Frame>) -> Result<Frame> {
    let mut results = Vec::new();
    halve(&rows, &compute, &mut results, &mut |Failure { row, message }| {
        Err(bad_data(format!("the row ({}): {message}", describe(&row, fields))))
    })?;
    joined(results)
}

fn describe(row: &Frame, fields: &Fields) -> String {
    let mut values = Vec::new();
    for (field, column) in fields.iter().zip(&row.columns) {
        let text = array_value_to_string(column, 0).unwrap_or_default();
        let mut shown = String::from_iter(text.chars().take(MOST_SHOWN));
        if shown.len() < text.len() {
            shown.push('…');
        }
        values.push(match column.data_type() {
            _ if column.logical_null_count() > 0 => format!("{}=NULL", field.name()),
            kind if kind.is_string() => format!("{}={shown:?}", field.name()),
            _ => format!("{}={shown}", field.name()),
        });
    }
    values.join(", ")
}

/// What `compute` makes of the rows that pass, if any do, and those that fail.
pub(super) fn sift(rows: &Frame, compute: impl Fn(Frame) -> Result<Frame>) -> Result<(Option<Frame>, Vec<Failure>)> {
    let (mut results, mut failures) = (Vec::new(), Vec::new());
    halve(rows, &compute, &mut results, &mut |failure| {
        failures.push(failure);
        Ok(())
    })?;
    let passed = if results.is_empty() { None } else { Some(joined(results)?) };
    Ok((passed, failures))
}

/// The output for rows that fail, with the columns that Beam's own transforms give them.
#[derive(Clone)]
pub(super) struct ErrorOutput {
    pub tag: String,
    /// The name and the columns of each input.
    inputs: Vec<(String, Fields)>,
}

impl ErrorOutput {
    pub fn new(tag: String, inputs: Vec<(String, Fields)>) -> Result<Self> {
        ensure!(tag != OUTPUT, "error_output cannot be {OUTPUT:?}, which is the main output");
        Ok(Self { tag, inputs })
    }

    /// Those of the input or, if there are several, a row for each of them.
    fn row_fields(&self) -> Fields {
        match &self.inputs[..] {
            [(_, only)] => only.clone(),
            all => all.iter().map(|(name, fields)| Field::new(name, DataType::Struct(fields.clone()), true)).collect(),
        }
    }

    pub fn form(&self) -> Form {
        let row = Field::new("failed_row", DataType::Struct(self.row_fields()), false);
        Form::Rows(vec![row, Field::new("error_message", DataType::Utf8, false)].into())
    }

    /// For at least one failure of the input with this position. Each keeps its time and its windows.
    pub fn rows(&self, input: usize, failures: Vec<Failure>) -> Result<Frame> {
        let messages = StringArray::from_iter_values(failures.iter().map(|failure| &failure.message));
        let rows = Frame::concat(&Vec::from_iter(failures.into_iter().map(|failure| failure.row)))?;
        let to_struct = |fields: Fields, columns| {
            anyhow::Ok(Arc::new(StructArray::try_new_with_length(fields, columns, None, rows.len())?) as ArrayRef)
        };
        let mut failed_row = to_struct(self.inputs[input].1.clone(), rows.columns.clone())?;
        if self.inputs.len() > 1 {
            let fields = self.row_fields();
            let mut columns = Vec::from_iter(fields.iter().map(|field| new_null_array(field.data_type(), rows.len())));
            columns[input] = failed_row;
            failed_row = to_struct(fields, columns)?;
        }
        Ok(rows.with(vec![failed_row, Arc::new(messages)]))
    }
}
