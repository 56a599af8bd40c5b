//! What an environment says about its SDK.

use serde::{Deserialize, Serialize};

use sponge_proto::{pipeline as pb, urns};

/// The language of an SDK.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Sdk {
    Python,
    Java,
    Go,
}

impl Sdk {
    /// Its name in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::Java => "java",
            Self::Go => "go",
        }
    }

    /// The SDK that an environment declares.
    pub fn of(environment: &pb::Environment) -> Option<Self> {
        let mut images = environment.capabilities.iter().filter_map(|each| each.strip_prefix(urns::SDK_BASE_PREFIX));
        images.find_map(Self::mentioned_in)
    }

    /// The SDK that an image name or a URN mentions.
    pub fn mentioned_in(text: &str) -> Option<Self> {
        let mentions = |sdk: &Self| match sdk {
            Self::Go => text.split(|c: char| !c.is_alphabetic()).any(|word| word == "go"),
            _ => text.contains(sdk.name()),
        };
        [Self::Python, Self::Java, Self::Go].into_iter().find(mentions)
    }
}

/// A place where SDK code runs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Environment {
    /// Its id in the pipeline.
    pub id: String,
    /// The environment, or each alternative of an any-of environment. Never empty.
    #[serde(with = "crate::encoding::messages")]
    pub choices: Vec<pb::Environment>,
}

impl Environment {
    /// Whether the SDK declares a coder, transform or protocol, whichever choice is taken.
    pub fn supports(&self, urn: &str) -> bool {
        self.choices.iter().all(|choice| choice.capabilities.iter().any(|capability| capability == urn))
    }

    /// Whether Sponge runs its transforms itself.
    pub fn is_native(&self) -> bool {
        self.supports(urns::native::CAPABILITY)
    }

    /// The language of the SDK, if it declares one.
    pub fn sdk(&self) -> Option<Sdk> {
        self.choices.iter().find_map(Sdk::of)
    }
}
