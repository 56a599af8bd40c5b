//! Beam's row coder on Arrow columns, and the mapping between their types.

mod beam_types;
mod decode;
mod encode;
mod names;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use sponge_coders::{Reader, Shape, schema};
use sponge_proto::pipeline::{self as pb, AtomicType, field_type::TypeInfo};
use sponge_proto::urns::logical_type;

pub use beam_types::{atomic, beam_schema, portable, portable_type, schema_of};
pub(crate) use decode::Decoder;
pub(crate) use encode::Encoder;
pub use names::{is_given_name, numbered, with_quoted_names};

/// The precision and scale for decimals that declare none.
const ANY_DECIMAL: (u8, i8) = (38, 9);

/// How a value is encoded, and which column holds it.
#[derive(Debug, Clone)]
pub(crate) enum Kind {
    Bool,
    Byte,
    Short,
    Int,
    Long,
    Float,
    Double,
    Text,
    Bytes,
    Millis,
    Micros,
    Date,
    Decimal(u8, i8),
    List(Box<Slot>),
    Map(Box<[Slot; 2]>),
    Row(Vec<Slot>, RowEncoding),
    /// Behind its length.
    Prefixed(Box<Kind>),
    /// Kept as it is encoded.
    Raw(Shape),
}

/// How the fields of a row are laid out on the wire.
#[derive(Debug, Clone)]
pub(crate) struct RowEncoding {
    /// The indices of the fields.
    order: Vec<usize>,
    /// Whether the field count and the bitmap of nulls are left out.
    is_static: bool,
}

/// A field, or an item of a container.
#[derive(Debug, Clone)]
pub(crate) struct Slot {
    pub kind: Kind,
    pub field: FieldRef,
}

impl Slot {
    pub fn new(name: &str, kind: Kind, nullable: bool) -> Self {
        Self { field: Field::new(name, kind.data_type(), nullable).into(), kind }
    }

    fn of(name: &str, beam: Option<&pb::FieldType>) -> Result<Self> {
        let beam = beam.context("it has no type")?;
        let kind = Kind::of(beam)?;
        let notes: HashMap<_, _> = beam_types::note(beam).into_iter().collect();
        Ok(Self { field: Field::new(name, kind.data_type(), beam.nullable).with_metadata(notes).into(), kind })
    }
}

impl Kind {
    pub fn of_schema(schema: &pb::Schema) -> Result<Self> {
        let slot = |field: &pb::Field| {
            Slot::of(names::column_name(field), field.r#type.as_ref())
                .with_context(|| format!("field {:?}", field.name))
        };
        if let Some(pb::Field { name, .. }) = schema::displaced_nullable(schema) {
            bail!(
                "field {name:?} is nullable and has an encoding position other than its own, which SDKs encode \
                 differently. Convert the rows to a schema without encoding positions"
            );
        }
        let encoding = RowEncoding { order: schema::encoding_order(schema), is_static: schema::is_static(schema) };
        Ok(Self::Row(schema.fields.iter().map(slot).collect::<Result<_>>()?, encoding))
    }

    fn of(beam: &pb::FieldType) -> Result<Self> {
        let list = |item: Option<&pb::FieldType>| Slot::of("item", item).map(|item| Self::List(item.into()));
        Ok(match beam.type_info.as_ref().context("it has no type")? {
            TypeInfo::AtomicType(atomic) => match AtomicType::try_from(*atomic)? {
                AtomicType::Unspecified => bail!("it has no type"),
                AtomicType::Boolean => Self::Bool,
                AtomicType::Byte => Self::Byte,
                AtomicType::Int16 => Self::Short,
                AtomicType::Int32 => Self::Int,
                AtomicType::Int64 => Self::Long,
                AtomicType::Float => Self::Float,
                AtomicType::Double => Self::Double,
                AtomicType::String => Self::Text,
                AtomicType::Bytes => Self::Bytes,
            },
            TypeInfo::ArrayType(array) => list(array.element_type.as_deref())?,
            TypeInfo::IterableType(items) => list(items.element_type.as_deref())?,
            TypeInfo::MapType(map) => {
                let (key, value) = (map.key_type.as_deref(), map.value_type.as_deref());
                Self::Map([Slot::of("key", key)?, Slot::of("value", value)?].into())
            }
            TypeInfo::RowType(row) => Self::of_schema(row.schema.as_ref().context("it has no schema")?)?,
            TypeInfo::LogicalType(logical) => match logical.urn.as_str() {
                logical_type::MILLIS_INSTANT => Self::Millis,
                logical_type::MICROS_INSTANT => Self::Micros,
                logical_type::DATE => Self::Date,
                logical_type::DECIMAL | logical_type::FIXED_DECIMAL => {
                    let (precision, scale) = beam_types::digits(logical).unwrap_or(ANY_DECIMAL);
                    Self::Decimal(precision, scale)
                }
                logical_type::PYTHON_ANY => bail!("its type is Any. Declare the types of the row, as in a NamedTuple"),
                urn => Self::of(logical.representation.as_ref().with_context(|| format!("{urn} is not portable"))?)?,
            },
        })
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Byte => DataType::Int8,
            Self::Short => DataType::Int16,
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Text => DataType::Utf8,
            Self::Bytes | Self::Raw(_) => DataType::Binary,
            Self::Millis => DataType::Timestamp(TimeUnit::Millisecond, None),
            Self::Micros => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Date => DataType::Date32,
            Self::Decimal(precision, scale) => DataType::Decimal128(*precision, *scale),
            Self::List(item) => DataType::List(item.field.clone()),
            Self::Map(pair) => DataType::Map(Field::new("entries", DataType::Struct(entry(pair)), false).into(), false),
            Self::Row(slots, _) => DataType::Struct(fields(slots)),
            Self::Prefixed(inner) => inner.data_type(),
        }
    }

    /// The columns of a row.
    pub fn schema(&self) -> Option<SchemaRef> {
        let DataType::Struct(fields) = self.data_type() else { return None };
        Some(Arc::new(Schema::new(Vec::from_iter(fields.iter().map(names::marked)))))
    }
}

/// One encoded row, as a batch.
pub fn decode_row(schema: &pb::Schema, row: &[u8]) -> Result<RecordBatch> {
    let kind = Kind::of_schema(schema)?;
    let mut decoder = Decoder::new(&kind);
    decoder.read(&mut Reader::new(row))?;
    Ok(decoder.finish()?.as_struct().into())
}

fn fields(slots: &[Slot]) -> Fields {
    slots.iter().map(|slot| slot.field.clone()).collect()
}

/// Arrow allows no null key.
fn entry([key, value]: &[Slot; 2]) -> Fields {
    [Arc::new(key.field.as_ref().clone().with_nullable(false)), value.field.clone()].into()
}
