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

impl Finding {
    /// `text` is one or more sentences.
    pub fn new(verdict: Verdict, text: impl Into<String>) -> Self {
        Self { verdict, text: text.into() }
    }
}

/// How much a finding matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// As it should be.
    Fine,
    /// It works, but less well than it could.
    Doubtful,
    /// It cannot work.
    Broken,
}

/// Starts and ends the VMs of one service.
pub trait Machines: Send + Sync {
    /// Starts one VM, which ends itself when its worker does. Repeating a call starts no second one.
    fn launch<'a>(&'a self, boot: &'a Boot) -> BoxFuture<'a, Result<(), String>>;

    /// Those that have been started and not ended. One that is very new may be missing.
    fn list(&self) -> BoxFuture<'_, Result<Vec<Machine>, String>>;

    /// Ending one that is gone is no error.
    fn terminate<'a>(&'a self, machine: &'a Machine) -> BoxFuture<'a, Result<(), String>>;

    /// Whether VMs of so many `cores` could be started. None is.
    fn inspect(&self, cores: usize) -> BoxFuture<'_, Vec<Finding>>;
}

/// What the worker on a new VM is told.
#[derive(Clone, Default)]
pub struct Boot {
    /// No other VM has had it.
    pub name: String,
    /// The `HOST:PORT` to dial.
    pub coordinator: String,
    /// What it can trade for the cluster's key, once.
    pub join_token: String,
    /// The cores to use.
    pub slots: usize,
}

/// A VM that exists.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Machine {
    /// What its provider calls it.
    pub id: String,
    /// That of its [`Boot`].
    pub name: String,
}
