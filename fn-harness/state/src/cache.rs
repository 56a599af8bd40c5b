//! The names under which an SDK asks for state, and caches it.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use sponge_coders::Window;

/// The ways in which an SDK may write a window in a state key. It uses its own coder there, nested or not.
pub(crate) fn spellings(window: &Window) -> Vec<Vec<u8>> {
    let mut wire = Vec::new();
    window.write(&mut wire);
    match window {
        Window::Custom { bytes, .. } => vec![bytes.to_vec(), wire[size_of::<i64>()..].to_vec(), wire],
        _ => vec![wire],
    }
}

/// A token that no other state has had. An SDK's cache may outlive a job, and the service too.
pub(crate) fn fresh_token() -> Bytes {
    static PROCESS: LazyLock<u64> = LazyLock::new(|| uuid::Uuid::new_v4().as_u64_pair().1);
    static NEXT: AtomicU64 = AtomicU64::new(0);
    [PROCESS.to_be_bytes(), NEXT.fetch_add(1, Ordering::Relaxed).to_be_bytes()].concat().into()
}
