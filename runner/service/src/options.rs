//! The pipeline options that Sponge reads.

use std::time::Duration;

use prost_types::value::Kind;
use prost_types::{Struct, Value};
use sponge_engine::Settings;
use sponge_proto::job_api::{PipelineOptionDescriptor, pipeline_option_type::Enum as Type};

/// Python's state cache is off unless this is set.
const PYTHON_CACHE: &str = "max_cache_memory_usage_mb";
const PYTHON_CACHE_MB: &str = "100";

struct Number {
    name: &'static str,
    kind: Type,
    default: Option<f64>,
    least: f64,
    description: &'static str,
}

/// More than any option needs, and little enough to add to a clock.
const MOST: f64 = i32::MAX as f64;

const LATENCY_TARGET: Number = Number {
    name: "latency_target",
    kind: Type::Number,
    default: Some(1.0),
    least: 0.001,
    description: "The seconds that an element of a stream should take from source to sink.",
};
const MAX_BUNDLE_SIZE: Number = Number {
    name: "max_bundle_size",
    kind: Type::Integer,
    default: None,
    least: 1.0,
    description: "The most elements in a bundle. By default, only their bytes are limited.",
};
const BUNDLE_RETRIES: Number = Number {
    name: "bundle_retries",
    kind: Type::Integer,
    default: Some(3.0),
    least: 0.0,
    description: "How often a failed bundle is tried again before the job fails.",
};
const SDK_START_TIMEOUT: Number = Number {
    name: "sdk_start_timeout",
    kind: Type::Number,
    default: Some(300.0),
    least: 0.001,
    description: "The seconds that an SDK worker has to install its packages and connect.",
};

pub struct JobOptions {
    pub settings: Settings,
    pub start_timeout: Duration,
    /// All options, as workers get them.
    pub for_workers: Struct,
}

impl JobOptions {
    pub fn parse(options: &Struct, slots: usize) -> Result<Self, String> {
        let settings = Settings {
            slots,
            latency_target: Duration::from_secs_f64(LATENCY_TARGET.read(options)?),
            max_bundle_size: MAX_BUNDLE_SIZE.read(options)? as usize,
            bundle_retries: BUNDLE_RETRIES.read(options)? as usize,
        };
        let mut for_workers = options.clone();
        // Only Python has this option, and it always sends it. Zero is its default.
        let is_python = find(options, "sdk_location").is_some() || find(options, "pickle_library").is_some();
        if is_python && find(options, PYTHON_CACHE).and_then(as_number).is_none_or(|megabytes| megabytes == 0.0) {
            for_workers.fields.insert(urn(PYTHON_CACHE), Value::from(PYTHON_CACHE_MB));
        }
        Ok(Self { settings, start_timeout: Duration::from_secs_f64(SDK_START_TIMEOUT.read(options)?), for_workers })
    }
}

pub fn descriptors() -> Vec<PipelineOptionDescriptor> {
    let describe = |option: Number| PipelineOptionDescriptor {
        name: option.name.into(),
        r#type: option.kind.into(),
        description: option.description.into(),
        default_value: option.default.map(|default| default.to_string()).unwrap_or_default(),
        group: "sponge".into(),
    };
    [LATENCY_TARGET, MAX_BUNDLE_SIZE, BUNDLE_RETRIES, SDK_START_TIMEOUT].map(describe).into()
}

impl Number {
    fn read(&self, options: &Struct) -> Result<f64, String> {
        let Some(given) = find(options, self.name) else { return Ok(self.default.unwrap_or(f64::INFINITY)) };
        let is_whole = self.kind == Type::Integer;
        let is_valid = |number: &f64| (self.least..=MOST).contains(number) && !(is_whole && number.fract() != 0.0);
        as_number(given).filter(is_valid).ok_or_else(|| {
            let given = match given {
                Kind::StringValue(text) => format!("{text:?}"),
                Kind::NumberValue(number) => number.to_string(),
                _ => "another type of value".into(),
            };
            let kind = if is_whole { "a whole number" } else { "a number" };
            format!("The option {} takes {kind} from {} to {MOST}, not {given}.", self.name, self.least)
        })
    }
}

fn urn(name: &str) -> String {
    format!("beam:option:{name}:v1")
}

/// Go nests its flags inside one option.
fn find<'a>(options: &'a Struct, name: &str) -> Option<&'a Kind> {
    let field = |object: &'a Struct, key: &str| object.fields.get(key)?.kind.as_ref();
    let object = |kind: &'a Kind| if let Kind::StructValue(object) = kind { Some(object) } else { None };
    let from_go = || field(object(field(object(field(options, &urn("go_options"))?)?, "options")?)?, name);
    field(options, &urn(name)).or_else(from_go).filter(|kind| !matches!(kind, Kind::NullValue(_)))
}

/// Python and Go send numbers as text.
fn as_number(kind: &Kind) -> Option<f64> {
    match kind {
        Kind::NumberValue(number) => Some(*number),
        Kind::StringValue(text) => text.trim().parse().ok(),
        _ => None,
    }
}
