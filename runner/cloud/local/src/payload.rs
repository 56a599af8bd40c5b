//! Reads the body of an invocation or of its answer, within Lambda's limits.

use std::future::poll_fn;
use std::pin::Pin;

use axum::body::{Body, HttpBody};
use bytes::Bytes;

pub(crate) const MAX_PAYLOAD: usize = 6 << 20;

/// The body, or `None` if it is over the limit. Reads it all either way, since a client may not listen until then.
pub(crate) async fn read(mut body: Body, limit: usize) -> Result<Option<Bytes>, axum::Error> {
    let mut kept = Some(Vec::new());
    while let Some(frame) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {
        let data = frame?.into_data().unwrap_or_default();
        kept = kept.filter(|kept| kept.len() + data.len() <= limit);
        if let Some(kept) = &mut kept {
            kept.extend_from_slice(&data);
        }
    }
    Ok(kept.map(Bytes::from))
}
