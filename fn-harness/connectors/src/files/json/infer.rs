//! Infers the columns of JSON files from a sample of their records.

use std::collections::HashMap;
use std::fmt;

use anyhow::{Context, Result, ensure};
use arrow::datatypes::{DataType, Field, Fields};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::layout::Layout;
use crate::files::listing::list;
use crate::files::sample;
use crate::files::storage::Storage;
use crate::files::text::TextFile;
use crate::records::{Candidates, Spelling, is_non_finite};

/// Objects with more names than this between them are maps.
const MOST_MEMBERS: usize = 2000;
/// Protocol buffers, in which Beam has its schemas, allow little more.
const MOST_DEPTH: usize = 16;

pub(super) fn columns(storage: &Storage, path: &str, spelling: &Spelling) -> Result<Fields> {
    let (files, mut object) = (list(storage, path)?, Object::default());
    sample::each_file(&files, |file| {
        let (file, head) = TextFile::inspect(storage, file.clone())?;
        let layout = Layout::of(&head.text);
        let text = sample::records(storage, &file, head.start, layout.scanner())?;
        let spans = layout.records(&text);
        // The reader will report those that are no objects.
        for members in spans.iter().filter_map(|span| serde_json::from_slice(&text[span.clone()]).ok()) {
            object.add(members, spelling, 0).with_context(|| file.path().to_owned())?;
        }
        Ok(!spans.is_empty())
    })?;
    ensure!(!object.members.is_empty(), "{path} has no JSON object with members to infer columns from. Give a schema");
    Ok(sample::with_folders(object.fields(), path, &files))
}

/// The members of an object, in their order and as they are written.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// What the objects in one place have had.
#[derive(Default)]
struct Object {
    members: Vec<(String, Shape)>,
    positions: HashMap<String, usize>,
}

impl Object {
    fn add(&mut self, members: Members<'_>, spelling: &Spelling, depth: usize) -> Result<()> {
        for (name, value) in members.0 {
            let at = *self.positions.entry(name).or_insert_with_key(|name| {
                self.members.push((name.clone(), Shape::Null));
                self.members.len() - 1
            });
            ensure!(at < MOST_MEMBERS, "its objects have over {MOST_MEMBERS} names between them. Give a schema");
            let (name, shape) = &mut self.members[at];
            shape.add(value.get(), spelling, depth + 1).with_context(|| format!("member {name:?}"))?;
        }
        Ok(())
    }

    fn fields(&self) -> Vec<Field> {
        self.members.iter().map(|(name, shape)| Field::new(name, shape.data_type(), true)).collect()
    }
}

/// The first value that is not null decides among these. One of another shape will be a bad record.
enum Shape {
    Null,
    Scalar(Candidates),
    Array(Box<Shape>),
    Object(Object),
}

impl Shape {
    fn add(&mut self, json: &str, spelling: &Spelling, depth: usize) -> Result<()> {
        ensure!(depth <= MOST_DEPTH, "it is nested over {MOST_DEPTH} deep. Give a schema");
        let first = json.bytes().next().unwrap_or(b'n');
        if let Self::Null = self {
            *self = match first {
                b'n' => Self::Null,
                b'[' => Self::Array(Self::Null.into()),
                b'{' => Self::Object(Object::default()),
                _ => Self::Scalar(Candidates::default()),
            };
        }
        match (self, first) {
            (Self::Array(items), b'[') => {
                for item in serde_json::from_str::<Vec<&RawValue>>(json)? {
                    items.add(item.get(), spelling, depth + 1)?;
                }
            }
            (Self::Object(object), b'{') => object.add(serde_json::from_str(json)?, spelling, depth)?,
            (Self::Scalar(types), b'"') => {
                let text = serde_json::from_str::<String>(json).unwrap_or_default();
                types.keep(|it| it.is_temporal() || (it.is_floating() && is_non_finite(&text)));
                types.add(&text, spelling);
            }
            (Self::Scalar(types), b't' | b'f' | b'-' | b'0'..=b'9') => {
                types.keep(|it| !it.is_temporal());
                types.add(json, spelling);
            }
            _ => {}
        }
        Ok(())
    }

    fn data_type(&self) -> DataType {
        match self {
            Self::Null => DataType::Utf8,
            Self::Scalar(types) => types.best(),
            Self::Array(items) => DataType::new_list(items.data_type(), true),
            // A struct needs a field.
            Self::Object(object) if object.members.is_empty() => {
                let (keys, values) =
                    (Field::new("key", DataType::Utf8, false), Field::new("value", DataType::Utf8, true));
                Field::new_map("", "entries", keys, values, false, true).data_type().clone()
            }
            Self::Object(object) => DataType::Struct(object.fields().into()),
        }
    }
}
