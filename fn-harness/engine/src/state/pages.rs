//! The pages of groups that are too large to send whole.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use sponge_proto::fn_api::StateGetResponse;

/// Finds pages by their token. The batch that names the token owns them.
#[derive(Default)]
pub(crate) struct Pages(Mutex<HashMap<Bytes, Weak<Vec<Bytes>>>>);

impl Pages {
    pub fn register(&self, pages: &Arc<Vec<Bytes>>) -> Bytes {
        let (mut all, token) = (self.0.lock(), super::fresh_token());
        all.retain(|_, pages| pages.strong_count() > 0);
        all.insert(token.clone(), Arc::downgrade(pages));
        token
    }

    pub(super) fn read(&self, token: &[u8], page: usize) -> Result<StateGetResponse, String> {
        let pages = self
            .0
            .lock()
            .get(token)
            .and_then(Weak::upgrade)
            .ok_or("a large group was read after its bundle had ended")?;
        let data = pages.get(page).cloned().unwrap_or_default();
        Ok(StateGetResponse { continuation_token: super::continuation(page.saturating_add(1), pages.len()), data })
    }
}
