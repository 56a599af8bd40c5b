//! Limits a function's bandwidth by standing between it and the address in its payload.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::value::{RawValue, to_raw_value};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::isolation::Doors;
use crate::listener::GuardedListener;
use crate::{is_loopback, split_address};

const UNLIMITED_MBPS: f64 = 1e6;
/// How much unused time a direction may catch up on.
const BURST: Duration = Duration::from_millis(10);
/// After the invocation, what the function had sent is still forwarded: until this long a silence, or the limit.
const DRAIN_SILENCE: Duration = Duration::from_millis(20);
const DRAIN_LIMIT: Duration = Duration::from_secs(1);

/// Replaces a loopback `address` in the payload by that of a relay, which closes when the guard is dropped.
///
/// A sandbox that has `doors` reaches the relay through those.
pub(crate) async fn interpose(
    payload: Bytes,
    mbps: f64,
    doors: Option<&Doors>,
) -> io::Result<(Bytes, Option<DropGuard>)> {
    let mbps = if mbps == 0.0 && doors.is_some() { UNLIMITED_MBPS } else { mbps };
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_slice(&payload).unwrap_or_default();
    let address: Option<String> = fields.get("address").and_then(|address| serde_json::from_str(address.get()).ok());
    let target = address.as_deref().and_then(split_address).filter(|(host, _)| mbps > 0.0 && is_loopback(host));
    let Some((host, port)) = target else { return Ok((payload, None)) };

    let mut listener = GuardedListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let outside = listener.local_addr()?;
    let address = to_raw_value(&doors.map_or(outside, |doors| doors.lead_to(outside)).to_string())?;
    fields.insert("address".to_owned(), &address);
    let payload = serde_json::to_vec(&fields)?.into();

    let ended = CancellationToken::new();
    let (outward, inward) = (Bucket::new(mbps), Bucket::new(mbps));
    let relay = Arc::new(Relay { host: host.to_owned(), port, outward, inward, ended: ended.clone() });
    tokio::spawn(async move {
        while let Some((function, _)) = relay.ended.run_until_cancelled(listener.accept()).await {
            tokio::spawn(relay.clone().connect(function));
        }
    });
    Ok((payload, Some(ended.drop_guard())))
}

/// All of an invocation's connections share its two buckets.
struct Relay {
    host: String,
    port: u16,
    outward: Bucket,
    inward: Bucket,
    ended: CancellationToken,
}

impl Relay {
    async fn connect(self: Arc<Self>, mut function: TcpStream) -> io::Result<()> {
        let mut target = TcpStream::connect((self.host.as_str(), self.port)).await?;
        target.set_nodelay(true)?;
        let ((from_function, to_function), (from_target, to_target)) = (function.split(), target.split());
        let outward = self.forward(from_function, to_target, &self.outward);
        let inward = self.ended.run_until_cancelled(self.forward(from_target, to_function, &self.inward));
        tokio::select! {
            _ = async { tokio::join!(outward, inward) } => {}
            () = self.after_end(DRAIN_LIMIT) => {}
        }
        Ok(())
    }

    async fn forward(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, bucket: &Bucket) {
        let mut buffer = vec![0; bucket.chunk()];
        loop {
            let read = tokio::select! {
                biased;
                read = from.read(&mut buffer) => read,
                () = self.after_end(DRAIN_SILENCE) => break,
            };
            let Ok(length @ 1..) = read else { break };
            bucket.spend(length).await;
            if to.write_all(&buffer[..length]).await.is_err() {
                break;
            }
        }
        let _ = to.shutdown().await;
    }

    async fn after_end(&self, wait: Duration) {
        self.ended.cancelled().await;
        sleep(wait).await;
    }
}

/// A token bucket, kept as the time by which all that was sent is paid for.
struct Bucket {
    bytes_per_second: f64,
    paid: Mutex<Instant>,
}

impl Bucket {
    fn new(mbps: f64) -> Self {
        Self { bytes_per_second: mbps * 1e6 / 8.0, paid: Mutex::new(Instant::now()) }
    }

    fn chunk(&self) -> usize {
        ((self.bytes_per_second * BURST.as_secs_f64()) as usize).clamp(64, 128 << 10)
    }

    /// When these bytes may go.
    fn reserve(&self, bytes: usize, now: Instant) -> Instant {
        let mut paid = self.paid.lock();
        *paid = (*paid).max(now - BURST) + Duration::from_secs_f64(bytes as f64 / self.bytes_per_second);
        *paid
    }

    async fn spend(&self, bytes: usize) {
        let now = Instant::now();
        let due = self.reserve(bytes, now);
        if due > now {
            sleep_until(due).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_paces_bytes_and_saves_up_only_a_burst() {
        let bucket = Bucket::new(8.0);
        let now = Instant::now() + Duration::from_secs(60);
        assert_eq!(bucket.reserve(10_000, now), now);
        assert_eq!(bucket.reserve(1_000_000, now), now + Duration::from_secs(1));
        assert_eq!(bucket.reserve(500_000, now), now + Duration::from_millis(1500));
    }
}
