//! The extent of a value under each standard coder.

use prost::Message;
use serde::{Deserialize, Serialize};
use sponge_proto::pipeline::{self as pb, field_type::TypeInfo};
use sponge_proto::urns::{coder, logical_type};

use crate::{DecodeError, Pane, Reader, iterable, schema};

/// Enough of a coder to tell where one value ends, in the nested context.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    /// This many bytes.
    Fixed(usize),
    /// A varint.
    VarInt,
    /// A varint length, then that many bytes.
    Prefixed,
    /// A pane.
    Pane,
    /// One value of each shape.
    Tuple(Vec<Shape>),
    /// An [`iterable`] of values.
    Iterable(Box<Shape>),
    /// A flag byte, and a value if the byte is `present`.
    #[allow(missing_docs)]
    Optional { present: u8, value: Box<Shape> },
    /// A field count, a bitmap of null fields, then the other fields.
    Row(Vec<Shape>),
}

impl Shape {
    /// The shape of a standard coder, given those of its components; `None` if it is not standard or is malformed.
    pub fn of(urn: &str, payload: &[u8], components: &[Shape]) -> Option<Self> {
        let list = |item: &Shape| Self::Iterable(Box::new(item.clone()));
        Some(match (urn, components) {
            (coder::BYTES | coder::STRING_UTF8, []) | (coder::LENGTH_PREFIX, [_]) => Self::Prefixed,
            (coder::BOOL, []) => Self::Fixed(1),
            (coder::DOUBLE, []) => Self::Fixed(8),
            (coder::VARINT, []) => Self::VarInt,
            (coder::GLOBAL_WINDOW, []) => Self::Fixed(0),
            (coder::INTERVAL_WINDOW, []) => Self::Tuple(vec![Self::Fixed(8), Self::VarInt]),
            (coder::CUSTOM_WINDOW, [window]) => Self::Tuple(vec![Self::Fixed(8), window.clone()]),
            (coder::KV, [_, _]) => Self::Tuple(components.to_vec()),
            (coder::ITERABLE | coder::STATE_BACKED_ITERABLE, [item]) => list(item),
            (coder::NULLABLE, [value]) => value.clone().nullable(),
            (coder::SHARDED_KEY, [key]) => Self::Tuple(vec![Self::Prefixed, key.clone()]),
            (coder::PARAM_WINDOWED_VALUE, [value, _]) => value.clone(),
            (coder::WINDOWED_VALUE, [value, window]) => {
                Self::Tuple(vec![Self::Fixed(8), list(window), Self::Pane, value.clone()])
            }
            (coder::TIMER, [key, window]) => {
                let firing = Box::new(Self::Tuple(vec![Self::Fixed(16), Self::Pane]));
                let unless_cleared = Self::Optional { present: 0, value: firing };
                Self::Tuple(vec![key.clone(), Self::Prefixed, list(window), unless_cleared])
            }
            (coder::ROW, []) => Self::of_schema(&pb::Schema::decode(payload).ok()?)?,
            _ => return None,
        })
    }

    fn nullable(self) -> Self {
        Self::Optional { present: 1, value: Box::new(self) }
    }

    fn of_schema(schema: &pb::Schema) -> Option<Self> {
        let field = |index: usize| Self::of_field(schema.fields[index].r#type.as_ref()?);
        let fields = schema::encoding_order(schema).into_iter().map(field).collect::<Option<_>>()?;
        Some(if schema::is_static(schema) { Self::Tuple(fields) } else { Self::Row(fields) })
    }

    fn of_field(field: &pb::FieldType) -> Option<Self> {
        // A row marks its null fields in a bitmap; a container gives each nullable item a flag.
        let item = |item: &Option<Box<pb::FieldType>>| {
            let item = item.as_deref()?;
            Self::of_field(item).map(|shape| if item.nullable { shape.nullable() } else { shape })
        };
        Some(match field.type_info.as_ref()? {
            TypeInfo::AtomicType(atomic) => match pb::AtomicType::try_from(*atomic).ok()? {
                pb::AtomicType::Unspecified => return None,
                pb::AtomicType::Byte | pb::AtomicType::Boolean => Self::Fixed(1),
                pb::AtomicType::Int16 => Self::Fixed(2),
                pb::AtomicType::Float => Self::Fixed(4),
                pb::AtomicType::Double => Self::Fixed(8),
                pb::AtomicType::Int32 | pb::AtomicType::Int64 => Self::VarInt,
                pb::AtomicType::String | pb::AtomicType::Bytes => Self::Prefixed,
            },
            TypeInfo::ArrayType(array) => Self::Iterable(Box::new(item(&array.element_type)?)),
            TypeInfo::IterableType(items) => Self::Iterable(Box::new(item(&items.element_type)?)),
            TypeInfo::MapType(map) => {
                Self::Iterable(Box::new(Self::Tuple(vec![item(&map.key_type)?, item(&map.value_type)?])))
            }
            TypeInfo::RowType(row) => Self::of_schema(row.schema.as_ref()?)?,
            TypeInfo::LogicalType(logical) => match logical.urn.as_str() {
                logical_type::MILLIS_INSTANT => Self::Fixed(8),
                logical_type::DECIMAL => Self::Tuple(vec![Self::VarInt, Self::Prefixed]),
                urn if urn.starts_with("beam:logical_type:") => Self::of_field(logical.representation.as_ref()?)?,
                _ => return None,
            },
        })
    }

    /// Reads one value, and returns its bytes.
    #[inline]
    pub fn take<'a>(&self, reader: &mut Reader<'a>) -> Result<&'a [u8], DecodeError> {
        reader.span(|reader| self.skip(reader))
    }

    /// Passes over one value.
    #[inline]
    pub fn skip(&self, reader: &mut Reader<'_>) -> Result<(), DecodeError> {
        match self {
            Self::Prefixed => reader.prefixed().map(drop),
            Self::VarInt => reader.varint().map(drop),
            Self::Fixed(len) => reader.take(*len).map(drop),
            _ => self.skip_composite(reader),
        }
    }

    fn skip_composite(&self, reader: &mut Reader<'_>) -> Result<(), DecodeError> {
        match self {
            Self::Prefixed | Self::VarInt | Self::Fixed(_) => self.skip(reader),
            Self::Pane => Pane::read(reader).map(drop),
            Self::Tuple(parts) => parts.iter().try_for_each(|part| part.skip(reader)),
            Self::Iterable(item) => iterable::read_blocks(reader, |reader, count| {
                // If one item is empty, all are, and a few bytes can announce billions of them.
                if count == 0 || item.take(reader)?.is_empty() {
                    return Ok(());
                }
                (1..count).try_for_each(|_| item.skip(reader))
            }),
            Self::Optional { present, value } => match reader.byte()? {
                flag if flag == *present => value.skip(reader),
                0 | 1 => Ok(()),
                _ => Err(DecodeError::Invalid("flag")),
            },
            Self::Row(fields) => {
                let fields = fields.get(..reader.length()?).ok_or(DecodeError::Invalid("field count"))?;
                let nulls = reader.prefixed()?;
                let is_null = |index: usize| nulls.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1);
                fields.iter().enumerate().filter(|(index, _)| !is_null(*index)).try_for_each(|(_, f)| f.skip(reader))
            }
        }
    }
}
