//! Text as values of other types.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, Field, Float32Type, Float64Type};
use chrono::format::StrftimeItems;
use sponge_rows::frame::cast;

use super::convert_by_name;
use super::notation::{self, iso_time};

/// From here on, a spreadsheet writes a whole number with an exponent, and drops digits to do so.
const ROUNDED_FROM: f64 = 1e11;

/// How a file writes what has more than one common form.
#[derive(Default)]
pub(crate) struct Spelling {
    /// As in `strftime`.
    pub date_format: Option<String>,
    pub decimal_comma: bool,
    /// Whether the types were inferred. Nobody has then asked for a value to be changed, or for one to be left out.
    pub is_inferred: bool,
}

impl Spelling {
    pub fn check(self) -> Result<Self> {
        if let Some(format) = &self.date_format {
            StrftimeItems::new(format).parse().with_context(|| format!("date_format {format:?}"))?;
        }
        Ok(self)
    }

    fn point(&self) -> char {
        if self.decimal_comma { ',' } else { '.' }
    }

    /// Whether `text` is a usual way to write a value of this type, and loses nothing as one.
    pub fn holds(&self, data_type: &DataType, text: &str) -> bool {
        notation::holds(data_type, text, self.date_format.as_deref(), self.point())
    }

    /// The leaves of `texts` are strings.
    pub fn convert(&self, texts: &ArrayRef, field: &Field) -> Result<ArrayRef> {
        let leaf = |texts: &ArrayRef, to: &DataType| match texts.as_string_opt::<i32>() {
            Some(texts) => self.scalars(texts, to),
            None => cast(texts, to),
        };
        let convert = || {
            let column = convert_by_name(texts, field.data_type(), &leaf)?;
            ensure!(field.is_nullable() || column.null_count() == 0, "it is missing, and NOT NULL");
            Ok(column)
        };
        convert().with_context(|| format!("column {:?}", field.name()))
    }

    fn scalars(&self, texts: &StringArray, to: &DataType) -> Result<ArrayRef> {
        if self.is_inferred
            && let Some(text) = texts.iter().flatten().find(|text| !self.holds(to, text))
        {
            let to = notation::name_of(to);
            bail!("{text:?} does not fit {to}, which was inferred from the first records. Give a schema");
        }
        let respelled = |respell: &dyn Fn(&str) -> Result<String>| {
            texts.iter().map(|text| text.map(respell).transpose()).collect::<Result<StringArray>>()
        };
        let is_fraction = to.is_floating() || matches!(to, DataType::Decimal128(..));
        let plain = match &self.date_format {
            Some(format) if to.is_temporal() => respelled(&|text| iso_time(text, format))?,
            _ if self.decimal_comma && is_fraction => respelled(&|text| {
                ensure!(!text.contains('.'), "{text:?} has a point, and decimal_comma is set");
                Ok(text.replace(',', "."))
            })?,
            _ if to.is_integer() => match cast(&(Arc::new(texts.clone()) as ArrayRef), to) {
                Ok(numbers) => return Ok(numbers),
                Err(_) => respelled(&|text| self.whole_number(text))?,
            },
            _ => texts.clone(),
        };
        if let DataType::Decimal128(_, scale) = to {
            for text in plain.iter().flatten() {
                ensure!(decimal_places(text) <= (*scale).into(), "{text:?} does not fit {to}");
            }
        }
        let plain: ArrayRef = Arc::new(plain);
        let values = cast(&plain, to).map_err(|_| {
            // Only the error for a single record is shown, which has many values only if they are in a list.
            let culprit = (0..plain.len().min(100)).find(|&at| cast(&plain.slice(at, 1), to).is_err());
            let text = texts.value(culprit.unwrap_or(0));
            let hint = match () {
                () if to.is_temporal() => ". Times are like 2024-12-31 23:59:59, unless date_format says otherwise",
                () if is_fraction && text.contains(',') && text.contains(['.', ' ', '\u{a0}']) => {
                    ". Numbers cannot group their digits"
                }
                () if is_fraction && text.contains(',') => ". If its comma is a decimal point, set decimal_comma",
                () => "",
            };
            anyhow!("{text:?} is no {to}{hint}")
        })?;
        for row in infinite_rows(&values) {
            let text = texts.value(row);
            ensure!(!text.contains(|letter: char| letter.is_ascii_digit()), "{text:?} is too large for {to}");
        }
        Ok(values)
    }

    /// The digits of a whole number that is written as `12.0` or `1e+05`. Other text stays as it is.
    fn whole_number(&self, text: &str) -> Result<String> {
        let point = self.point();
        if let Some((digits, zeros)) = text.split_once(point)
            && zeros.bytes().all(|byte| byte == b'0')
        {
            let may_be_thousands = zeros.len() == 3 && matches!(digits.parse::<i64>(), Ok(-999..=-1 | 1..=999));
            ensure!(!may_be_thousands, "{text:?} may be {digits} or {digits}000. If it is {digits}, read it as DOUBLE");
            return Ok(digits.into());
        }
        let plain = text.replace(point, ".");
        match plain.parse::<f64>() {
            Ok(number) if plain.contains(['e', 'E']) && decimal_places(&plain) <= 0 => {
                ensure!(number.abs() < ROUNDED_FROM, "{text:?} may have lost digits. If not, read it as DOUBLE");
                Ok(number.to_string())
            }
            _ => Ok(text.into()),
        }
    }
}

fn infinite_rows(values: &ArrayRef) -> Vec<usize> {
    let rows = (0..values.len()).filter(|&row| values.is_valid(row));
    if let Some(floats) = values.as_primitive_opt::<Float32Type>() {
        rows.filter(|&row| floats.value(row).is_infinite()).collect()
    } else if let Some(floats) = values.as_primitive_opt::<Float64Type>() {
        rows.filter(|&row| floats.value(row).is_infinite()).collect()
    } else {
        Vec::new()
    }
}

/// The digits that a number needs behind its point, which is less than none for one such as `1e3`.
fn decimal_places(text: &str) -> i64 {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let fraction = mantissa.split_once('.').map_or("", |(_, fraction)| fraction.trim_end_matches('0'));
    if mantissa.bytes().all(|byte| matches!(byte, b'0' | b'.' | b'-')) {
        return 0;
    }
    fraction.len() as i64 - exponent.parse::<i32>().map_or(0, i64::from)
}
