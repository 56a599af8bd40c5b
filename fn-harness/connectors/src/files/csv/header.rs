//! Finds the header of a CSV file: the first row that names the columns of the schema, whatever stands above it.

use std::ops::Range;

use anyhow::{Result, bail};
use arrow::datatypes::{FieldRef, Schema};
use serde::{Deserialize, Serialize};

use super::dialect::Dialect;
use crate::files::lines::is_line_break;
use crate::files::partition::Partition;

pub(super) const MOST_TITLE_LINES: usize = 100;
pub(super) const MOST_SHOWN_NAMES: usize = 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    #[serde(flatten)]
    pub dialect: Dialect,
    pub width: usize,
    /// The position of each column of the schema, unless the file's folder has it.
    pub columns: Vec<Option<usize>>,
}

impl Header {
    /// The positions of the fields that are in no column of the schema.
    pub fn unread(&self) -> impl Iterator<Item = usize> {
        (0..self.width).filter(|&at| !self.columns.contains(&Some(at)))
    }
}

/// What a column is called that has no name in the header.
pub(super) fn unnamed(position: usize) -> String {
    format!("column_{}", position + 1)
}

/// One way to read a line as the header.
struct Candidate {
    dialect: Dialect,
    bytes: Range<usize>,
    names: Vec<String>,
    columns: Vec<Result<Option<usize>>>,
}

impl Candidate {
    fn new(text: &[u8], start: usize, delimiter: u8, schema: &Schema, partition: &Partition) -> Self {
        let dialect = Dialect::of_header(delimiter, &text[start..]);
        let line = dialect.first_record(&text[start..]);
        let record = dialect.fields(line);
        let names = Vec::from_iter(record.iter().map(|name| String::from_utf8_lossy(name).trim().to_owned()));
        let column = |field: &FieldRef| match position(&names, field.name())? {
            None if !partition.has(field.name()) => bail!("there is no column {:?}", field.name()),
            position => Ok(position),
        };
        let columns = schema.fields().iter().map(column).collect();
        Self { dialect, bytes: start..start + line.len(), names, columns }
    }

    fn matches(&self) -> usize {
        self.columns.iter().flatten().count()
    }

    /// A single word may be a title that happens to be the name of the only column that is wanted.
    fn has_several_names(&self) -> bool {
        self.names.iter().filter(|name| !name.is_empty()).count() > 1
    }
}

/// The header and its bytes in `text`, the start of a file; `None` if that is blank. Of `delimiters` that do equally
/// well, the first is taken.
pub(super) fn find(
    text: &[u8],
    delimiters: &[u8],
    schema: &Schema,
    partition: &Partition,
) -> Result<Option<(Header, Range<usize>)>> {
    let mut lines = filled_lines(text).take(MOST_TITLE_LINES + 1).peekable();
    let declared = lines.peek().and_then(|first| declared_delimiter(&text[first.clone()]));
    let delimiters = if declared.is_some() && delimiters.len() > 1 { declared.as_slice() } else { delimiters };
    let mut best = None::<Candidate>;
    let is_certain = |it: &Candidate| it.matches() == schema.fields().len() && it.has_several_names();
    let rank = |it: &Candidate| (it.matches(), is_certain(it));
    for line in lines.skip(declared.is_some().into()) {
        let candidates = delimiters.iter().rev().map(|&it| Candidate::new(text, line.start, it, schema, partition));
        let candidate = candidates.max_by_key(|candidate| (candidate.matches(), candidate.names.len()));
        if candidate.as_ref().map(rank) > best.as_ref().map(rank) {
            best = candidate;
        }
        if best.as_ref().is_some_and(is_certain) {
            break;
        }
    }
    let Some(Candidate { dialect, bytes, names, columns }) = best else { return Ok(None) };
    match columns.into_iter().collect() {
        Ok(columns) => Ok(Some((Header { dialect, width: names.len(), columns }, bytes))),
        Err(error) => bail!("{error}. The row most like a header is {:?}", &names[..names.len().min(MOST_SHOWN_NAMES)]),
    }
}

/// The lines that are not blank, without their breaks.
pub(super) fn filled_lines(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let lines = text.split(|&byte| is_line_break(byte)).scan(0, |start, line| {
        let bytes = *start..*start + line.len();
        *start = bytes.end + 1;
        Some(bytes)
    });
    lines.filter(|line| !text[line.clone()].trim_ascii().is_empty())
}

/// Excel reads the delimiter from a first line such as `sep=;`.
pub(super) fn declared_delimiter(line: &[u8]) -> Option<u8> {
    match line {
        [b's', b'e', b'p', b'=', delimiter] | [b'"', b's', b'e', b'p', b'=', delimiter, b'"'] => Some(*delimiter),
        _ => None,
    }
}

/// Case matters only between names that differ in nothing else.
fn position(names: &[String], name: &str) -> Result<Option<usize>> {
    let find = |is_it: &dyn Fn(&String) -> bool| Vec::from_iter((0..names.len()).filter(|&at| is_it(&names[at])));
    match (&find(&|it| it == name)[..], &find(&|it| it.to_lowercase() == name.trim().to_lowercase())[..]) {
        ([only], _) | ([], [only]) => Ok(Some(*only)),
        (_, []) => Ok((0..names.len()).find(|&at| names[at].is_empty() && unnamed(at) == name)),
        _ => bail!("several columns are called {name:?}"),
    }
}
