//! The executor for native transforms, which a program may be built without.

use std::sync::{Arc, OnceLock};

use sponge_state::Space;
use tokio::sync::mpsc;

use crate::{Bundle, BundleError, Event, Executor, Session};

/// What a program without them says.
pub const NO_NATIVE: &str = "This program was built without the feature `native`; `make build` includes it.";

/// Makes an executor for so many slots.
type Factory = fn(usize, Arc<Space>) -> Arc<dyn Executor>;

static FACTORY: OnceLock<Factory> = OnceLock::new();

/// Gives every host of this process its executors for native environments.
pub fn provide_native(factory: Factory) {
    FACTORY.get_or_init(|| factory);
}

pub(crate) fn executor(slots: usize, space: Arc<Space>) -> Arc<dyn Executor> {
    FACTORY.get().map_or_else(|| Arc::new(Missing) as _, |factory| factory(slots, space))
}

struct Missing;

impl Executor for Missing {
    fn slots(&self) -> usize {
        1
    }

    fn is_warm(&self) -> bool {
        true
    }

    fn warm_up(&self) {}

    fn start(&self, _: Bundle) -> Session {
        let ((report, events), (commands, _)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let _ = report.send(Event::Finished(Err(BundleError::Fatal(NO_NATIVE.into()))));
        Session { events, commands }
    }
}
