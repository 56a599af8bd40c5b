//! Flow control between workers, for one task that reads from them.

use std::collections::{BTreeMap, BTreeSet};

use sponge_progress::WorkerId;

/// What all senders together may have on their way to one receiver, and the least for each.
const WINDOW_BYTES: u64 = 32 << 20;
const LEAST_WINDOW_BYTES: u64 = 256 << 10;

/// One worker's account with each of the others. It is both a sender and a receiver.
///
/// A step's output cannot be known before it runs. So credit is asked for when a step starts, and one step may overdraw.
#[derive(Debug)]
pub struct Credits {
    window: u64,
    accounts: BTreeMap<WorkerId, Account>,
    /// The workers that nothing more should be sent to.
    exhausted: BTreeSet<WorkerId>,
}

#[derive(Debug, Default)]
struct Account {
    /// Sent there, and not yet credited.
    outstanding: u64,
    is_congested: bool,
    /// Received from there, and not yet credited.
    owed: u64,
    /// Whether that worker was last told of congestion.
    knows_of_congestion: bool,
}

impl Credits {
    /// For a worker with so many `peers`.
    pub fn new(peers: usize) -> Self {
        let window = (WINDOW_BYTES / peers.max(1) as u64).max(LEAST_WINDOW_BYTES);
        Self { window, accounts: BTreeMap::new(), exhausted: BTreeSet::new() }
    }

    /// Whether a step may start whose output could go to any other worker.
    pub fn may_send(&self) -> bool {
        self.exhausted.is_empty()
    }

    /// Counts what is on its way to another worker.
    pub fn on_sent(&mut self, to: WorkerId, bytes: usize) {
        let account = self.accounts.entry(to).or_default();
        account.outstanding += bytes as u64;
        if account.outstanding >= self.window {
            self.exhausted.insert(to);
        }
    }

    /// Takes what another worker has [granted](Self::grant).
    pub fn on_credit(&mut self, from: WorkerId, bytes: u64, is_congested: bool) {
        let account = self.accounts.entry(from).or_default();
        account.outstanding = account.outstanding.saturating_sub(bytes);
        account.is_congested = is_congested;
        if account.is_congested || account.outstanding >= self.window {
            self.exhausted.insert(from);
        } else {
            self.exhausted.remove(&from);
        }
    }

    /// Counts what has arrived from another worker.
    pub fn on_received(&mut self, from: WorkerId, bytes: usize) {
        self.accounts.entry(from).or_default().owed += bytes as u64;
    }

    /// The workers that should hear of the state of the task's queues, each with the bytes that it is given back.
    pub fn grant(&mut self, is_congested: bool) -> Vec<(WorkerId, u64)> {
        let mut grants = Vec::new();
        for (&worker, account) in &mut self.accounts {
            let is_due = !is_congested && account.owed >= self.window / 4;
            if is_due || account.knows_of_congestion != is_congested {
                account.knows_of_congestion = is_congested;
                grants.push((worker, if is_congested { 0 } else { std::mem::take(&mut account.owed) }));
            }
        }
        grants
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sender_stops_while_its_receiver_is_congested_and_never_for_longer() {
        let (from, to) = (WorkerId(1), WorkerId(2));
        for seed in 0..200 {
            let (mut rng, mut sender, mut receiver) =
                (fastrand::Rng::with_seed(seed), Credits::new(99), Credits::new(99));
            for _ in 0..50 {
                while sender.may_send() && rng.u8(..8) > 0 {
                    let bytes = rng.usize(1..100_000);
                    sender.on_sent(to, bytes);
                    receiver.on_received(from, bytes);
                }
                let (is_congested, has_sent) = (rng.bool(), !receiver.accounts.is_empty());
                for (_, bytes) in receiver.grant(is_congested) {
                    sender.on_credit(to, bytes, is_congested);
                }
                assert_eq!(sender.may_send(), !(is_congested && has_sent), "seed {seed}");
            }
        }
    }
}
