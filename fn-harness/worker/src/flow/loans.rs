//! Finds out when a bounded stage has ended, although its workers lend each other its input.
//!
//! A worker is *exhausted* once its input has ended and all of that has been worked off, here or on loan. It says so
//! once, and may still borrow. While it works on a loan it owes that to its lender, which is therefore not exhausted,
//! or is in debt itself. So when all workers are exhausted, no work is left anywhere (Dijkstra and Scholten, 1980).

use std::collections::BTreeSet;

use sponge_progress::WorkerId;

#[derive(Debug, Default)]
pub(crate) struct Loans {
    /// The loans that it has made, and that have not been repaid.
    outstanding: usize,
    /// The worker that it is in debt to.
    lender: Option<WorkerId>,
    is_exhausted: bool,
    exhausted_peers: BTreeSet<WorkerId>,
}

impl Loans {
    pub fn on_lent(&mut self) {
        self.outstanding += 1;
    }

    pub fn on_repaid(&mut self) {
        self.outstanding = self.outstanding.saturating_sub(1);
    }

    /// Returns whether the loan is to be repaid at once, since this worker already answers for all that it has.
    pub fn on_borrowed(&mut self, lender: WorkerId) -> bool {
        let answers = !self.is_exhausted || self.lender.is_some();
        if !answers {
            self.lender = Some(lender);
        }
        answers
    }

    pub fn on_exhausted(&mut self, peer: WorkerId) {
        self.exhausted_peers.insert(peer);
    }

    /// Takes note that the input has ended and that none of it is here. Returns the worker to repay, if any.
    pub fn on_worked_off(&mut self) -> Option<WorkerId> {
        if self.outstanding > 0 {
            return None;
        }
        self.is_exhausted = true;
        self.lender.take()
    }

    pub fn is_exhausted(&self) -> bool {
        self.is_exhausted
    }

    /// Whether the stage has ended on this worker and on all of its `peers`.
    pub fn has_ended(&self, peers: usize) -> bool {
        self.is_exhausted && self.exhausted_peers.len() >= peers
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, VecDeque};

    use super::*;

    enum Message {
        Loan,
        Repaid,
        Exhausted,
    }

    #[test]
    fn a_stage_ends_when_all_of_its_work_is_done_and_no_sooner() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let count = rng.usize(2..6);
            let mut loans = Vec::from_iter((0..count).map(|_| Loans::default()));
            let mut work = Vec::from_iter((0..count).map(|_| rng.usize(..6)));
            let mut left: usize = work.iter().sum();
            let mut links = BTreeMap::<(usize, usize), VecDeque<Message>>::new();
            for _ in 0..5000 {
                let (me, other) = (rng.usize(..count), rng.usize(..count));
                let arrived = links.entry((other, me)).or_default().pop_front_if(|_| rng.bool());
                let mut send = |to, message| links.entry((me, to)).or_default().push_back(message);
                match arrived {
                    Some(Message::Loan) => {
                        work[me] += 1;
                        if loans[me].on_borrowed(WorkerId(other as u32)) {
                            send(other, Message::Repaid);
                        }
                    }
                    Some(Message::Repaid) => loans[me].on_repaid(),
                    Some(Message::Exhausted) => loans[me].on_exhausted(WorkerId(other as u32)),
                    None if work[me] > 0 && me == other => (work[me], left) = (work[me] - 1, left - 1),
                    None if work[me] > 0 => {
                        work[me] -= 1;
                        loans[me].on_lent();
                        send(other, Message::Loan);
                    }
                    None => {
                        let was_exhausted = loans[me].is_exhausted();
                        if let Some(lender) = loans[me].on_worked_off() {
                            send(lender.0 as usize, Message::Repaid);
                        }
                        if loans[me].is_exhausted() && !was_exhausted {
                            (0..count).filter(|&to| to != me).for_each(|to| send(to, Message::Exhausted));
                        }
                    }
                }
                assert!(left == 0 || !loans[me].has_ended(count - 1), "seed {seed}");
            }
            assert!(loans.iter().all(|it| it.has_ended(count - 1)), "seed {seed}");
        }
    }
}
