//! The configuration of a transform: a struct here, and a Beam row to its callers.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use sponge_coders::time::Millis;
use sponge_proto::pipeline::{self as pb, AtomicType, field_type::TypeInfo};
use sponge_rows::{atomic, decode_row};

/// Declares a struct whose doc comments are also what discovery says of it.
#[macro_export]
macro_rules! config {
    ($(#[doc = $doc:literal])+ $name:ident { $($(#[doc = $about:literal])+ $field:ident: $type:ty,)* }) => {
        $(#[doc = $doc])+
        #[derive(serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(crate) struct $name {
            $($(#[doc = $about])+ pub $field: $type,)*
        }

        impl $crate::Described for $name {
            const DESCRIPTION: &str = concat!($($doc),+);

            fn settings() -> Vec<$crate::Setting> {
                vec![$($crate::Setting {
                    name: stringify!($field),
                    description: concat!($($about),+),
                    beam_type: <$type as $crate::Typed>::beam_type(),
                }),*]
            }
        }
    };
}

/// What discovery says of a transform. [`config!`] implements this.
pub trait Described {
    /// What the transform does.
    const DESCRIPTION: &str;

    /// In the order of the fields of its row.
    fn settings() -> Vec<Setting>;
}

/// One field of a transform's configuration.
pub struct Setting {
    /// As callers spell it.
    pub name: &'static str,
    /// What it does.
    pub description: &'static str,
    /// Nullable if it may be left out.
    pub beam_type: pb::FieldType,
}

impl Setting {
    pub(crate) fn into_field(self) -> pb::Field {
        pb::Field {
            name: self.name.into(),
            description: self.description.trim().into(),
            r#type: Some(self.beam_type),
            ..Default::default()
        }
    }
}

/// A type that a setting may have.
pub trait Typed {
    /// Its type in a Beam schema.
    fn beam_type() -> pb::FieldType;
}

macro_rules! typed {
    ($($type:ty => $beam:expr,)*) => {
        $(impl Typed for $type {
            fn beam_type() -> pb::FieldType {
                $beam
            }
        })*
    };
}

typed! {
    bool => atomic(AtomicType::Boolean),
    usize => atomic(AtomicType::Int64),
    f64 => atomic(AtomicType::Double),
    String => atomic(AtomicType::String),
    Vec<String> => container(TypeInfo::ArrayType(pb::ArrayType { element_type: text() }.into())),
    BTreeMap<String, String> => container(TypeInfo::MapType(pb::MapType { key_type: text(), value_type: text() }.into())),
}

fn text() -> Option<Box<pb::FieldType>> {
    Some(String::beam_type().into())
}

fn container(info: TypeInfo) -> pb::FieldType {
    pb::FieldType { nullable: false, type_info: Some(info) }
}

impl<T: Typed> Typed for Option<T> {
    fn beam_type() -> pb::FieldType {
        pb::FieldType { nullable: true, ..T::beam_type() }
    }
}

/// A row of whatever schema its sender chose, without its null fields.
pub(crate) fn to_json(schema: &pb::Schema, row: &[u8]) -> Result<String> {
    if schema.fields.is_empty() {
        return Ok("{}".into());
    }
    let mut writer = arrow::json::LineDelimitedWriter::new(Vec::new());
    writer.write(&decode_row(schema, row)?)?;
    Ok(String::from_utf8(writer.into_inner())?)
}

/// Errors name the setting.
pub(crate) fn parse<T: serde::de::DeserializeOwned>(json: &str) -> Result<T> {
    let settings: serde_json::Map<String, Value> = serde_json::from_str(json)?;
    let alone = |(name, value): (&String, &Value)| {
        let error = serde_json::from_value::<T>(serde_json::json!({ name: value })).err()?.to_string();
        (!error.starts_with("missing field")).then(|| format!("setting {name:?}: {error}"))
    };
    serde_json::from_value(settings.clone().into())
        .map_err(|error| anyhow::Error::msg(settings.iter().find_map(alone).unwrap_or_else(|| error.to_string())))
}

/// A setting in seconds.
pub fn millis(name: &str, seconds: f64) -> Result<Millis> {
    let millis = Some(seconds * 1000.0).filter(|millis| (0.0..1e15).contains(millis));
    let millis = millis.with_context(|| format!("{name} cannot be {seconds}"))?;
    ensure!(millis == 0.0 || millis >= 1.0, "{name} is less than a millisecond, which is as fine as event time goes");
    Ok(millis.round() as Millis)
}
