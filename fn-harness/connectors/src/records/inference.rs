//! Chooses the type of a column from its values as text: the first that holds all of them without a change.
//!
//! The same test is applied to every value that is read later, so one that a cast would quietly alter, such as `007`
//! in a column of numbers, is a bad record.

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Fields, Schema, SchemaRef, TimeUnit};
use sponge_native::Graph;
use sponge_rows::pack::{read_ipc, write_ipc};

use super::Spelling;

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
        self.types.retain(|it| spelling.holds(it, text));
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::notation::name_of;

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
                assert!(Spelling::default().holds(&DataType::Float64, &text), "{text}");
            }
        }
    }
}
