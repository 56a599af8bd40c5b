//! What Sponge needs from a cloud.

use futures_util::future::BoxFuture;

/// Runs functions.
pub trait Provider: Send + Sync {
    /// Invokes `function` once, never twice, and waits for its answer. Both `payload` and the answer are JSON.
    fn invoke<'a>(&'a self, function: &'a str, payload: Vec<u8>) -> BoxFuture<'a, Result<Vec<u8>, InvokeError>>;
}

/// Why an invocation gave no answer. Each holds a sentence for the user.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InvokeError {
    /// The cloud has no room for it now. Nothing ran.
    #[error("{0}")]
    Throttled(String),
    /// The cloud cannot be reached, or refuses: no such function, no permission, no credentials.
    #[error("{0}")]
    Unavailable(String),
    /// The function ran, and crashed, timed out or reported an error.
    #[error("{0}")]
    Failed(String),
}

/// One result of checking a set-up.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    /// How much it matters.
    pub verdict: Verdict,
    /// What was found and, unless that is fine, what to do about it.
    pub text: String,
}

/// How much a finding matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// As it should be.
    Fine,
    /// Offload works, but less well than it could.
    Doubtful,
    /// Offload cannot work.
    Broken,
}
