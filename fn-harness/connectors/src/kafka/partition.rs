//! The restriction of a Kafka source: a place in one partition, and its watermark.

use serde::{Deserialize, Serialize};

use crate::watermark::Estimator;

/// Version 1 did not state its number, and had nothing of the estimator but the watermark.
pub(super) const VERSION: u32 = 2;

/// Checkpoints hold it, as JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Position {
    #[serde(default)]
    pub version: u32,
    pub topic: String,
    pub partition: i32,
    pub next: i64,
    /// The offset at which to stop.
    pub end: Option<i64>,
    /// How many partitions of the topic are being read. Partition 0 looks for more.
    pub known: i32,
    #[serde(flatten)]
    pub estimator: Estimator,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read() {
        let stored = r#"{"topic":"t","partition":1,"next":7,"end":null,"known":2,"watermark":5000}"#;
        let position: Position = serde_json::from_str(stored).unwrap();
        assert_eq!((position.next, position.estimator.watermark), (7, 5000));
    }
}
