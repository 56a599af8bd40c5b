//! Tells by how a value is written whether a type holds it without a change.

use anyhow::{Result, bail};
use arrow::compute::kernels::cast_utils::{Parser, string_to_timestamp_nanos};
use arrow::datatypes::{DataType, Date32Type};
use chrono::format::{Item, Numeric, Parsed, StrftimeItems};

/// A double holds any number of so many digits.
const DOUBLE_DIGITS: usize = 15;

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

/// Dates and times are in ISO 8601 if there is no `date_format`.
pub(super) fn holds(data_type: &DataType, text: &str, date_format: Option<&str>, point: char) -> bool {
    let number = || Number::parse(text, point);
    match data_type {
        DataType::Boolean => text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false"),
        DataType::Date32 | DataType::Timestamp(..) => {
            let is_date = *data_type == DataType::Date32;
            match date_format {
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
    StrftimeItems::new(format)
        .any(|item| matches!(item, Item::Numeric(Numeric::Hour | Numeric::Hour12 | Numeric::Timestamp, _)))
}

pub(super) fn iso_time(text: &str, format: &str) -> Result<String> {
    let mut parsed = Parsed::new();
    let read = chrono::format::parse(&mut parsed, text, StrftimeItems::new(format)).and_then(|()| {
        if parsed.hour_mod_12().is_none() && parsed.timestamp().is_none() {
            parsed.set_hour(0)?;
            parsed.set_minute(0)?;
        }
        let offset = parsed.offset().unwrap_or(0);
        Ok(parsed.to_naive_datetime_with_offset(offset)?.checked_sub_signed(chrono::TimeDelta::seconds(offset.into())))
    });
    match read {
        Ok(Some(time)) => Ok(time.format("%Y-%m-%dT%H:%M:%S%.f").to_string()),
        _ => bail!("{text:?} is not in the date_format {format:?}"),
    }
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
