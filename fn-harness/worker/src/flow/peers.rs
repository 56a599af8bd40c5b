//! What a worker has yet to tell the others, and when it does.
//!
//! Every frame has a cost, and each worker has a link to every other. So batches and watermarks linger for a small
//! share of the latency target, and for longer the more workers there are.

use std::collections::BTreeMap;
use std::time::Duration;

use sponge_coders::time;
use sponge_exchange::{Exchange, Frame, Signal};
use sponge_progress::WorkerId;
use sponge_proto::exchange::Progress;
use tokio::time::Instant;

/// The linger is this share of the latency target, within these bounds, for up to so many workers.
const PARTS_OF_TARGET: u32 = 100;
const LINGER: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(10));
const FEW_WORKERS: u32 = 8;

pub(crate) struct Peers {
    pub exchange: Exchange,
    /// The latest of each task.
    unannounced: BTreeMap<u32, Progress>,
    linger: Duration,
    flush_at: Option<Instant>,
}

impl Peers {
    pub fn new(exchange: Exchange, latency_target: Duration) -> Self {
        let linger = (latency_target / PARTS_OF_TARGET).clamp(LINGER.0, LINGER.1);
        Self { exchange, unannounced: BTreeMap::new(), linger, flush_at: None }
    }

    pub fn count(&self) -> usize {
        self.exchange.peers().len()
    }

    /// The end of a task is announced with the next flush, without lingering.
    pub fn announce(&mut self, progress: Progress) {
        if self.count() > 0 {
            if progress.watermark == time::END || progress.is_exhausted {
                self.flush_at = Some(Instant::now());
            }
            self.unannounced.insert(progress.task, progress);
        }
    }

    pub fn signal(&mut self, to: WorkerId, signal: Signal) {
        self.exchange.send_now(to, Frame::Signal(signal));
    }

    pub fn has_unsent(&self) -> bool {
        self.exchange.has_buffered() || !self.unannounced.is_empty()
    }

    pub fn flush(&mut self) {
        self.flush_at = None;
        self.exchange.flush();
        for progress in std::mem::take(&mut self.unannounced).into_values() {
            self.exchange.broadcast(&Signal::Progress(progress));
        }
    }

    /// Flushes if that is due. Otherwise returns when it will be.
    pub fn flush_when_due(&mut self) -> Option<Instant> {
        if self.has_unsent() {
            let (now, linger) = (Instant::now(), self.linger * (self.count() as u32 / FEW_WORKERS).max(1));
            if *self.flush_at.get_or_insert(now + linger) > now {
                return self.flush_at;
            }
            self.flush();
        }
        self.flush_at = None;
        None
    }
}
