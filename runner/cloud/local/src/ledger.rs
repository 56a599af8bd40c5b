//! The bill: which sandbox ran when, and how that ended.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use serde::Serialize;

const KEPT: usize = 100_000;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Outcome {
    Open,
    Ok,
    Error,
    Timeout,
    Crashed,
}

#[derive(Clone, Serialize)]
pub(crate) struct Line {
    sandbox: u64,
    cold: bool,
    start: f64,
    end: Option<f64>,
    outcome: Outcome,
}

#[derive(Default)]
pub(crate) struct Ledger {
    lines: VecDeque<Line>,
    forgotten: usize,
}

impl Ledger {
    /// Returns the number by which to close the line.
    pub fn open(&mut self, sandbox: u64, cold: bool) -> usize {
        if self.lines.len() == KEPT {
            self.lines.pop_front();
            self.forgotten += 1;
        }
        let start = since_epoch().as_secs_f64();
        self.lines.push_back(Line { sandbox, cold, start, end: None, outcome: Outcome::Open });
        self.forgotten + self.lines.len() - 1
    }

    pub fn close(&mut self, number: usize, outcome: Outcome) {
        if let Some(line) = number.checked_sub(self.forgotten).and_then(|index| self.lines.get_mut(index)) {
            line.end = Some(since_epoch().as_secs_f64());
            line.outcome = outcome;
        }
    }

    pub fn lines(&self) -> VecDeque<Line> {
        self.lines.clone()
    }
}

pub(crate) fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forgets_the_oldest_lines_and_still_closes_the_right_one() {
        let mut ledger = Ledger::default();
        let numbers: Vec<_> = (0..KEPT as u64 + 2).map(|sandbox| ledger.open(sandbox, false)).collect();
        ledger.close(numbers[0], Outcome::Ok);
        ledger.close(numbers[5], Outcome::Ok);
        let lines = ledger.lines();
        assert_eq!((lines.len(), lines[0].sandbox), (KEPT, 2));
        assert_eq!(lines.iter().filter(|line| line.end.is_some()).map(|line| line.sandbox).collect::<Vec<_>>(), [5]);
    }
}
