//! The faults that a test can inject into the stand-in.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The faults that stand until they are replaced.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Faults {
    pub unavailable: bool,
    pub throttle: bool,
    pub duplicate: bool,
    pub no_capacity: bool,
    pub no_route: bool,
    pub invoke_delay: f64,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Kill,
    Freeze,
    Slow,
    Timeout,
}

/// A fault that hits one sandbox, once.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Strike {
    pub kind: Kind,
    pub seconds: Option<f64>,
    pub sandbox: Option<u64>,
}

impl Strike {
    pub fn duration(&self) -> Duration {
        Duration::from_secs_f64(self.seconds.unwrap_or(3.0))
    }
}
