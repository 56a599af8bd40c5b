//! Names of columns that are no identifiers, such as `Order ID`.

use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef};
use sponge_coders::schema;
use sponge_proto::pipeline::{self as pb, atomic_type_value::Value};

/// Python's rows are named tuples, so its client renames such a field, and keeps the column's name in this option.
const COLUMN_NAME: &str = "sponge:option:column_name:v1";

/// Under this key such a column has its name again, which tells it from the text of an expression.
const GIVEN_NAME: &str = "sponge:name";

pub(super) fn column_name(field: &pb::Field) -> &str {
    match schema::option(&field.options, COLUMN_NAME) {
        Some(Value::String(name)) => name,
        _ => &field.name,
    }
}

/// Whether a column of a query's result has a name to keep: a word, or the name of an input's column.
pub(crate) fn is_given_name(field: &Field) -> bool {
    let name = field.name();
    name.chars().all(|c| c.is_alphanumeric() || c == '_') || field.metadata().get(GIVEN_NAME) == Some(name)
}

/// The column of an input, whose name is kept wherever it is selected.
pub(super) fn marked(field: &FieldRef) -> FieldRef {
    if is_given_name(field) {
        return field.clone();
    }
    let mut metadata = field.metadata().clone();
    metadata.insert(GIVEN_NAME.to_owned(), field.name().clone());
    Arc::new(field.as_ref().clone().with_metadata(metadata))
}
