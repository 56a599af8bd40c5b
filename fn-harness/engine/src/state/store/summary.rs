//! Sums up the user state of one key and window, without decoding it.

use std::hash::{DefaultHasher, Hash, Hasher};

use sponge_coders::Window;
use sponge_plan::UserState;

use super::{BAG_PAGE_BYTES, Store, cell, starting_with};
use crate::memory::DiskError;
use crate::state::spellings;

#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Summary {
    /// About its size.
    pub bytes: usize,
    /// Changes when it does.
    pub digest: u64,
    /// Whether one of its buffers has an element.
    pub has_buffered: bool,
}

impl Store {
    pub fn summary(&self, states: &[UserState], key: &[u8], window: &Window) -> Result<Summary, DiskError> {
        let (mut inner, mut summary, mut hasher) = (self.inner.lock(), Summary::default(), DefaultHasher::new());
        for spelling in spellings(window) {
            for state in states {
                inner.scan(&spelling, starting_with(&cell(&state.id, key)), &[], |_, name, bag| {
                    let bytes = bag.shelved.count * BAG_PAGE_BYTES + bag.pages.iter().map(Vec::len).sum::<usize>();
                    summary.bytes += bytes;
                    summary.has_buffered |= state.is_buffer && bytes > 0;
                    (name, bag.shelved.count, &bag.pages).hash(&mut hasher);
                    Ok(0)
                })?;
            }
        }
        Ok(Summary { digest: hasher.finish(), ..summary })
    }
}
