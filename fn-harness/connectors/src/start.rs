//! Where a source begins to read a log.

use anyhow::{Context, Result};
use sponge_coders::time::Millis;

#[derive(Clone, Copy)]
pub(crate) enum Start {
    Earliest,
    Latest,
    Time(Millis),
}

impl Start {
    /// From the setting `start`.
    pub fn parse(setting: Option<&str>) -> Result<Self> {
        Ok(match setting {
            None | Some("earliest") => Self::Earliest,
            Some("latest") => Self::Latest,
            Some(text) => {
                let time = chrono::DateTime::parse_from_rfc3339(text).ok();
                let time = time.with_context(|| format!("start is {text:?}, not earliest, latest or a time"))?;
                Self::Time(time.timestamp_millis())
            }
        })
    }
}

pub(crate) fn now() -> Millis {
    chrono::Utc::now().timestamp_millis()
}
