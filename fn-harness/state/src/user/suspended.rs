//! The writes of a bundle that has finished, and may yet be undone.

use bytes::Bytes;
use sponge_store::Changes;

use super::{Inner, Undo, UserState};
use crate::cache::fresh_token;
use crate::memory::DiskError;

/// An undo log. While there is one, no bag may go to disk.
#[derive(Default)]
pub struct Writes(Vec<(Bytes, Vec<u8>, Undo)>);

/// The window and the key of a bag, and what was appended to it, or `None` if it was cleared.
type Redo = (Bytes, Vec<u8>, Option<Vec<u8>>);

impl Inner {
    /// Returns what would make the writes again, the last first.
    fn undo(&mut self, writes: Writes) -> Vec<Redo> {
        let undo = |(window, key, undo): (Bytes, Vec<u8>, Undo)| {
            let cells = self.windows.entry(window.clone()).or_default();
            let appended = match undo {
                Undo::Clear(bag) => {
                    cells.insert(key.clone(), bag);
                    None
                }
                Undo::Append(0, _) => {
                    let bag = cells.remove(&key);
                    self.weight -= bag.as_ref().map_or(0, |bag| bag.weight(&key));
                    Some(bag.unwrap_or_default().pages.concat())
                }
                Undo::Append(pages, last) => {
                    let bag = cells.entry(key.clone()).or_default();
                    let later = bag.pages.split_off(pages - bag.spilled.count).concat();
                    let taken = [bag.pages.last_mut().map_or(Vec::new(), |page| page.split_off(last)), later].concat();
                    self.weight -= taken.len();
                    Some(taken)
                }
            };
            (window, key, appended)
        };
        writes.0.into_iter().rev().map(undo).collect()
    }

    fn redo(&mut self, steps: Vec<Redo>) -> Writes {
        for (window, key, appended) in steps.into_iter().rev() {
            match appended {
                Some(data) => self.append(&window, key, &data),
                None => self.clear_bag(&window, key),
            }
        }
        Writes(std::mem::take(&mut self.undo))
    }
}

impl UserState {
    /// Ends the transaction. Later ones see its writes.
    pub fn suspend(&mut self) -> Writes {
        let mut inner = self.inner.lock();
        inner.fence += 1;
        Writes(std::mem::take(&mut inner.undo))
    }

    /// Commits writes, after all earlier ones to the same bags.
    pub fn settle(&mut self, writes: Writes) -> Result<(), DiskError> {
        let mut inner = self.inner.lock();
        writes.0.into_iter().try_for_each(|(window, key, undo)| inner.settle(window, key, &undo))
    }

    /// Undoes writes, after all later ones to the same bags. Also disowns what the SDK has cached of them.
    pub fn revoke(&mut self, writes: Writes) {
        self.token = fresh_token();
        self.inner.lock().undo(writes);
    }

    /// Saves what is committed. `all` are the writes that are not, in their order.
    pub fn save_without(&mut self, mut all: Vec<&mut Writes>, changes: &mut Changes) -> Result<(), DiskError> {
        let undone = Vec::from_iter(all.iter_mut().rev().map(|it| self.inner.lock().undo(std::mem::take(*it))));
        let saved = self.save(changes);
        all.into_iter().zip(undone.into_iter().rev()).for_each(|(it, steps)| *it = self.inner.lock().redo(steps));
        saved
    }
}
