//! One schema for files whose columns were added, dropped, moved or widened over time.

use anyhow::{Context, Result, bail, ensure};
use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, FieldRef, Fields, TimeUnit};
use sponge_rows::frame::cast;
use sponge_rows::portable_type;

use crate::records::convert_by_name;

/// The fields of both, by name. One that either lacks is nullable.
pub(crate) fn merge(before: &Fields, own: &Fields) -> Result<Fields> {
    let optional = |field: &FieldRef| FieldRef::new(field.as_ref().clone().with_nullable(true));
    let mut merged = Vec::new();
    for field in before {
        let name = field.name();
        merged.push(match Vec::from_iter(own.iter().filter(|it| it.name() == name))[..] {
            [] => optional(field),
            [other] => merge_field(field, other).with_context(|| format!("column {name:?}"))?,
            _ => bail!("two columns are called {name:?}"),
        });
    }
    merged.extend(own.iter().filter(|field| before.find(field.name()).is_none()).map(optional));
    Ok(merged.into())
}

fn merge_field(before: &FieldRef, own: &FieldRef) -> Result<FieldRef> {
    let field = before.as_ref().clone().with_data_type(merge_type(before.data_type(), own.data_type())?);
    Ok(field.with_nullable(before.is_nullable() || own.is_nullable()).into())
}

fn merge_type(before: &DataType, own: &DataType) -> Result<DataType> {
    use DataType::{FixedSizeList, LargeList, List, Map, Null, Struct};
    Ok(match (before, own) {
        _ if before == own => before.clone(),
        (Null, only) | (only, Null) => only.clone(),
        (Struct(before), Struct(own)) => Struct(merge(before, own)?),
        (
            List(before) | LargeList(before) | FixedSizeList(before, _),
            List(own) | LargeList(own) | FixedSizeList(own, _),
        ) => List(merge_field(before, own)?),
        (Map(entry, _), Map(own, _)) => {
            let (Struct(before), Struct(own)) = (entry.data_type(), own.data_type()) else { bail!("it is no map") };
            let pair = before.iter().zip(own).map(|(before, own)| merge_field(before, own)).collect::<Result<_>>()?;
            Map(Field::new(entry.name(), Struct(pair), false).into(), false)
        }
        _ => {
            let (before, own) = (portable_type(before)?, portable_type(own)?);
            wider(&before, &own).with_context(|| format!("it is {own}, and {before} in the files before"))?
        }
    })
}

/// The type that holds the values of two portable types that have no parts.
fn wider(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::{Date32, Decimal128, Float64, Timestamp};
    let is_plain_number = |it: &DataType| it.is_integer() || it.is_floating();
    Some(match (a, b) {
        _ if a == b => a.clone(),
        _ if a.is_integer() && b.is_integer() => std::cmp::max_by_key(a, b, |it| it.primitive_width()).clone(),
        // pandas writes a column of whole numbers as floats once it has a null.
        _ if is_plain_number(a) && is_plain_number(b) => Float64,
        (Timestamp(..), Timestamp(..)) => Timestamp(TimeUnit::Microsecond, None),
        (Date32, time @ Timestamp(..)) | (time @ Timestamp(..), Date32) => time.clone(),
        _ => {
            let (a, b) = (Digits::of(a)?, Digits::of(b)?);
            let scale = a.fraction.max(b.fraction);
            Decimal128((a.whole.max(b.whole) + scale).min(DECIMAL128_MAX_PRECISION), scale as i8)
        }
    })
}

/// The decimal digits that a type has room for, before the point and behind it.
struct Digits {
    whole: u8,
    fraction: u8,
}

impl Digits {
    fn of(data_type: &DataType) -> Option<Self> {
        let (whole, fraction) = match *data_type {
            DataType::Int8 => (3, 0),
            DataType::Int16 => (5, 0),
            DataType::Int32 => (10, 0),
            DataType::Int64 => (19, 0),
            DataType::Decimal128(precision, scale) => (precision - scale as u8, scale as u8),
            _ => return None,
        };
        Some(Self { whole, fraction })
    }
}

/// The column of one file, as `field` of the merged schema. A value that this would change is an error.
pub(super) fn widen(column: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    let widened = convert_by_name(column, field.data_type(), &widen_leaf)?;
    ensure!(field.is_nullable() || widened.null_count() == 0, "it has a null, and was NOT NULL at expansion");
    Ok(widened)
}

fn widen_leaf(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let own = portable_type(column.data_type())?;
    ensure!(wider(&own, to).as_ref() == Some(to), "it is {own}, and was {to} at expansion");
    let column = cast(column, &own)?;
    let widened = cast(&column, to)?;
    if own == DataType::Int64 && to.is_floating() {
        let is_exact = cast(&widened, &own).is_ok_and(|back| back.to_data() == column.to_data());
        ensure!(is_exact, "it is {to} in another file, which cannot hold all digits of a whole number in this one");
    }
    Ok(widened)
}
