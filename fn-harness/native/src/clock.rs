//! Tells the expressions of a transform what time it is, and tells its expansion whether any of them has asked.

use std::cell::RefCell;

use chrono::{DateTime, Utc};

/// What the expressions of a transform depend on besides its rows.
#[derive(Default)]
pub(crate) struct Dependencies {
    /// The name of a function that may give another value when it is called again.
    pub unrepeatable: Option<String>,
    pub reads_clock: bool,
}

#[derive(Default)]
struct Expansion {
    fixed_time: Option<DateTime<Utc>>,
    found: Dependencies,
}

thread_local! {
    /// The one that this thread is in. Sources, sinks and operators all compile expressions, far below it.
    static EXPANSION: RefCell<Expansion> = RefCell::default();
}

/// The expressions that `expand` compiles see `fixed_time`, or else the time at which they are evaluated.
pub(crate) fn with_clock<T>(fixed_time: Option<DateTime<Utc>>, expand: impl FnOnce() -> T) -> (T, Dependencies) {
    EXPANSION.set(Expansion { fixed_time, found: Dependencies::default() });
    (expand(), EXPANSION.take().found)
}

/// Notes that the transform being built calls `function`, whose value does not follow from its arguments.
///
/// Returns the time that the transform sees, if that is fixed.
pub fn note_unrepeatable_call(function: &str, reads_clock: bool) -> Option<DateTime<Utc>> {
    EXPANSION.with_borrow_mut(|expansion| {
        expansion.found.unrepeatable = Some(function.into());
        expansion.found.reads_clock |= reads_clock;
        expansion.fixed_time
    })
}
