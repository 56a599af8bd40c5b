//! Names of columns that are no identifiers, such as `Order ID`.

use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Fields};
use sponge_coders::schema;
use sponge_proto::pipeline::{self as pb, atomic_type_value::Value};

/// Python's rows are named tuples, so its client renames such a field, and keeps the column's name in this option.
const COLUMN_NAME: &str = "sponge:option:column_name:v1";

/// Under this key such a column has its name again, which tells it from the text of an expression.
const GIVEN_NAME: &str = "sponge:name";

/// Under this key a column that is called `expr_N` has the name that it had in its query.
const QUERY_NAME: &str = "sponge:query_name";

pub(super) fn column_name(field: &pb::Field) -> &str {
    match schema::option(&field.options, COLUMN_NAME) {
        Some(Value::String(name)) => name,
        _ => &field.name,
    }
}

/// Whether a column of a query's result has a name to keep: a word, or the name of an input's column.
pub fn is_given_name(field: &Field) -> bool {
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

/// The column at `index` of a result, for which its query has made up a name or has one that is no word.
pub fn numbered(field: &Field, index: usize) -> FieldRef {
    let mut metadata = field.metadata().clone();
    metadata.insert(QUERY_NAME.to_owned(), field.name().clone());
    Arc::new(field.clone().with_name(format!("expr_{index}")).with_metadata(metadata))
}

/// Gives [`numbered`] columns their names back if the user has written those in quotes, as in `AS "Total Sales"`.
/// `config` is the JSON of the transform's settings.
pub fn with_quoted_names(fields: &Fields, config: &str) -> Fields {
    let is_quoted = |name: &&String| {
        let in_json = serde_json::Value::from(format!("\"{}\"", name.replace('"', "\"\""))).to_string();
        config.contains(&in_json[1..in_json.len() - 1]) && fields.find(name).is_none()
    };
    let named = |field: &FieldRef| match field.metadata().get(QUERY_NAME).filter(is_quoted) {
        Some(name) => Arc::new(field.as_ref().clone().with_name(name)),
        None => field.clone(),
    };
    fields.iter().map(named).collect()
}
