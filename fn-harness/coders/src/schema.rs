//! What a Beam schema says about the encoding of its rows, besides the types of its fields.

use sponge_proto::pipeline::{self as pb, atomic_type_value::Value, field_value::FieldValue};

/// The schema option for rows that are their fields alone, with no field count and no bitmap of nulls.
pub const STATIC_ENCODING: &str = "beam:option:row:static_encoding";

/// The value of an option that is no container.
pub fn option<'a>(options: &'a [pb::Option], name: &str) -> Option<&'a Value> {
    match options.iter().find(|option| option.name == name)?.value.as_ref()?.field_value.as_ref()? {
        FieldValue::AtomicValue(atomic) => atomic.value.as_ref(),
        _ => None,
    }
}

/// Whether it has [`STATIC_ENCODING`], as Python's tuples do.
pub fn is_static(schema: &pb::Schema) -> bool {
    option(&schema.options, STATIC_ENCODING) == Some(&Value::Boolean(true))
}

/// The indices of the fields, in the order in which they are encoded.
pub fn encoding_order(schema: &pb::Schema) -> Vec<usize> {
    let mut order = Vec::from_iter(0..schema.fields.len());
    if schema.encoding_positions_set {
        order.sort_by_key(|&index| schema.fields[index].encoding_position);
    }
    order
}

/// A nullable field that is encoded at another position than its index. Python marks its nulls at the index and Java
/// at the position, so only the SDK that wrote such a row can read it.
pub fn displaced_nullable(schema: &pb::Schema) -> Option<&pb::Field> {
    let displaced = encoding_order(schema).into_iter().enumerate().filter(|(position, index)| position != index);
    displaced.map(|(_, index)| &schema.fields[index]).find(|field| field.r#type.as_ref().is_some_and(|it| it.nullable))
}
