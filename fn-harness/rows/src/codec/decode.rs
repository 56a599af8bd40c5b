//! Reads encoded values into a column.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use arrow::array::{
    ArrayData, ArrayRef, BooleanArray, ListArray, MapArray, NullBufferBuilder, StructArray, make_array,
};
use arrow::buffer::{Buffer, MutableBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Decimal128Type, DecimalType};
use sponge_coders::{Reader, iterable};

use super::{Kind, RowEncoding, Slot, entry, fields};

pub(crate) struct Decoder<'a> {
    kind: &'a Kind,
    nulls: NullBufferBuilder,
    values: MutableBuffer,
    offsets: Vec<i32>,
    children: Vec<Decoder<'a>>,
}

impl<'a> Decoder<'a> {
    pub fn new(kind: &'a Kind) -> Self {
        let children = match kind {
            Kind::List(item) => vec![Self::new(&item.kind)],
            Kind::Map(pair) => pair.iter().map(|slot| Self::new(&slot.kind)).collect(),
            Kind::Row(slots, _) => slots.iter().map(|slot| Self::new(&slot.kind)).collect(),
            Kind::Prefixed(inner) => vec![Self::new(inner)],
            _ => Vec::new(),
        };
        Self { kind, nulls: NullBufferBuilder::new(0), values: MutableBuffer::new(0), offsets: vec![0], children }
    }

    /// Reads a value that has a flag before it if it may be null.
    pub fn read_item(&mut self, slot: &Slot, reader: &mut Reader<'_>) -> Result<()> {
        if slot.field.is_nullable() && reader.byte()? == 0 {
            self.push_null();
            return Ok(());
        }
        self.read(reader)
    }

    pub fn read(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        match self.kind {
            Kind::Bool | Kind::Byte => self.values.push(reader.byte()?),
            Kind::Short => self.values.push(i16::from_be_bytes(reader.array()?)),
            Kind::Int => self.values.push(reader.varint()? as i32),
            Kind::Date => self.values.push(i32::try_from(reader.varint()?)?),
            Kind::Long => self.values.push(reader.varint()?),
            Kind::Float => self.values.push(f32::from_be_bytes(reader.array()?)),
            Kind::Double => self.values.push(f64::from_be_bytes(reader.array()?)),
            Kind::Millis => self.values.push(reader.timestamp()?),
            Kind::Micros => self.values.push(micros(reader)?),
            Kind::Decimal(precision, scale) => self.values.push(decimal(reader, *precision, *scale)?),
            Kind::Text | Kind::Bytes => self.push_bytes(reader.prefixed()?)?,
            Kind::Raw(shape) => self.push_bytes(shape.take(reader)?)?,
            Kind::Prefixed(_) => self.children[0].read(&mut Reader::new(reader.prefixed()?))?,
            Kind::List(item) => self.read_items(std::slice::from_ref(item), reader)?,
            Kind::Map(pair) => self.read_items(&pair[..], reader)?,
            Kind::Row(slots, RowEncoding { order, is_static }) => {
                let (count, nulls) =
                    if *is_static { (slots.len(), &[][..]) } else { (reader.length()?, reader.prefixed()?) };
                ensure!(count <= slots.len(), "a row has {count} fields, and its schema {}", slots.len());
                for (position, &index) in order.iter().enumerate() {
                    if position >= count || nulls.get(position / 8).is_some_and(|byte| byte >> (position % 8) & 1 == 1)
                    {
                        self.children[index].push_null();
                    } else {
                        let name = || format!("field {:?}", slots[index].field.name());
                        self.children[index].read(reader).with_context(name)?;
                    }
                }
            }
        }
        self.nulls.append_non_null();
        Ok(())
    }

    fn push_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.values.extend_from_slice(bytes);
        self.offsets.push(self.values.len().try_into().context("a column has over 2 GiB")?);
        Ok(())
    }

    fn read_items(&mut self, slots: &[Slot], reader: &mut Reader<'_>) -> Result<()> {
        let mut outcome = Ok(());
        let framing = iterable::read_each(reader, |reader| {
            outcome = self.children.iter_mut().zip(slots).try_for_each(|(child, slot)| child.read_item(slot, reader));
            if outcome.is_ok() { Ok(()) } else { Err(sponge_coders::DecodeError::Invalid("item")) }
        });
        outcome?;
        framing?;
        self.offsets.push(self.children[0].nulls.len().try_into()?);
        Ok(())
    }

    fn push_null(&mut self) {
        self.nulls.append_null();
        match self.kind {
            Kind::Row(..) | Kind::Prefixed(_) => self.children.iter_mut().for_each(Self::push_null),
            Kind::Text | Kind::Bytes | Kind::Raw(_) | Kind::List(_) | Kind::Map(_) => {
                self.offsets.extend_from_within(self.offsets.len() - 1..);
            }
            kind => self.values.extend_zeros(kind.data_type().primitive_width().unwrap_or(1)),
        }
    }

    pub fn finish(mut self) -> Result<ArrayRef> {
        let (len, nulls) = (self.nulls.len(), self.nulls.finish());
        let mut children = self.children.into_iter().map(Self::finish).collect::<Result<Vec<_>>>()?;
        let data = ArrayData::builder(self.kind.data_type()).len(len).nulls(nulls.clone());
        Ok(match self.kind {
            Kind::Prefixed(_) => children.remove(0),
            Kind::Bool => Arc::new(BooleanArray::new(self.values.iter().map(|&byte| byte != 0).collect(), nulls)),
            Kind::Row(slots, _) => Arc::new(StructArray::try_new_with_length(fields(slots), children, nulls, len)?),
            Kind::List(item) => {
                let offsets = OffsetBuffer::new(self.offsets.into());
                Arc::new(ListArray::try_new(item.field.clone(), offsets, children.remove(0), nulls)?)
            }
            Kind::Map(pair) => {
                let DataType::Map(field, _) = self.kind.data_type() else { bail!("it is no map") };
                let entries = StructArray::try_new(entry(pair), children, None)?;
                Arc::new(MapArray::try_new(field, OffsetBuffer::new(self.offsets.into()), entries, nulls, false)?)
            }
            Kind::Text | Kind::Bytes | Kind::Raw(_) => {
                make_array(data.add_buffer(Buffer::from_vec(self.offsets)).add_buffer(self.values.into()).build()?)
            }
            _ => make_array(data.add_buffer(self.values.into()).build()?),
        })
    }
}

fn micros(reader: &mut Reader<'_>) -> Result<i64> {
    ensure!(reader.length()? == 2 && reader.prefixed()?.iter().all(|byte| *byte == 0), "a timestamp lacks a part");
    let (seconds, micros) = (reader.varint()?, reader.varint()?);
    i64::try_from(i128::from(seconds) * 1_000_000 + i128::from(micros)).context("a timestamp is out of range")
}

/// On the wire it is its own scale, and then a big-endian integer.
fn decimal(reader: &mut Reader<'_>, precision: u8, scale: i8) -> Result<i128> {
    let (own_scale, digits) = (reader.varint()? as i32, reader.prefixed()?);
    let fitted = || {
        let sign = if *digits.first()? >= 0x80 { -1 } else { 0 };
        let value = digits.iter().try_fold(sign, |sum: i128, &byte| sum.checked_mul(256)?.checked_add(byte.into()))?;
        let shift = i32::from(scale).checked_sub(own_scale)?;
        let factor = 10i128.checked_pow(shift.unsigned_abs())?;
        let value =
            if shift >= 0 { value.checked_mul(factor)? } else { (value % factor == 0).then(|| value / factor)? };
        Decimal128Type::is_valid_decimal_precision(value, precision).then_some(value)
    };
    fitted().with_context(|| format!("a decimal does not fit {precision} digits with {scale} behind the point"))
}
