//! What scaling tells a job's user.

/// What a job's user is told.
pub enum Notice {
    /// How many functions or VMs it wants now, and why.
    Decision(String),
    /// Anything else that is worth knowing.
    News(String),
    /// Something that has gone wrong, which the job outlasts.
    Warning(String),
}
