//! Decides what becomes of the processing-time timers that timers set once the input has ended.
//!
//! Such a timer may be collecting calls that are in flight, or releasing a buffer little by little, and then it must
//! go on. Or it is a heartbeat, and would keep the job alive for ever. The state of its key tells them apart:
//!
//! | after a firing, the key's state | the timer |
//! |---|---|
//! | is smaller than ever before, or this timer has not been set again yet | fires at once |
//! | still has elements in a bag or a list | fires by the clock, until the state has not shrunk for [`PATIENCE`] |
//! | has changed, in a job that does not drain | fires at once, up to [`MOST_REPEATS`] times |
//! | is as it was | is dropped |

use std::collections::HashMap;
use std::time::Duration;

use sponge_coders::{Timer, Window};
use tokio::time::Instant;

use crate::state::Summary;

pub(super) const PATIENCE: Duration = Duration::from_secs(300);
pub(super) const MOST_REPEATS: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Fire,
    /// It fires after a pause, since its key waits for something.
    Wait,
    /// It only repeats itself.
    Drop,
    /// It is dropped, though its key may have had more to do.
    GiveUp,
}

/// What the timers of one key and window have done since the input ended.
struct Chain {
    least_bytes: usize,
    shrunk_at: Instant,
    /// The firings at once since then.
    repeats: usize,
    /// By family and tag, the digest of the state when that timer was last set.
    digests: HashMap<(usize, Box<[u8]>), u64>,
}

#[derive(Default)]
pub(super) struct WindDown {
    chains: HashMap<(Box<[u8]>, Window), Chain>,
}

impl WindDown {
    /// Judges a timer that a firing has set, by the `state` that this has left.
    pub fn judge(&mut self, family: usize, timer: &Timer, state: Summary, is_draining: bool, now: Instant) -> Verdict {
        let begin = || Chain { least_bytes: state.bytes, shrunk_at: now, repeats: 0, digests: HashMap::new() };
        let chain = self.chains.entry((timer.key.clone(), timer.window.clone())).or_insert_with(begin);
        let earlier = chain.digests.insert((family, timer.tag.clone()), state.digest);
        if state.bytes < chain.least_bytes {
            (chain.least_bytes, chain.shrunk_at, chain.repeats) = (state.bytes, now, 0);
            return Verdict::Fire;
        }
        if state.has_buffered {
            return if now - chain.shrunk_at < PATIENCE { Verdict::Wait } else { Verdict::GiveUp };
        }
        if earlier.is_some_and(|digest| digest == state.digest || is_draining) {
            return Verdict::Drop;
        }
        chain.repeats += 1;
        if chain.repeats <= MOST_REPEATS { Verdict::Fire } else { Verdict::GiveUp }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The firings that a timer gets, a second apart, if the state after each is as `state` says; and its end.
    fn firings(is_draining: bool, state: impl Fn(usize) -> Summary) -> (usize, Verdict) {
        let timer = Timer { key: [1].into(), tag: Box::default(), window: Window::Global, firing: None };
        let (mut wind_down, start) = (WindDown::default(), Instant::now());
        let verdicts = (0..)
            .map(|n| (n, wind_down.judge(0, &timer, state(n), is_draining, start + Duration::from_secs(n as u64))));
        verdicts.into_iter().find(|(_, verdict)| matches!(verdict, Verdict::Drop | Verdict::GiveUp)).unwrap()
    }

    #[test]
    fn every_chain_ends_but_none_that_gets_on_with_its_buffer() {
        let heartbeat = |_| Summary { bytes: 0, digest: 0, has_buffered: false };
        let counter = |n| Summary { bytes: 8, digest: n as u64, has_buffered: false };
        let stuck = |_| Summary { bytes: 8, digest: 0, has_buffered: true };
        let slow_release = |n: usize| {
            let bytes = 50usize.saturating_sub(n / 200);
            Summary { bytes, digest: bytes as u64, has_buffered: bytes > 0 }
        };
        for is_draining in [false, true] {
            assert_eq!(firings(is_draining, heartbeat), (1, Verdict::Drop));
            assert_eq!(firings(is_draining, stuck), (PATIENCE.as_secs() as usize, Verdict::GiveUp));
            assert_eq!(firings(is_draining, slow_release), (50 * 200 + 1, Verdict::Drop));
        }
        assert_eq!(firings(false, counter), (MOST_REPEATS, Verdict::GiveUp));
        assert_eq!(firings(true, counter), (1, Verdict::Drop));
    }
}
