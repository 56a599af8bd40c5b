//! Decides when a burst has lasted long enough for VMs to be cheaper than functions.
//!
//! Nobody knows how long a burst will last. So a VM is started once the functions that it would replace have cost more
//! than it would have, by as much as it costs at the least. A burst that ends just then has cost that much too much,
//! and no burst costs more than twice that too much.

/// A VM is billed for at least this many seconds.
const LEAST_BILLED: f64 = 60.0;
/// A VM is given back once it has cost more than functions would have, by the price of this many seconds.
const GRACE: f64 = 10.0;

/// What VMs are to be had.
#[derive(Debug, Clone, Copy)]
pub struct Terms {
    /// The slots of one.
    pub slots: usize,
    /// What a second of one costs.
    pub price: f64,
    /// The most that the job may have.
    pub most: usize,
}

/// Turns the help that a job needs into a number of VMs.
#[derive(Debug)]
pub struct RentalPolicy {
    terms: Terms,
    at: Option<f64>,
    /// When each VM was asked for.
    rented: Vec<f64>,
    /// For each VM that there is or might be: what its having been there, or not, has cost too much.
    regrets: Vec<f64>,
}

impl RentalPolicy {
    /// One that asks for no VMs yet.
    pub fn new(terms: Terms) -> Self {
        Self { terms, at: None, rented: Vec::new(), regrets: Vec::new() }
    }

    /// The VMs that the job should have at `now`, in seconds, when it needs `slots` of help.
    ///
    /// `rival` is what a second of a slot costs in functions, if the job can have any.
    pub fn decide(&mut self, now: f64, slots: f64, rival: Option<f64>) -> usize {
        let Terms { slots: each, price, most } = self.terms;
        let passed = now - self.at.replace(now).unwrap_or(now);
        self.regrets.resize(((slots / each as f64).ceil() as usize).min(most).max(self.rented.len()), 0.0);
        for (index, regret) in self.regrets.iter_mut().enumerate() {
            let used = (slots - (index * each) as f64).clamp(0.0, each as f64);
            let saving = match rival {
                Some(rival) => (used * rival - price) * passed,
                None if used > 0.0 => f64::INFINITY,
                None => -price * passed,
            };
            *regret = (*regret + if index < self.rented.len() { -saving } else { saving }).max(0.0);
        }
        while let Some(regret) = self.regrets.get_mut(self.rented.len()).filter(|it| **it >= LEAST_BILLED * price) {
            *regret = 0.0;
            self.rented.push(now);
        }
        while let Some(last) = self.rented.len().checked_sub(1)
            && now - self.rented[last] >= LEAST_BILLED
            && self.regrets[last] >= GRACE * price
        {
            self.regrets[last] = 0.0;
            self.rented.pop();
        }
        self.rented.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TERMS: Terms = Terms { slots: 4, price: 0.252 / 3600.0, most: 3 };
    const LAMBDA: Option<f64> = Some(0.104 / 3600.0);

    /// The seconds at which the number of VMs changes, and to what.
    fn changes(rival: Option<f64>, need: impl Fn(u32) -> f64) -> Vec<(u32, usize)> {
        let mut policy = RentalPolicy::new(TERMS);
        let mut counts: Vec<_> = (0..1000).map(|now| (now, policy.decide(now.into(), need(now), rival))).collect();
        counts.dedup_by_key(|(_, vms)| *vms);
        counts.split_off(1)
    }

    fn burst(slots: f64, seconds: u32) -> impl Fn(u32) -> f64 {
        move |now| if (10..10 + seconds).contains(&now) { slots } else { 0.0 }
    }

    #[test]
    fn a_short_burst_or_a_small_one_stays_on_functions() {
        assert_eq!(changes(LAMBDA, burst(8.0, 80)), []);
        assert_eq!(changes(LAMBDA, burst(2.0, 900)), []);
        assert_eq!(changes(LAMBDA, |now| if now % 60 < 20 { 8.0 } else { 0.0 }), []);
    }

    #[test]
    fn a_long_burst_gets_the_vms_that_it_fills_and_gives_them_back() {
        let [(up, 2), (down, 0)] = changes(LAMBDA, burst(9.0, 500))[..] else { panic!("two VMs come and go together") };
        assert_eq!(up, 102);
        assert!((519..=520).contains(&down));
        assert_eq!(changes(LAMBDA, burst(90.0, 500))[0], (102, TERMS.most));
    }

    #[test]
    fn without_functions_vms_come_at_once_and_stay_for_what_is_paid() {
        assert_eq!(changes(None, burst(5.0, 20)), [(10, 2), (70, 0)]);
    }
}
