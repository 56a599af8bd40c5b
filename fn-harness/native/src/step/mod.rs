//! The interface of the code that a native transform runs: steps, sources, and what they can do in a bundle.

mod context;
mod group;
mod source;

use anyhow::{Result, bail};
use sponge_coders::Timer;
use sponge_rows::Frame;

pub(crate) use self::context::Runtime;
pub use self::context::{Bag, Context, Finalizer};
pub use self::group::{Group, PLACED, each_group, emit_group, emit_placed, place_columns, unpack};
pub use self::source::{Residual, Source};

/// The tag of a main output.
pub const OUTPUT: &str = "output";

/// In the place of the windows of a frame, says that each row has the session that begins at its time.
pub const UNASSIGNED_SESSIONS: &[u8] = &[];

/// A native DoFn. Bundles on several threads share it.
pub trait Step: Send + Sync {
    /// Starts a bundle.
    fn begin(&self) -> Box<dyn Run + '_>;

    /// Whether each element is much work, so that a bundle should share its elements with the other slots.
    fn is_divisible(&self) -> bool {
        false
    }

    /// Whether it takes frames with [`UNASSIGNED_SESSIONS`]. That saves a frame for each instant.
    fn assigns_sessions(&self) -> bool {
        false
    }
}

/// A step within one bundle.
pub trait Run {
    /// Takes some rows of its input.
    fn process(&mut self, frame: Frame, context: &mut Context<'_>) -> Result<()>;

    /// Takes a group by reference from the operator before it. By default it gets that as an element like any other.
    fn process_group(&mut self, group: Group, context: &mut Context<'_>) -> Result<()> {
        self.process(group.encode()?, context)
    }

    /// Takes a timer that has fired.
    fn on_timer(&mut self, _: &Timer, _: &mut Context<'_>) -> Result<()> {
        bail!("it has no timers")
    }

    /// Emits what it still holds, at the end of the bundle.
    fn finish(&mut self, _: &mut Context<'_>) -> Result<()> {
        Ok(())
    }
}

struct Each<F>(F);

/// A step that carries nothing from one frame to the next.
pub fn each<F: Fn(Frame, &mut Context<'_>) -> Result<()> + Send + Sync>(process: F) -> impl Step {
    Each(process)
}

impl<F: Fn(Frame, &mut Context<'_>) -> Result<()> + Send + Sync> Step for Each<F> {
    fn begin(&self) -> Box<dyn Run + '_> {
        Box::new(self)
    }
}

impl<F: Fn(Frame, &mut Context<'_>) -> Result<()>> Run for &Each<F> {
    fn process(&mut self, frame: Frame, context: &mut Context<'_>) -> Result<()> {
        self.0(frame, context)
    }
}
