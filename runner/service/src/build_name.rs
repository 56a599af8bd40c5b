//! The name of this program's build.

/// Its release, and a hash of the source that it was built from.
pub const BUILD: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("SPONGE_SOURCE_HASH"));
