//! Writes NaN and the infinities, which JSON lacks, as strings that readers take for those numbers. Arrow writes null.

use std::sync::LazyLock;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType, FieldRef, Float32Type, Float64Type};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};

/// For the other numbers of such a column.
static PLAIN: LazyLock<EncoderOptions> = LazyLock::new(EncoderOptions::default);

#[derive(Debug)]
pub(super) struct NonFiniteAsStrings;

impl EncoderFactory for NonFiniteAsStrings {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        // The writer takes one factory, and this is called for every column at any depth.
        super::times::check_range(array)?;
        let values = match array.data_type() {
            DataType::Float32 => unless_finite::<Float32Type>(array),
            DataType::Float64 => unless_finite::<Float64Type>(array),
            _ => None,
        };
        let Some(values) = values else { return Ok(None) };
        let floats = Floats { values, finite: make_encoder(field, array, &PLAIN)? };
        Ok(Some(NullableEncoder::new(Box::new(floats), array.nulls().cloned())))
    }
}

/// The values of a column, if any of them is not finite.
fn unless_finite<T: ArrowPrimitiveType<Native: Into<f64>>>(array: &dyn Array) -> Option<Vec<f64>> {
    let values = array.as_primitive::<T>().values().iter().map(|&value| value.into());
    (!values.clone().all(f64::is_finite)).then(|| values.collect())
}

struct Floats<'a> {
    values: Vec<f64>,
    finite: NullableEncoder<'a>,
}

impl Encoder for Floats<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        match self.values[row] {
            f64::INFINITY => out.extend(br#""Infinity""#),
            f64::NEG_INFINITY => out.extend(br#""-Infinity""#),
            value if value.is_nan() => out.extend(br#""NaN""#),
            _ => self.finite.encode(row, out),
        }
    }
}
