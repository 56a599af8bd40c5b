//! Avro's schemas, as JSON: the one for some columns, and the changes that others need before they are read.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use serde_json::{Value, json};

/// Beam has no type for these, so they are read as the text, the number or the bytes that they are written as.
const PLAIN_LOGICAL_TYPES: [&str; 4] = ["uuid", "time-millis", "time-micros", "duration"];

fn check_name(name: &str) -> Result<()> {
    let is_legal = name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
        && name.starts_with(|it: char| !it.is_ascii_digit());
    ensure!(is_legal, "{name:?} is no name in Avro, which has ASCII letters, digits and _, and no digit first");
    Ok(())
}

/// A record with these columns. One that is nullable has the default null, so that it can be added to a schema later.
pub(super) fn record(full_name: &str, fields: &Fields) -> Result<Value> {
    full_name.split('.').try_for_each(check_name)?;
    let mut members = Vec::new();
    for field in fields {
        check_name(field.name())?;
        let of_field = type_of(field, &format!("{full_name}.{}", field.name()));
        let mut member =
            json!({ "name": field.name(), "type": of_field.with_context(|| format!("column {:?}", field.name()))? });
        if field.is_nullable() {
            member["default"] = Value::Null;
        }
        members.push(member);
    }
    Ok(json!({ "type": "record", "name": full_name, "fields": members }))
}

/// A struct is a record that is named after its `place`.
fn type_of(field: &Field, place: &str) -> Result<Value> {
    let logical = |plain: &str, name: &str| json!({ "type": plain, "logicalType": name });
    let required = match field.data_type() {
        DataType::Boolean => json!("boolean"),
        DataType::Int8 | DataType::Int16 | DataType::Int32 => json!("int"),
        DataType::Int64 => json!("long"),
        DataType::Float32 => json!("float"),
        DataType::Float64 => json!("double"),
        DataType::Utf8 => json!("string"),
        DataType::Binary => json!("bytes"),
        DataType::Date32 => logical("int", "date"),
        DataType::Timestamp(TimeUnit::Millisecond, _) => logical("long", "timestamp-millis"),
        DataType::Timestamp(TimeUnit::Microsecond, _) => logical("long", "timestamp-micros"),
        DataType::Decimal128(precision, scale) => {
            json!({ "type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale })
        }
        DataType::List(item) => json!({ "type": "array", "items": type_of(item, place)? }),
        DataType::Map(entry, _) => match entry.data_type() {
            DataType::Struct(pair) if *pair[0].data_type() == DataType::Utf8 => {
                json!({ "type": "map", "values": type_of(&pair[1], place)? })
            }
            _ => bail!("the keys of a map must be text in Avro"),
        },
        // No record may have the name of a primitive type, as a column may.
        DataType::Struct(fields) => record(&format!("{place}_record"), fields)?,
        other => bail!("Avro has no type for {other}"),
    };
    Ok(if field.is_nullable() { json!(["null", required]) } else { required })
}

/// The same records, in types that Beam has.
pub(super) fn readable(schema: &str) -> Result<String> {
    fn simplify(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(simplify),
            Value::Object(members) => {
                members.retain(|key, it| key != "logicalType" || !PLAIN_LOGICAL_TYPES.iter().any(|name| it == name));
                members.values_mut().for_each(simplify);
            }
            _ => {}
        }
    }
    let mut schema: Value = serde_json::from_str(schema).context("its Avro schema is no JSON")?;
    ensure!(schema["type"] == "record", "its Avro schema is no record, so it has no columns");
    simplify(&mut schema);
    Ok(schema.to_string())
}

/// Puts the `definitions` of named types, by full name, where `schema` first uses each.
pub(crate) fn with_definitions(mut schema: Value, mut definitions: HashMap<String, Value>) -> Value {
    define(&mut schema, "", &mut definitions);
    schema
}

fn define(schema: &mut Value, namespace: &str, definitions: &mut HashMap<String, Value>) {
    match schema {
        Value::String(name) => {
            if let Some(definition) =
                definitions.remove(&format!("{namespace}.{name}")).or_else(|| definitions.remove(name))
            {
                *schema = definition;
                define(schema, "", definitions);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| define(item, namespace, definitions)),
        Value::Object(members) => {
            let text = |key| members.get(key).and_then(Value::as_str);
            let in_name = text("name").and_then(|name| name.rsplit_once('.')).map(|(namespace, _)| namespace);
            let namespace = in_name.or(text("namespace")).unwrap_or(namespace).to_owned();
            for key in ["type", "fields", "items", "values"] {
                if let Some(inner) = members.get_mut(key) {
                    define(inner, &namespace, definitions);
                }
            }
        }
        _ => {}
    }
}
