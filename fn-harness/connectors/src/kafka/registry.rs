//! A client of Confluent's schema registry. Its errors are outages, unless the registry refuses a schema.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Client, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sponge_native::wait;
use sponge_rows::Permanent;

use crate::avro::with_definitions;

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const PATIENCE: Duration = Duration::from_secs(15);
/// The codes by which it says that it has no such subject, version or schema. A wrong URL is a 404 too.
const UNKNOWN: [u64; 3] = [40401, 40402, 40403];

/// What a registry has under an id or a version. It is another error if it does not answer.
pub(super) type Found = std::result::Result<String, String>;

#[derive(Deserialize)]
struct Registered {
    schema: String,
    /// Avro, if there is none.
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    references: Option<Vec<Reference>>,
}

/// A named type that a schema uses, and another subject defines.
#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

pub(super) struct Registry {
    /// It may have a user and a password.
    url: Url,
}

impl Registry {
    pub fn new(url: &str) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        Ok(Self { url: url.context("schema_registry must be a URL, as in http://HOST:8081")? })
    }

    /// For messages, so without the password.
    fn name(&self) -> String {
        format!("the schema registry at {}", self.url.origin().ascii_serialization())
    }

    /// `None` if it does not know what `path` names.
    fn call<T: DeserializeOwned>(&self, path: &[&str], posted: Option<Value>) -> Result<Option<T>> {
        let mut url = self.url.clone();
        url.path_segments_mut().map_err(|()| anyhow!("its URL has no path"))?.pop_if_empty().extend(path);
        let exchange = async {
            #[allow(deprecated, reason = "the provider with post-quantum key exchange is a large C library")]
            let _ = tokio_rustls::rustls::crypto::ring::default_provider().install_default();
            let client = Client::builder().timeout(PATIENCE).build()?;
            let request = match posted {
                Some(body) => client.post(url).header(CONTENT_TYPE, MEDIA_TYPE).body(body.to_string()),
                None => client.get(url),
            };
            let response = request.header(ACCEPT, MEDIA_TYPE).send().await?;
            reqwest::Result::Ok((response.status(), response.bytes().await?))
        };
        let answer = wait(exchange).map_err(reqwest::Error::without_url);
        let (status, body) = answer.with_context(|| format!("{} does not answer", self.name()))?;
        if status.is_success() {
            return serde_json::from_slice(&body).with_context(|| format!("{} is none, by its answer", self.name()));
        }
        let error: Value = serde_json::from_slice(&body).unwrap_or_default();
        let cause = format!("{} answers {status}: {}", self.name(), error["message"].as_str().unwrap_or("no message"));
        match status {
            StatusCode::NOT_FOUND if UNKNOWN.iter().any(|code| error["error_code"] == *code) => Ok(None),
            StatusCode::CONFLICT | StatusCode::UNPROCESSABLE_ENTITY => bail!(Permanent(cause)),
            _ => bail!(cause),
        }
    }

    /// The schema at `path`, with the definitions of the types that it refers to.
    fn find(&self, path: &[&str], what: &str) -> Result<Found> {
        let Some(found) = self.call::<Registered>(path, None)? else {
            return Ok(Err(format!("{} has no {what}", self.name())));
        };
        if let Some(kind) = found.kind.filter(|kind| kind != "AVRO") {
            return Ok(Err(format!("the {what} is of the type {kind}, not Avro")));
        }
        let (mut pending, mut definitions) = (found.references.unwrap_or_default(), HashMap::new());
        while let Some(Reference { name, subject, version }) = pending.pop() {
            if definitions.contains_key(&name) {
                continue;
            }
            let referred = self.call::<Registered>(&["subjects", &subject, "versions", &version.to_string()], None)?;
            let referred =
                referred.with_context(|| format!("{} has lost {subject:?}, which the {what} needs", self.name()))?;
            definitions.insert(name, serde_json::from_str(&referred.schema)?);
            pending.extend(referred.references.unwrap_or_default());
        }
        let schema = serde_json::from_str(&found.schema).with_context(|| format!("the {what} is no JSON"))?;
        Ok(Ok(with_definitions(schema, definitions).to_string()))
    }

    pub fn by_id(&self, id: u32) -> Result<Found> {
        self.find(&["schemas", "ids", &id.to_string()], &format!("schema {id}"))
    }

    pub fn latest(&self, subject: &str) -> Result<Found> {
        self.find(&["subjects", checked(subject)?, "versions", "latest"], &format!("subject {subject:?}"))
    }

    /// The id of `schema`, which becomes the next version of `subject` unless it is one already.
    pub fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        #[derive(Deserialize)]
        struct Id {
            id: u32,
        }
        let answer = self.call::<Id>(&["subjects", checked(subject)?, "versions"], Some(json!({ "schema": schema })));
        let answer = answer.and_then(|answer| answer.with_context(|| format!("{} gives no id", self.name())));
        Ok(answer.with_context(|| format!("cannot register its schema under {subject:?}"))?.id)
    }
}

/// These would vanish from a URL.
pub(super) fn checked(subject: &str) -> Result<&str> {
    ensure!(!matches!(subject, "" | "." | ".."), "{subject:?} cannot be the name of a subject");
    Ok(subject)
}
