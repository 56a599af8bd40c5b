//! Writes the values of a column as Beam encodes them.

use anyhow::{Result, ensure};
use arrow::array::{Array, ArrayData, ArrayRef, AsArray};
use arrow::datatypes::ArrowNativeType;
use sponge_coders::{iterable, put_prefixed, put_timestamp, put_varint};

use super::{ANY_DECIMAL, Kind, RowEncoding, Slot};

pub(crate) struct Encoder<'a> {
    kind: &'a Kind,
    data: ArrayData,
    children: Vec<Encoder<'a>>,
}

impl<'a> Encoder<'a> {
    /// The column has the type of `kind`.
    pub fn new(kind: &'a Kind, column: &ArrayRef) -> Self {
        let all = |slots: &'a [Slot], columns: &[ArrayRef]| {
            slots.iter().zip(columns).map(|(slot, column)| Self::new(&slot.kind, column)).collect()
        };
        let children = match kind {
            Kind::List(item) => vec![Self::new(&item.kind, column.as_list::<i32>().values())],
            Kind::Map(pair) => all(&pair[..], column.as_map().entries().columns()),
            Kind::Row(slots, _) => all(slots, column.as_struct().columns()),
            Kind::Prefixed(inner) => vec![Self::new(inner, column)],
            _ => Vec::new(),
        };
        Self { kind, data: column.to_data(), children }
    }

    #[inline]
    fn value<T: ArrowNativeType>(&self, row: usize) -> T {
        self.data.buffer::<T>(0)[row]
    }

    #[inline]
    fn span(&self, row: usize) -> std::ops::Range<usize> {
        self.value::<i32>(row) as usize..self.value::<i32>(row + 1) as usize
    }

    #[inline]
    fn is_null(&self, slot: &Slot, row: usize) -> Result<bool> {
        let is_null = self.data.is_null(row);
        ensure!(!is_null || slot.field.is_nullable(), "{:?} is null, which its type does not allow", slot.field.name());
        Ok(is_null)
    }

    /// Writes a value, with a flag before it if it may be null.
    #[inline]
    pub fn write_item(&self, slot: &Slot, row: usize, out: &mut Vec<u8>) -> Result<()> {
        let is_null = self.is_null(slot, row)?;
        if slot.field.is_nullable() {
            out.push(u8::from(!is_null));
        }
        if is_null { Ok(()) } else { self.write(row, out) }
    }

    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        match self.kind {
            Kind::Bool => {
                out.push(arrow::util::bit_util::get_bit(&self.data.buffers()[0], self.data.offset() + row).into());
            }
            Kind::Byte => out.push(self.value::<i8>(row) as u8),
            Kind::Short => out.extend(self.value::<i16>(row).to_be_bytes()),
            Kind::Int => put_varint(out, (self.value::<i32>(row) as u32).into()),
            Kind::Date => put_varint(out, self.value::<i32>(row).into()),
            Kind::Long => put_varint(out, self.value(row)),
            Kind::Float => out.extend(self.value::<f32>(row).to_be_bytes()),
            Kind::Double => out.extend(self.value::<f64>(row).to_be_bytes()),
            Kind::Millis => put_timestamp(out, self.value(row)),
            Kind::Micros => {
                let micros = self.value::<i64>(row);
                out.extend([2, 0]);
                put_varint(out, micros.div_euclid(1_000_000));
                put_varint(out, micros.rem_euclid(1_000_000));
            }
            Kind::Decimal(precision, scale) => decimal(self.value(row), *precision, *scale, out),
            Kind::Text | Kind::Bytes => put_prefixed(out, &self.data.buffers()[1][self.span(row)]),
            Kind::Raw(_) => out.extend_from_slice(&self.data.buffers()[1][self.span(row)]),
            Kind::Prefixed(_) => {
                let start = out.len();
                self.children[0].write(row, out)?;
                let end = out.len();
                put_varint(out, (end - start) as i64);
                let prefix = out.len() - end;
                out[start..].rotate_right(prefix);
            }
            Kind::List(item) => self.write_items(std::slice::from_ref(item), row, out)?,
            Kind::Map(pair) => self.write_items(&pair[..], row, out)?,
            Kind::Row(slots, RowEncoding { order, is_static: true }) => {
                for &index in order {
                    let (child, name) = (&self.children[index], slots[index].field.name());
                    ensure!(!child.data.is_null(row), "{name:?} is null, which static encoding does not allow");
                    child.write(row, out)?;
                }
            }
            Kind::Row(slots, RowEncoding { order, is_static: false }) => {
                put_varint(out, slots.len() as i64);
                let mut nulls = Vec::new();
                for (position, &index) in order.iter().enumerate() {
                    if self.children[index].is_null(&slots[index], row)? {
                        nulls.resize(position / 8 + 1, 0);
                        nulls[position / 8] |= 1 << (position % 8);
                    }
                }
                put_prefixed(out, &nulls);
                let mut present = order.iter().map(|&index| &self.children[index]).filter(|it| !it.data.is_null(row));
                present.try_for_each(|child| child.write(row, out))?;
            }
        }
        Ok(())
    }

    fn write_items(&self, slots: &[Slot], row: usize, out: &mut Vec<u8>) -> Result<()> {
        iterable::put_count(out, self.span(row).len());
        self.span(row).try_for_each(|item| {
            self.children.iter().zip(slots).try_for_each(|(child, slot)| child.write_item(slot, item, out))
        })
    }
}

fn decimal(mut value: i128, precision: u8, mut scale: i8, out: &mut Vec<u8>) {
    let has_own_scale = (precision, scale) == ANY_DECIMAL;
    while has_own_scale && scale > 0 && value % 10 == 0 {
        (value, scale) = (value / 10, scale - 1);
    }
    let sign_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() };
    put_varint(out, (i32::from(scale) as u32).into());
    put_prefixed(out, &value.to_be_bytes()[(sign_bits as usize - 1) / 8..]);
}
