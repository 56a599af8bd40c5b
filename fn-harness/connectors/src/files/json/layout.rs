//! Finds where the records of a JSON file begin and end, without parsing them, so that a bad one spoils no other.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::files::lines::{Scanner, is_line_break, last_line_end};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Layout {
    /// Each line is a record.
    Lines,
    /// Records are the items of arrays, or follow each other. Line breaks mean nothing.
    Values,
}

impl Layout {
    /// Of the file that begins with `head`: lines, unless that is an array of objects, or an object that is indented.
    pub fn of(head: &[u8]) -> Self {
        let head = head.trim_ascii_start();
        if let [b'[', items @ ..] = head
            && matches!(items.trim_ascii_start(), [] | [b'{' | b'[' | b']', ..])
        {
            return Self::Values;
        }
        let mut lines = head.split(|&byte| is_line_break(byte)).filter(|line| !line.is_empty());
        match (lines.next().unwrap_or_default().trim_ascii_end(), lines.next().unwrap_or_default().trim_ascii_start()) {
            ([b'{', .., b',' | b'{' | b'['] | [b'{'], [b'"', ..]) => Self::Values,
            _ => Self::Lines,
        }
    }

    pub fn scanner(self) -> impl Scanner {
        Ends { layout: self, brackets: Brackets::default() }
    }

    /// The bytes of each record in a piece.
    pub fn records(self, text: &[u8]) -> Vec<Range<usize>> {
        let (mut spans, mut start) = (Vec::new(), 0);
        let mut add = |span: Range<usize>| {
            let record = text[span.clone()].trim_ascii_start();
            spans.extend((!record.is_empty()).then_some(span.end - record.len()..span.end));
        };
        match self {
            Self::Lines => {
                for line in text.split_inclusive(|&byte| is_line_break(byte)) {
                    add(start..start + line.len());
                    start += line.len();
                }
            }
            Self::Values => {
                let mut brackets = Brackets::default();
                for (at, &byte) in text.iter().enumerate() {
                    match brackets.step(byte) {
                        Role::Content => continue,
                        Role::Last => add(start..at + 1),
                        Role::Separator => add(start..at),
                    }
                    start = at + 1;
                }
                add(start..text.len());
            }
        }
        spans
    }
}

/// What a byte is to the records.
#[derive(PartialEq)]
enum Role {
    Content,
    /// The brace that ends one.
    Last,
    /// A comma between them, or a bracket around them.
    Separator,
}

#[derive(Default)]
struct Brackets {
    /// The arrays that are open around the records.
    arrays: usize,
    /// The braces that are open within a record.
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl Brackets {
    #[inline]
    fn step(&mut self, byte: u8) -> Role {
        if self.is_in_string {
            self.is_in_string = self.is_escaped || byte != b'"';
            self.is_escaped = !self.is_escaped && byte == b'\\';
            return Role::Content;
        }
        match (byte, self.depth) {
            (b'"', _) => self.is_in_string = true,
            (b'{', _) => self.depth += 1,
            (b'}', 2..) => self.depth -= 1,
            (b'}', _) => {
                self.depth = 0;
                return Role::Last;
            }
            (b'[', 0) => self.arrays += 1,
            (b']', 0) => self.arrays = self.arrays.saturating_sub(1),
            _ => {}
        }
        if self.depth == 0 && matches!(byte, b'[' | b',' | b']') { Role::Separator } else { Role::Content }
    }
}

struct Ends {
    layout: Layout,
    brackets: Brackets,
}

impl Scanner for Ends {
    fn scan(&mut self, bytes: &[u8]) -> Option<usize> {
        if let Layout::Lines = self.layout {
            return last_line_end(bytes);
        }
        let mut end = None;
        for (at, &byte) in bytes.iter().enumerate() {
            if self.brackets.step(byte) != Role::Content {
                end = Some(at + 1);
            }
        }
        end
    }

    fn unclosed(&self) -> Option<&'static str> {
        match self.brackets {
            Brackets { is_in_string: true, .. } => Some("a quote"),
            Brackets { depth: 1.., .. } => Some("an object"),
            Brackets { arrays: 1.., .. } => Some("the array"),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::{Value, json};

    use super::*;

    fn some_object(rng: &mut Rng, depth: usize) -> Value {
        let text: String = (0..rng.usize(..6)).map(|_| char::from(*rng.choice(b"a[]{},\"\\\n").unwrap())).collect();
        let items = Vec::from_iter((0..rng.usize(..=depth)).map(|_| some_object(rng, depth - 1)));
        json!({ "items": items, "text": text })
    }

    #[test]
    fn an_array_gives_its_items_wherever_it_is_cut_and_is_unclosed_until_its_end() {
        for seed in 0..200 {
            let rng = &mut Rng::with_seed(seed);
            let objects = Vec::from_iter((0..rng.usize(..6)).map(|_| some_object(rng, 2)));
            let text = if rng.bool() { serde_json::to_vec(&objects) } else { serde_json::to_vec_pretty(&objects) };
            let (text, size) = (text.unwrap(), rng.usize(1..50));
            let layout = Layout::of(&text);
            let (mut scanner, mut found, mut start) = (layout.scanner(), Vec::<Value>::new(), 0);
            for (index, chunk) in text.chunks(size).enumerate() {
                if let Some(end) = scanner.scan(chunk).map(|end| index * size + end) {
                    let piece = &text[start..end];
                    found.extend(
                        layout.records(piece).into_iter().map(|it| serde_json::from_slice(&piece[it]).unwrap()),
                    );
                    start = end;
                }
                assert_eq!(scanner.unclosed().is_none(), (index + 1) * size >= text.len(), "seed {seed}");
            }
            assert_eq!(found, objects, "seed {seed}");
        }
    }
}
