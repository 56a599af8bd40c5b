//! Sums up the user state of one key and window, without decoding it.

use std::hash::{DefaultHasher, Hash, Hasher};

use sponge_coders::Window;

use super::{BAG_PAGE_BYTES, UserState, cell, starting_with};
use crate::cache::spellings;
use crate::memory::DiskError;

/// What can be said of state without decoding it.
#[derive(Debug, Default, Clone, Copy)]
pub struct Summary {
    /// About its size.
    pub bytes: usize,
    /// Changes when it does.
    pub digest: u64,
    /// Whether one of its buffers has an element.
    pub has_buffered: bool,
}

impl UserState {
    /// `states` has the id of each state, and whether it is a buffer.
    pub fn summary(&self, states: &[(String, bool)], key: &[u8], window: &Window) -> Result<Summary, DiskError> {
        let (mut inner, mut summary, mut hasher) = (self.inner.lock(), Summary::default(), DefaultHasher::new());
        for spelling in spellings(window) {
            for (id, is_buffer) in states {
                inner.scan(&spelling, starting_with(&cell(id, key)), &[], |_, name, bag| {
                    let bytes = bag.spilled.count * BAG_PAGE_BYTES + bag.pages.iter().map(Vec::len).sum::<usize>();
                    summary.bytes += bytes;
                    summary.has_buffered |= *is_buffer && bytes > 0;
                    (name, bag.spilled.count, &bag.pages).hash(&mut hasher);
                    Ok(0)
                })?;
            }
        }
        Ok(Summary { digest: hasher.finish(), ..summary })
    }
}
