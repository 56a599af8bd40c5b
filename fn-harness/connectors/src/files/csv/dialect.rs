//! How a CSV file separates and quotes its fields.
//!
//! The `csv` crate parses records. It reads any text as something, and knows no padding, so the state machine here
//! follows the quotes beside it: to find where a file can be split, to take padding out, and to notice broken quoting.

use std::borrow::Cow;

use csv::{ByteRecord, Reader, ReaderBuilder};
use serde::{Deserialize, Serialize};

use crate::files::lines::{Scanner, is_line_break, last_line_end};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Dialect {
    pub delimiter: u8,
    /// Whether spaces around a field, outside of its quotes, are no part of it.
    #[serde(default)]
    pub is_padded: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    FieldStart,
    Unquoted,
    Quoted,
    /// Behind a quote that closes its field, unless another follows.
    Closed,
    /// In spaces behind a closing quote.
    Trailing,
    /// In other text behind a closing quote.
    Stray,
}

impl Dialect {
    #[inline]
    fn step(self, state: State, byte: u8) -> State {
        match (state, byte) {
            (State::Quoted, b'"') => State::Closed,
            (State::Quoted, _) | (State::FieldStart | State::Closed, b'"') => State::Quoted,
            _ if byte == self.delimiter || is_line_break(byte) => State::FieldStart,
            (State::FieldStart, b' ') if self.is_padded => State::FieldStart,
            (State::FieldStart | State::Unquoted, _) => State::Unquoted,
            (State::Closed | State::Trailing, b' ') => State::Trailing,
            (State::Closed | State::Trailing | State::Stray, _) => State::Stray,
        }
    }

    /// The state behind each byte of `text`, which begins with a record.
    fn states(self, text: &[u8]) -> impl Iterator<Item = (u8, State)> {
        text.iter().scan(State::FieldStart, move |state, &byte| {
            *state = self.step(*state, byte);
            Some((byte, *state))
        })
    }

    /// The first record, without its line break.
    pub fn first_record(self, text: &[u8]) -> &[u8] {
        let end = self.states(text).position(|(byte, state)| is_line_break(byte) && state != State::Quoted);
        &text[..end.unwrap_or(text.len())]
    }

    /// The dialect in which `header` is written: padded, if a space follows each of its delimiters.
    pub fn of_header(delimiter: u8, header: &[u8]) -> Self {
        let padded = Self { delimiter, is_padded: true };
        let states = padded.states(padded.first_record(header)).enumerate();
        let ends = states.filter(|(_, (byte, state))| *byte == delimiter && *state != State::Quoted);
        let spaces = Vec::from_iter(ends.map(|(at, _)| header.get(at + 1) == Some(&b' ')));
        Self { delimiter, is_padded: delimiter != b' ' && !spaces.is_empty() && !spaces.contains(&false) }
    }

    /// Whether text follows a closing quote, as it does where a quote was left open and a later field begins with one.
    pub fn has_stray_text(self, record: &[u8]) -> bool {
        record.contains(&b'"') && self.states(record).any(|(_, state)| state == State::Stray)
    }

    pub fn without_padding(self, text: &[u8]) -> Cow<'_, [u8]> {
        if !self.is_padded {
            return text.into();
        }
        // `content` is the length of `kept` without the spaces that may turn out to end a field.
        let (mut kept, mut content) = (Vec::with_capacity(text.len()), 0);
        for (byte, state) in self.states(text) {
            if state == State::FieldStart {
                kept.truncate(content);
            }
            kept.push(byte);
            if byte != b' ' || state == State::Quoted {
                content = kept.len();
            } else if state == State::FieldStart {
                kept.pop();
            }
        }
        kept.truncate(content);
        kept.into()
    }

    /// For text without padding.
    pub fn reader(self, text: &[u8]) -> Reader<&[u8]> {
        ReaderBuilder::new().has_headers(false).flexible(true).delimiter(self.delimiter).from_reader(text)
    }

    /// The fields of one line, without their padding.
    pub fn fields(self, line: &[u8]) -> ByteRecord {
        self.reader(&self.without_padding(line)).byte_records().flatten().next().unwrap_or_default()
    }

    pub fn scanner(self) -> impl Scanner {
        Quotes { dialect: self, state: State::FieldStart }
    }
}

/// A line break within quotes ends no record. Only a pass over the whole file can tell.
struct Quotes {
    dialect: Dialect,
    state: State,
}

impl Scanner for Quotes {
    fn scan(&mut self, bytes: &[u8]) -> Option<usize> {
        let has_quotes = self.state == State::Quoted || bytes.contains(&b'"');
        let mut end = if has_quotes { None } else { last_line_end(bytes) };
        let mut state = if end.is_some() { State::FieldStart } else { self.state };
        for (at, &byte) in bytes.iter().enumerate().skip(end.unwrap_or(0)) {
            state = self.dialect.step(state, byte);
            if is_line_break(byte) && state != State::Quoted {
                end = Some(at + 1);
            }
        }
        self.state = state;
        end
    }

    fn unclosed(&self) -> Option<&'static str> {
        (self.state == State::Quoted).then_some("a quote")
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn parse(dialect: Dialect, text: &[u8]) -> Vec<csv::ByteRecord> {
        dialect.reader(&dialect.without_padding(text)).byte_records().map(Result::unwrap).collect()
    }

    fn some_text(rng: &mut Rng, most: usize) -> Vec<u8> {
        (0..rng.usize(..most)).map(|_| *rng.choice(b"ab ,,\"\n\r").unwrap()).collect()
    }

    #[test]
    fn any_text_reads_the_same_in_the_pieces_that_the_scanner_allows() {
        for seed in 0..300 {
            let rng = &mut Rng::with_seed(seed);
            let (dialect, text) = (Dialect { delimiter: b',', is_padded: rng.bool() }, some_text(rng, 80));
            let (mut scanner, mut records, mut start, size) = (dialect.scanner(), Vec::new(), 0, rng.usize(1..20));
            for (index, chunk) in text.chunks(size).enumerate() {
                if let Some(end) = scanner.scan(chunk).map(|end| index * size + end) {
                    records.extend(parse(dialect, &text[start..end]));
                    start = end;
                }
            }
            records.extend(parse(dialect, &text[start..]));
            assert_eq!(records, parse(dialect, &text), "seed {seed}");
        }
    }

    #[test]
    fn padding_goes_and_quoted_text_stays() {
        let dialect = Dialect { delimiter: b',', is_padded: true };
        for seed in 0..300 {
            let (rng, mut text) = (&mut Rng::with_seed(seed), String::new());
            let fields = [(); 3].map(|()| String::from_utf8(some_text(rng, 6)).unwrap());
            for (field, end) in fields.iter().zip([',', ',', '\n']) {
                let is_bare = field.trim() == field && !field.contains([',', '"', '\n', '\r']);
                let written = if is_bare { field.clone() } else { format!("\"{}\"", field.replace('"', "\"\"")) };
                text += &format!("{}{written}{}{end}", " ".repeat(rng.usize(..3)), " ".repeat(rng.usize(..3)));
            }
            assert!(!dialect.has_stray_text(text.as_bytes()), "seed {seed}");
            assert_eq!(parse(dialect, text.as_bytes()), [csv::ByteRecord::from(&fields[..])], "seed {seed}");
        }
    }
}
