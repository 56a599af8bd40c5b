//! The pages of groups that are too large to send whole.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use sponge_coders::Attachment;

use crate::cache::fresh_token;
use crate::memory::Chunk;
use crate::page::{Page, continuation};

/// The values of one group.
pub struct PagedGroup {
    /// What an SDK asks for them by.
    pub token: Bytes,
    /// Each holds whole values.
    pub pages: Vec<Chunk>,
}

impl PagedGroup {
    /// Those among the attachments of a batch.
    pub fn among(attachments: &[Attachment]) -> impl Iterator<Item = &Self> {
        attachments.iter().filter_map(|each| each.downcast_ref())
    }
}

/// Finds pages by their token. The batch that names the token owns them.
#[derive(Default)]
pub struct PagedGroups(Mutex<HashMap<Bytes, Weak<PagedGroup>>>);

impl PagedGroups {
    /// Gives a group a new token.
    pub fn add(&self, pages: Vec<Chunk>) -> Arc<PagedGroup> {
        self.register(fresh_token(), pages)
    }

    /// If the token is known, returns the group that has it.
    pub fn register(&self, token: Bytes, pages: Vec<Chunk>) -> Arc<PagedGroup> {
        let mut all = self.0.lock();
        all.retain(|_, group| group.strong_count() > 0);
        let group = all.get(&token).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(PagedGroup { token, pages }));
        all.insert(group.token.clone(), Arc::downgrade(&group));
        group
    }

    /// `None` once no batch names the token.
    pub fn find(&self, token: &[u8]) -> Option<Arc<PagedGroup>> {
        self.0.lock().get(token).and_then(Weak::upgrade)
    }

    /// One page of a group, for an SDK.
    pub fn read(&self, token: &[u8], page: usize) -> Result<Page, String> {
        let group = self.find(token).ok_or("a large group was read after its bundle had ended")?;
        let pages = &group.pages;
        let data = pages.get(page).map_or(Ok(Bytes::new()), Chunk::read).map_err(|error| error.to_string())?;
        Ok(Page { continuation_token: continuation(page.saturating_add(1), pages.len()), data })
    }
}
