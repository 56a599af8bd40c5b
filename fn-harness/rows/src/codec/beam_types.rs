//! The Beam type for an Arrow column.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use arrow::datatypes::{DataType, Field, Fields, SchemaRef, TimeUnit};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::Message;
use sponge_proto::pipeline::field_value::FieldValue;
use sponge_proto::pipeline::{self as pb, AtomicType, atomic_type_value::Value, field_type::TypeInfo};
use sponge_proto::urns::logical_type;

use super::{ANY_DECIMAL, Kind};

/// Under this key a column remembers a Beam type that its Arrow type does not imply.
const NOTE: &str = "beam:type";

pub(super) fn note(beam: &pb::FieldType) -> Option<(String, String)> {
    let is_implied = !matches!(beam.type_info, Some(TypeInfo::LogicalType(_) | TypeInfo::IterableType(_)));
    (!is_implied).then(|| (NOTE.into(), BASE64_STANDARD.encode(beam.encode_to_vec())))
}

fn noted(field: &Field) -> Option<TypeInfo> {
    let beam = pb::FieldType::decode(&*BASE64_STANDARD.decode(field.metadata().get(NOTE)?).ok()?).ok()?;
    (Kind::of(&beam).ok()?.data_type() == *field.data_type()).then_some(beam.type_info)?
}

/// The precision and the scale that a decimal declares, if Arrow has room for them.
pub(super) fn digits(decimal: &pb::LogicalType) -> Option<(u8, i8)> {
    let FieldValue::RowValue(row) = decimal.argument.as_ref()?.field_value.as_ref()? else { return None };
    let number = |index: usize| match row.values.get(index)?.field_value.as_ref()? {
        FieldValue::AtomicValue(pb::AtomicTypeValue { value: Some(Value::Int32(number)) }) => Some(*number),
        _ => None,
    };
    let (precision, scale) = (number(0)?, number(1)?);
    ((1..=38).contains(&precision) && (0..=precision).contains(&scale)).then_some((precision as u8, scale as i8))
}

/// A primitive type that is never null.
pub fn atomic(atomic: AtomicType) -> pb::FieldType {
    required(TypeInfo::AtomicType(atomic.into()))
}

fn required(info: TypeInfo) -> pb::FieldType {
    pb::FieldType { nullable: false, type_info: Some(info) }
}

fn row<const N: usize>(names: [&str; N], each: AtomicType) -> pb::FieldType {
    let field = |name: &str| pb::Field { name: name.into(), r#type: Some(atomic(each)), ..Default::default() };
    required(TypeInfo::RowType(pb::RowType { schema: Some(schema_of(names.map(field).into())) }))
}

fn logical(urn: &str, representation: pb::FieldType) -> pb::LogicalType {
    pb::LogicalType { urn: urn.into(), representation: Some(representation.into()), ..Default::default() }
}

fn decimal(precision: u8, scale: i8) -> pb::LogicalType {
    let any = logical(logical_type::DECIMAL, atomic(AtomicType::Bytes));
    if (precision, scale) == ANY_DECIMAL {
        return any;
    }
    let value = |value| pb::FieldValue { field_value: Some(value) };
    let number = |number| value(FieldValue::AtomicValue(pb::AtomicTypeValue { value: Some(Value::Int32(number)) }));
    pb::LogicalType {
        argument_type: Some(row(["precision", "scale"], AtomicType::Int32).into()),
        argument: Some(value(FieldValue::RowValue(pb::Row {
            values: vec![number(precision.into()), number(scale.into())],
        }))),
        ..logical(logical_type::FIXED_DECIMAL, required(TypeInfo::LogicalType(any.into())))
    }
}

fn beam_type(field: &Field) -> Result<pb::FieldType> {
    let info = noted(field).map_or_else(|| implied(field.data_type()), Ok)?;
    Ok(pb::FieldType { nullable: field.is_nullable(), type_info: Some(info) })
}

fn implied(data_type: &DataType) -> Result<TypeInfo> {
    use DataType as Arrow;
    let plain = |atomic: AtomicType| TypeInfo::AtomicType(atomic.into());
    let named = |urn, representation| TypeInfo::LogicalType(logical(urn, representation).into());
    Ok(match data_type {
        Arrow::Boolean => plain(AtomicType::Boolean),
        Arrow::Int8 => plain(AtomicType::Byte),
        Arrow::Int16 | Arrow::UInt8 => plain(AtomicType::Int16),
        Arrow::Int32 | Arrow::UInt16 => plain(AtomicType::Int32),
        Arrow::Int64 | Arrow::UInt32 | Arrow::UInt64 => plain(AtomicType::Int64),
        Arrow::Float16 | Arrow::Float32 => plain(AtomicType::Float),
        Arrow::Float64 => plain(AtomicType::Double),
        Arrow::Null | Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View => plain(AtomicType::String),
        Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView | Arrow::FixedSizeBinary(_) => plain(AtomicType::Bytes),
        Arrow::Timestamp(TimeUnit::Second | TimeUnit::Millisecond, _) => {
            named(logical_type::MILLIS_INSTANT, atomic(AtomicType::Int64))
        }
        Arrow::Timestamp(..) => named(logical_type::MICROS_INSTANT, row(["seconds", "micros"], AtomicType::Int64)),
        Arrow::Date32 | Arrow::Date64 => named(logical_type::DATE, atomic(AtomicType::Int64)),
        Arrow::Decimal32(precision, scale)
        | Arrow::Decimal64(precision, scale)
        | Arrow::Decimal128(precision, scale) => TypeInfo::LogicalType(decimal(*precision, *scale).into()),
        Arrow::List(item) | Arrow::LargeList(item) | Arrow::FixedSizeList(item, _) => {
            TypeInfo::ArrayType(pb::ArrayType { element_type: Some(beam_type(item)?.into()) }.into())
        }
        Arrow::Map(entries, _) => match entries.data_type() {
            Arrow::Struct(pair) if pair.len() == 2 => {
                let (key, value) = (beam_type(&pair[0])?, beam_type(&pair[1])?);
                TypeInfo::MapType(pb::MapType { key_type: Some(key.into()), value_type: Some(value.into()) }.into())
            }
            other => bail!("a map cannot hold {other}"),
        },
        Arrow::Struct(fields) => TypeInfo::RowType(pb::RowType { schema: Some(beam_schema(fields)?) }),
        Arrow::Dictionary(_, values) => implied(values)?,
        other => bail!("Beam has no type for {other}. Cast it to another"),
    })
}

/// The Beam schema for these columns.
pub fn beam_schema(fields: &Fields) -> Result<pb::Schema> {
    let mut names = HashSet::new();
    let field = |field: &std::sync::Arc<Field>| {
        let name = field.name().clone();
        ensure!(names.insert(name.clone()), "two columns are called {name:?}");
        let beam = beam_type(field).with_context(|| format!("column {name:?}"))?;
        Ok(pb::Field { name, r#type: Some(beam), ..Default::default() })
    };
    fields.iter().map(field).collect::<Result<_>>().map(schema_of)
}

/// A schema whose id follows from its fields. SDKs take two schemas with one id for the same, and Java wants a UUID.
pub fn schema_of(fields: Vec<pb::Field>) -> pb::Schema {
    let schema = pb::Schema { fields, ..Default::default() };
    let id = uuid::Uuid::from_u128(xxhash_rust::xxh3::xxh3_128(&schema.encode_to_vec()));
    pb::Schema { id: id.to_string(), ..schema }
}

/// The same columns, in the types that they have after a trip through Beam.
pub fn portable(fields: &Fields) -> Result<SchemaRef> {
    Kind::of_schema(&beam_schema(fields)?)?.schema().context("it is no row")
}

/// The type that a column has after a trip through Beam.
pub fn portable_type(data_type: &DataType) -> Result<DataType> {
    Ok(Kind::of(&required(implied(data_type)?))?.data_type())
}
