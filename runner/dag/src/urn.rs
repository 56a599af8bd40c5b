//! Shortens Beam's URNs for people to read.

/// The word in a URN that says what it is.
pub(crate) fn short(urn: &str) -> &str {
    urn.rsplit(':').nth(1).unwrap_or(urn)
}
