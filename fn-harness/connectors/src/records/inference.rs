//! Chooses the type of a column from its values as text: the first that holds all of them without a change.
//!
//! The same test is applied to every value that is read later, so one that a cast would quietly alter, such as `007`
//! in a column of numbers, is a bad record.

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::compute::kernels::cast_utils::{Parser, string_to_timestamp_nanos};
use arrow::datatypes::{DataType, Date32Type, Fields, Schema, SchemaRef, TimeUnit};
use sponge_native::Graph;
use sponge_rows::pack::{read_ipc, write_ipc};

use super::Spelling;
use super::values::iso_time;

/// Text comes behind them, and holds anything.
const TYPES: [DataType; 8] = [
    DataType::Boolean,
    DataType::Date32,
    DataType::Timestamp(TimeUnit::Microsecond, None),
    DataType::Int64,
    DataType::Decimal128(38, 0),
    DataType::Float64,
    DataType::Decimal128(38, 9),
    DataType::Decimal128(38, 18),
];
/// A double holds any number of so many digits.
const DOUBLE_DIGITS: usize = 15;

/// The columns that `infer` has found when the transform was applied. The memo is an Arrow stream, which has a version.
pub(crate) fn remember_columns(graph: &mut Graph<'_>, infer: impl FnOnce() -> Result<Fields>) -> Result<SchemaRef> {
    let memo = graph.remember(|| {
        let mut empty = Vec::new();
        write_ipc(&RecordBatch::new_empty(Schema::new(infer()?).into()), &mut empty)?;
        Ok(empty)
    })?;
    sponge_rows::portable(read_ipc(&memo)?.schema().fields())
}

/// The types that hold all values of a column so far.
#[derive(Clone)]
pub(crate) struct Candidates {
    types: Vec<DataType>,
    has_values: bool,
    /// A column of nothing but `nan` or `inf` is one of words.
    has_digits: bool,
}

impl Default for Candidates {
    fn default() -> Self {
        Self { types: TYPES.into(), has_values: false, has_digits: false }
    }
}

impl Candidates {
    pub fn add(&mut self, text: &str, spelling: &Spelling) {
        self.types.retain(|it| holds(it, text, spelling));
        self.has_values = true;
        self.has_digits = self.has_digits || text.contains(|letter: char| letter.is_ascii_digit());
    }

    /// For a format that says something of the type of a value.
    pub fn keep(&mut self, is_possible: impl Fn(&DataType) -> bool) {
        self.types.retain(is_possible);
    }

    pub fn best(&self) -> DataType {
        let best = self.types.first().filter(|it| self.has_values && (self.has_digits || !it.is_numeric()));
        best.cloned().unwrap_or(DataType::Utf8)
    }
}

/// As a `schema` spells a type that has been inferred.
pub(super) fn name_of(data_type: &DataType) -> String {
    match data_type {
        DataType::Date32 => "DATE".into(),
        DataType::Timestamp(..) => "TIMESTAMP".into(),
        DataType::Int64 => "BIGINT".into(),
        DataType::Float64 => "DOUBLE".into(),
        DataType::Decimal128(precision, scale) => format!("DECIMAL({precision}, {scale})"),
        other => other.to_string().to_uppercase(),
    }
}

/// Whether `text` is a usual way to write a value of this type, and loses nothing as one.
pub(crate) fn holds(data_type: &DataType, text: &str, spelling: &Spelling) -> bool {
    let number = || Number::parse(text, if spelling.decimal_comma { ',' } else { '.' });
    match data_type {
        DataType::Boolean => text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false"),
        DataType::Date32 | DataType::Timestamp(..) => {
            let is_date = *data_type == DataType::Date32;
            match &spelling.date_format {
                Some(format) => iso_time(text, format).is_ok_and(|time| match is_date {
                    true => time.ends_with("T00:00:00") && !has_time_of_day(format),
                    false => is_iso_time(&time),
                }),
                None => is_iso_date(text) || (!is_date && is_iso_time(text)),
            }
        }
        DataType::Int64 => number().is_some_and(|it| it.is_whole()) && text.parse::<i64>().is_ok(),
        DataType::Decimal128(_, 0) => number().is_some_and(|it| it.is_whole() && it.fits_decimal(38, 0)),
        DataType::Decimal128(precision, scale) => {
            number().is_some_and(|it| it.fits_decimal((*precision).into(), *scale as usize))
        }
        DataType::Float64 => number().map_or_else(|| is_non_finite(text), |it| it.fits_double()),
        _ => true,
    }
}

pub(crate) fn is_non_finite(text: &str) -> bool {
    let word = text.strip_prefix('-').unwrap_or(text);
    ["nan", "inf", "infinity"].iter().any(|it| word.eq_ignore_ascii_case(it))
}

fn has_time_of_day(format: &str) -> bool {
    use chrono::format::{Item, Numeric, StrftimeItems};
    StrftimeItems::new(format)
        .any(|item| matches!(item, Item::Numeric(Numeric::Hour | Numeric::Hour12 | Numeric::Timestamp, _)))
}

fn is_iso_date(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _]) && Date32Type::parse(text).is_some()
}

/// With no more than microseconds.
fn is_iso_time(text: &str) -> bool {
    let Some((date, time)) = text.split_at_checked(10) else { return false };
    // Nanoseconds reach only a few centuries, so the time of day is tried on a day that they do.
    is_iso_date(date)
        && time.as_bytes().get(3) == Some(&b':')
        && string_to_timestamp_nanos(&format!("2000-01-01{time}")).is_ok_and(|nanos| nanos % 1000 == 0)
}

/// A number with no plus sign and no zero in front, which would be part of a code or a telephone number.
struct Number<'a> {
    whole: &'a str,
    fraction: Option<&'a str>,
    exponent: Option<i32>,
}

impl<'a> Number<'a> {
    fn parse(text: &'a str, point: char) -> Option<Self> {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, Some(exponent.parse().ok()?)),
            None => (unsigned, None),
        };
        let (whole, fraction) = mantissa.split_once(point).map_or((mantissa, None), |(a, b)| (a, Some(b)));
        let are_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let is_plain = (are_digits(whole) || (whole.is_empty() && fraction.is_some()))
            && (whole == "0" || !whole.starts_with('0'))
            && fraction.is_none_or(are_digits);
        is_plain.then_some(Self { whole, fraction, exponent })
    }

    fn is_whole(&self) -> bool {
        self.fraction.is_none() && self.exponent.is_none()
    }

    fn fraction(&self) -> &str {
        self.fraction.unwrap_or_default().trim_end_matches('0')
    }

    fn fits_decimal(&self, precision: usize, scale: usize) -> bool {
        self.exponent.is_none() && self.whole.len() <= precision - scale && self.fraction().len() <= scale
    }

    /// Whether the nearest double has all its digits.
    fn fits_double(&self) -> bool {
        if self.exponent.is_none() && self.whole.len() + self.fraction().len() <= DOUBLE_DIGITS {
            return true;
        }
        let (whole, fraction, exponent) = (self.whole, self.fraction(), self.exponent.unwrap_or(0));
        let all = format!("{whole}{fraction}");
        // Zeros at the end of a whole number are digits like any other.
        let digits = if self.is_whole() { all.trim_start_matches('0') } else { all.trim_matches('0') };
        let Ok(nearest) = format!("0{whole}.{fraction}e{exponent}").parse::<f64>() else { return false };
        let written = |text: String| text.split('e').next().is_some_and(|it| it.replace('.', "") == digits);
        digits.is_empty()
            || (!self.is_whole() && written(format!("{nearest:e}")))
            || (digits.len() < 100 && written(format!("{nearest:.*e}", digits.len() - 1)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn best(texts: &[&str]) -> String {
        let mut candidates = Candidates::default();
        texts.iter().for_each(|text| candidates.add(text, &Spelling::default()));
        name_of(&candidates.best())
    }

    #[test]
    fn a_column_gets_the_first_type_that_changes_no_value() {
        for (texts, expected) in [
            (&["0", "-9223372036854775808"][..], "BIGINT"),
            (&["1", "9223372036854775808"], "DECIMAL(38, 0)"),
            (&["1", "1.0", ".5", "1e-7", "NaN", "-inf", "0.10000000000000001", "9007199254740992"], "DOUBLE"),
            (&["0.5", "9007199254740993"], "DECIMAL(38, 9)"),
            (&["1.123456789012345678"], "DECIMAL(38, 18)"),
            (&["true", "FALSE"], "BOOLEAN"),
            (&["2024-02-29", "9999-12-31"], "DATE"),
            (&["2024-02-29", "9999-12-31 23:59:59.999999", "2024-02-29T01:02:03+01:00"], "TIMESTAMP"),
        ] {
            assert_eq!(best(texts), expected, "{texts:?}");
        }
        let long = "9".repeat(39);
        for text in ["007", "+49", "-", "1e999", "1e-999", "1,5", "1.", "nan", "2023-02-29", "2024-02-0é", &long] {
            assert_eq!(best(&[text]), "UTF8", "{text}");
        }
        assert_eq!([best(&[]), best(&["1", "true"]), best(&["2024-02-29 01:02:03.123456789"])], ["UTF8"; 3]);
    }

    #[test]
    fn a_double_holds_whatever_one_has_been_printed_as() {
        let mut rng = fastrand::Rng::with_seed(0);
        for value in std::iter::repeat_with(|| f64::from_bits(rng.u64(..))).take(3000) {
            for text in [format!("{value:?}"), format!("{value:e}"), format!("{value:.16e}")] {
                assert!(holds(&DataType::Float64, &text, &Spelling::default()), "{text}");
            }
        }
    }
}
