//! Decides what becomes of the processing-time timers that timers set once the input has ended.
//!
//! Such a timer may be collecting calls that are in flight, or releasing a buffer little by little, and then it must
//! go on. Or it is a heartbeat, and would keep the job alive for ever. The state of its key tells them apart:
//!
//! | after a firing, the key's state | the timer |
//! |---|---|
//! | is smaller than ever before | fires at once |
//! | still has elements in a bag or a list | fires by the clock, until the state has not shrunk for [`BUFFER_PATIENCE`] |
//! | has changed in a job that does not drain, or this timer is set for the first time | fires at once, up to [`MOST_REPEATS`] times |
//! | is not empty, and the timer is due soon, as if it polled something | fires by the clock, for [`POLL_PATIENCE`] |
//! | is anything else | is dropped |

use std::collections::HashMap;
use std::time::Duration;

use sponge_coders::{Timer, Window};
use sponge_state::Summary;
use tokio::time::Instant;

const BUFFER_PATIENCE: Duration = Duration::from_secs(300);
const POLL_PATIENCE: Duration = Duration::from_secs(60);
/// A timer that is due later than this is not polling, and none waits longer.
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const MOST_REPEATS: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Fire,
    /// It fires after a pause, since its key waits for something.
    Wait,
    /// It only repeats itself, and its key has no state.
    Drop,
    /// It is dropped, though its key may have had more to do.
    GiveUp,
}

/// What is known when a timer has been set.
pub(super) struct Firing {
    pub state: Summary,
    pub due_in: Duration,
    pub is_draining: bool,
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
    /// Judges a timer that a firing has set, by what that has left.
    pub fn judge(&mut self, family: usize, timer: &Timer, firing: Firing, now: Instant) -> Verdict {
        let Firing { state, due_in, is_draining } = firing;
        let begin = || Chain { least_bytes: state.bytes, shrunk_at: now, repeats: 0, digests: HashMap::new() };
        let chain = self.chains.entry((timer.key.clone(), timer.window.clone())).or_insert_with(begin);
        let earlier = chain.digests.insert((family, timer.tag.clone()), state.digest);
        if state.bytes < chain.least_bytes {
            (chain.least_bytes, chain.shrunk_at, chain.repeats) = (state.bytes, now, 0);
            return Verdict::Fire;
        }
        let waited = now - chain.shrunk_at;
        if state.has_buffered {
            return if waited < BUFFER_PATIENCE { Verdict::Wait } else { Verdict::GiveUp };
        }
        if earlier.is_none_or(|digest| digest != state.digest && !is_draining) && chain.repeats < MOST_REPEATS {
            chain.repeats += 1;
            Verdict::Fire
        } else if state.bytes == 0 {
            Verdict::Drop
        } else if due_in <= LONGEST_PAUSE && waited < POLL_PATIENCE {
            Verdict::Wait
        } else {
            Verdict::GiveUp
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The firings that a timer with this `period` gets, a second apart, if the state after each is as `state` says;
    /// and its end.
    fn firings(is_draining: bool, period: u64, state: impl Fn(usize) -> Summary) -> (usize, Verdict) {
        let timer = Timer { key: [1].into(), tag: Box::default(), window: Window::Global, firing: None };
        let (mut wind_down, start) = (WindDown::default(), Instant::now());
        let mut verdicts = (0..).map(|n| {
            let firing = Firing { state: state(n), due_in: Duration::from_secs(period), is_draining };
            (n, wind_down.judge(0, &timer, firing, start + Duration::from_secs(n as u64)))
        });
        verdicts.find(|(_, verdict)| matches!(verdict, Verdict::Drop | Verdict::GiveUp)).unwrap()
    }

    #[test]
    fn every_chain_ends_but_none_that_gets_on_with_its_buffer() {
        let heartbeat = |_| Summary { bytes: 0, digest: 0, has_buffered: false };
        let constant = |_| Summary { bytes: 8, digest: 0, has_buffered: false };
        let counter = |n| Summary { bytes: 8, digest: n as u64, has_buffered: false };
        let stuck = |_| Summary { bytes: 8, digest: 0, has_buffered: true };
        let slow_release = |n: usize| {
            let bytes = 50usize.saturating_sub(n / 200);
            Summary { bytes, digest: bytes as u64, has_buffered: bytes > 0 }
        };
        for is_draining in [false, true] {
            assert_eq!(firings(is_draining, 1, heartbeat), (1, Verdict::Drop));
            assert_eq!(firings(is_draining, 1, constant), (POLL_PATIENCE.as_secs() as usize, Verdict::GiveUp));
            assert_eq!(firings(is_draining, 10, constant), (1, Verdict::GiveUp));
            assert_eq!(firings(is_draining, 10, stuck), (BUFFER_PATIENCE.as_secs() as usize, Verdict::GiveUp));
            assert_eq!(firings(is_draining, 10, slow_release), (50 * 200 + 1, Verdict::Drop));
        }
        assert_eq!(firings(false, 10, counter), (MOST_REPEATS, Verdict::GiveUp));
        assert_eq!(firings(true, 10, counter), (1, Verdict::GiveUp));
    }
}
