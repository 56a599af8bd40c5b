//! The JSON that a function is invoked with, and what it answers.

use serde::{Deserialize, Serialize};
use sponge_plan::{Environment, Sdk};

/// The version of orders and of frames. A VM and its functions must have the same.
pub const VERSION: u32 = 2;

/// The payload of an invocation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Request {
    version: u32,
    /// What the function is to do.
    #[serde(flatten)]
    pub order: Order,
}

/// What a function is asked to do.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "order", rename_all = "snake_case")]
pub enum Order {
    /// Answer with its [`Image`].
    Describe,
    /// Dial a VM, and work for it until released.
    Join(Invitation),
    /// Connect to each address, and answer with a list of the same length: null, or why that has failed.
    Reach {
        /// Each is `HOST:PORT`.
        addresses: Vec<String>,
    },
}

/// How a function reaches a VM.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Invitation {
    /// `HOST:PORT`.
    pub address: String,
    /// The only certificate to trust, as DER in base64.
    pub certificate: String,
    /// Admits one connection.
    pub token: String,
    /// Names the job and environment, so that a sandbox can tell whether it has set these up before.
    pub workload: String,
}

impl Request {
    /// The payload that carries `order`.
    pub fn encode(order: Order) -> Vec<u8> {
        serde_json::to_vec(&Self { version: VERSION, order }).unwrap_or_default()
    }

    /// Reads a payload, or says what is wrong with it.
    pub fn parse(payload: serde_json::Value) -> Result<Self, String> {
        match payload.get("version") {
            None => Err("The payload has no version, so it is not from a Sponge service.".into()),
            Some(version) if *version != VERSION => Err(format!(
                "The service speaks version {version} to functions, and this function version {VERSION}. Build both \
                 from the same release of Sponge."
            )),
            _ => serde_json::from_value(payload).map_err(|error| format!("The payload is not an order: {error}.")),
        }
    }
}

/// What a function is and holds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Image {
    /// Its [`VERSION`].
    pub version: u32,
    /// Its release and build of Sponge.
    pub sponge: String,
    /// The memory that it is billed for.
    pub memory_mb: u32,
    /// `x86_64` or `aarch64`.
    pub architecture: String,
    /// Its Python, if that has Beam.
    pub python: Option<Python>,
    /// The major version of its Java. Beam's own classes are among a job's staged files.
    pub java: Option<u32>,
}

/// A Python with Beam.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Python {
    /// Major and minor.
    pub version: String,
    /// Its release of Beam.
    pub beam: String,
}

impl Image {
    /// Reads a function's answer to [`Order::Describe`].
    pub fn parse(answer: &[u8]) -> Result<Self, String> {
        serde_json::from_slice(answer)
            .map_err(|error| format!("It does not answer as a Sponge function does: {error}."))
    }

    /// Whether it can run the SDK of `environment`. Pickles need the very same Python and Beam.
    pub fn serves(&self, environment: &Environment) -> bool {
        let versions = environment.versions();
        match environment.sdk() {
            Some(Sdk::Python) => self
                .python
                .as_ref()
                .is_some_and(|python| versions.is_none_or(|wanted| wanted == (&python.version, &python.beam))),
            Some(Sdk::Java) => {
                let wanted = versions.and_then(|(java, _)| java.parse().ok()).unwrap_or(0);
                self.java.is_some_and(|java| java >= wanted)
            }
            Some(Sdk::Go) => true,
            None => environment.is_native(),
        }
    }

    /// Its SDKs, for a sentence.
    pub fn contents(&self) -> String {
        let python = self.python.iter().map(|python| format!("Python {} with Beam {}", python.version, python.beam));
        let all: Vec<_> = python.chain(self.java.map(|java| format!("Java {java}"))).collect();
        if all.is_empty() { "neither Python with Beam nor Java".into() } else { all.join(" and ") }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use sponge_proto::{pipeline as pb, urns};

    use super::*;

    #[test]
    fn a_payload_of_another_version_or_shape_is_refused_by_name() {
        assert_eq!(Request::parse(json!({"version": VERSION, "order": "describe"})).unwrap().order, Order::Describe);
        assert!(Request::parse(json!({"version": 7, "order": "describe"})).unwrap_err().contains("version 7"));
        assert!(Request::parse(json!({"version": VERSION, "order": "dance"})).unwrap_err().contains("dance"));
        assert!(Request::parse(json!({"version": VERSION, "order": "join"})).unwrap_err().contains("address"));
        assert!(Request::parse(json!([1])).unwrap_err().contains("no version"));
    }

    #[test]
    fn python_must_match_and_java_must_be_no_older() {
        let image = Image {
            version: VERSION,
            sponge: "0.1.0".into(),
            memory_mb: 1769,
            architecture: "x86_64".into(),
            python: Some(Python { version: "3.11".into(), beam: "2.77.0".into() }),
            java: Some(17),
        };
        for (sdk, serves) in [
            ("python3.11_sdk:2.77.0", true),
            ("python3.12_sdk:2.77.0", false),
            ("python3.11_sdk:2.76.0", false),
            ("java11_sdk:2.70.0", true),
            ("java21_sdk:2.77.0", false),
            ("go_sdk:2.77.0", true),
        ] {
            let capabilities = vec![format!("{}apache/beam_{sdk}", urns::SDK_BASE_PREFIX)];
            let choices = vec![pb::Environment { capabilities, ..Default::default() }];
            assert_eq!(image.serves(&Environment { id: String::new(), choices }), serves, "{sdk}");
        }
    }
}
