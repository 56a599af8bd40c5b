//! Why a pipeline cannot be planned.

use prost::Message;

/// Why a pipeline cannot be planned.
#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    /// It breaks the rules of Beam's model.
    #[error("The pipeline is malformed: {0}.")]
    Malformed(String),
    /// It is valid, but needs what Sponge lacks. Every reason is listed.
    #[error("Sponge cannot run this pipeline:\n- {}", .0.join("\n- "))]
    Unsupported(Vec<String>),
    /// The planner is at fault.
    #[error("Sponge's planner broke the pipeline {0}. Please report this.")]
    Internal(String),
}

/// A [`PlanError::Malformed`] from format arguments.
macro_rules! malformed {
    ($($message:tt)*) => { $crate::PlanError::Malformed(format!($($message)*)) };
}
pub(crate) use malformed;

/// Decodes the payload of what is called `owner`.
pub(crate) fn payload<M: Message + Default>(bytes: &[u8], owner: &str) -> Result<M, PlanError> {
    M::decode(bytes).map_err(|error| malformed!("the payload of {owner:?} cannot be read ({error})"))
}
