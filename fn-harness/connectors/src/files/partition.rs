//! Columns that a data set keeps in the names of its folders, as in Hive's `sales/year=2024/shop=north/`.

use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{ArrayRef, StringArray, UInt32Array};
use arrow::datatypes::{DataType, Field};
use chrono::NaiveDate;
use percent_encoding::{percent_decode_str, percent_encode_byte};

use super::listing::names_below;
use crate::records::Spelling;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// What Hive and Spark escape, besides control characters. They would misread an escape of anything but ASCII.
const ESCAPED: &str = "\"#%'*/:=?\\{[]^";

/// The name of the folder for one value of a column.
pub(super) fn folder_name(column: &str, value: Option<&str>) -> String {
    let column = escape(column, column.starts_with('.'));
    match value {
        // DuckDB has long taken the word NULL for a null too.
        Some(value) => format!("{column}={}", escape(value, value == NULL || value.eq_ignore_ascii_case("null"))),
        None => format!("{column}={NULL}"),
    }
}

/// Text that `is_reserved` has a meaning of its own, which it loses with the escape of its first character.
fn escape(text: &str, is_reserved: bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (at, letter) in text.char_indices() {
        if letter.is_ascii_control() || ESCAPED.contains(letter) || (is_reserved && at == 0) {
            escaped += percent_encode_byte(letter as u8);
        } else {
            escaped.push(letter);
        }
    }
    escaped
}

/// The columns of one file's folders, each with its value.
pub(super) struct Partition(Vec<(String, Option<String>)>);

impl Partition {
    /// The folders that a reader's `path` spells out do not count.
    pub fn of(path: &str, file: &str) -> Self {
        let mut folders = Vec::from_iter(names_below(path, file));
        folders.pop();
        let unescape = |text: &str| percent_decode_str(text).decode_utf8().map_or(text.to_owned(), Into::into);
        let pairs = folders.into_iter().filter_map(|name| name.split_once('=')).filter(|(name, _)| !name.is_empty());
        Self(pairs.map(|(name, value)| (unescape(name), (value != NULL).then(|| unescape(value)))).collect())
    }

    fn value(&self, column: &str) -> Option<Option<&str>> {
        self.0.iter().rev().find(|(name, _)| name == column).map(|(_, value)| value.as_deref())
    }

    pub fn has(&self, column: &str) -> bool {
        self.value(column).is_some()
    }

    /// The value of `field`, for so many rows. It is null if no folder has one.
    pub fn column(&self, field: &Field, rows: usize) -> Result<ArrayRef> {
        let Some(value) = self.value(field.name()) else {
            anyhow::ensure!(field.is_nullable(), "there is no column {:?}", field.name());
            return Ok(arrow::array::new_null_array(field.data_type(), rows));
        };
        let text: ArrayRef = Arc::new(StringArray::from(vec![value]));
        let one = Spelling::default().convert(&text, field).context("the name of its folder")?;
        Ok(arrow::compute::take(&one, &UInt32Array::from_value(0, rows), None)?)
    }
}

/// The columns of all `partitions`. One is a number or a date only if that changes no value, so `01234` is text.
pub(super) fn fields(partitions: &[Partition]) -> Vec<Field> {
    let mut fields = Vec::<Field>::new();
    for (name, _) in partitions.iter().flat_map(|partition| &partition.0) {
        if fields.iter().any(|field| field.name() == name) {
            continue;
        }
        let values = Vec::from_iter(partitions.iter().filter_map(|partition| partition.value(name).flatten()));
        let data_type = match () {
            () if are_all::<i64>(&values) => DataType::Int64,
            () if are_all::<NaiveDate>(&values) => DataType::Date32,
            () => DataType::Utf8,
        };
        fields.push(Field::new(name, data_type, true));
    }
    fields
}

fn are_all<T: std::str::FromStr + ToString>(values: &[&str]) -> bool {
    !values.is_empty() && values.iter().all(|&text| text.parse::<T>().is_ok_and(|value| value.to_string() == text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_and_value_are_read_back_from_their_folder() {
        let pieces = ["a", "é", "%", "%41", "/", "=", ".", "..", " ", "\n", "\0", "+", "*", NULL, "Null"];
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut text =
                |least| String::from_iter((0..rng.usize(least..4)).map(|_| pieces[rng.usize(..pieces.len())]));
            let (column, value) = (text(1), Some(text(0)).filter(|_| seed % 9 > 0));
            let folder = folder_name(&column, value.as_deref());
            assert!(!folder.starts_with('.') && object_store::path::Path::parse(&folder).is_ok(), "{folder}");
            assert_eq!(Partition::of("table", &format!("table/{folder}/file")).0, [(column, value)], "{folder}");
        }
    }
}
