//! The input of one partition.

use std::collections::{BTreeMap, VecDeque};

use sponge_coders::time;
use sponge_coders::time::Millis;
use sponge_operator::Queued;
use sponge_windows::Holds;
use tokio::time::Instant;

/// Each item holds the watermark at its stamp until it is taken.
pub(crate) struct InputQueue {
    items: VecDeque<Queued>,
    bytes: usize,
    elements: usize,
    /// Restrictions that wait for their time.
    deferred: BTreeMap<Instant, Vec<Queued>>,
    /// Input that waits to be in a checkpoint, and how many items of it are in the one that is under way.
    unstable: Vec<Queued>,
    covered: usize,
    holds: Holds,
    /// Since when it has not been empty.
    filled_at: Instant,
    /// Whether the last call of [`Self::favour_earliest`] has done so.
    has_favoured: bool,
    /// Items from before this watermark may have come from several partitions.
    merged_until: Millis,
}

impl InputQueue {
    pub fn new() -> Self {
        let (items, deferred, unstable, holds) = Default::default();
        Self {
            items,
            bytes: 0,
            elements: 0,
            deferred,
            unstable,
            covered: 0,
            holds,
            filled_at: Instant::now(),
            has_favoured: false,
            merged_until: time::MIN,
        }
    }

    /// The items that a step could take, in their order.
    pub fn items(&self) -> impl Iterator<Item = &Queued> {
        self.items.iter()
    }

    pub fn has_input(&self) -> bool {
        !self.items.is_empty()
    }

    /// The size of [`Self::items`].
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The elements in [`Self::items`].
    pub fn elements(&self) -> usize {
        self.elements
    }

    /// Those, and the restrictions that are deferred.
    pub fn restrictions(&self) -> usize {
        self.elements + self.deferred.values().map(Vec::len).sum::<usize>()
    }

    pub fn unstable(&self) -> &[Queued] {
        &self.unstable
    }

    /// Whether it has nothing, of any kind.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty() && self.deferred.is_empty() && self.unstable.is_empty()
    }

    /// The earliest stamp in it.
    pub fn hold(&self) -> Millis {
        self.holds.earliest()
    }

    /// The seconds for which it has had input without a break.
    pub fn waited(&self, now: Instant) -> f64 {
        if self.has_input() { (now - self.filled_at).as_secs_f64() } else { 0.0 }
    }

    fn count(&mut self, item: &Queued) {
        self.holds.add(item.stamp);
        self.bytes += item.batch.bytes();
        self.elements += item.batch.rows();
    }

    pub fn push(&mut self, item: Queued) {
        if self.items.is_empty() {
            self.filled_at = Instant::now();
        }
        self.count(&item);
        self.items.push_back(item);
    }

    pub fn push_front(&mut self, item: Queued) {
        self.count(&item);
        self.items.push_front(item);
    }

    pub fn defer(&mut self, item: Queued, until: Instant) {
        self.holds.add(item.stamp);
        self.deferred.entry(until).or_default().push(item);
    }

    pub fn push_unstable(&mut self, item: Queued) {
        self.holds.add(item.stamp);
        self.unstable.push(item);
    }

    /// All that it has.
    pub fn contents(&self) -> impl Iterator<Item = Queued> {
        self.items.iter().chain(&self.unstable).chain(self.deferred.values().flatten()).cloned()
    }

    /// Takes note that its contents are in the checkpoint that has just begun.
    pub fn cover(&mut self) {
        self.covered = self.unstable.len();
    }

    /// Queues the input that was in that checkpoint.
    pub fn release_stable(&mut self) {
        let later = self.unstable.split_off(std::mem::take(&mut self.covered));
        for item in std::mem::replace(&mut self.unstable, later) {
            self.holds.release(item.stamp);
            self.push(item);
        }
    }

    pub fn next_resume(&self) -> Option<Instant> {
        self.deferred.first_key_value().map(|(until, _)| *until)
    }

    /// Queues the deferred items that are due `by` then, or else all of them.
    pub fn resume(&mut self, by: Option<Instant>) {
        while let Some(first) = self.deferred.first_entry().filter(|first| by.is_none_or(|by| *first.key() <= by)) {
            for item in first.remove() {
                self.holds.release(item.stamp);
                self.push(item);
            }
        }
    }

    /// Every other time, puts the restriction with the earliest watermark first.
    ///
    /// By turns alone, restrictions with a backlog drift apart, and every window between them stays open. By watermark
    /// alone, one that is far behind would starve the others.
    pub fn favour_earliest(&mut self) {
        self.has_favoured = !self.has_favoured;
        if self.has_favoured
            && let Some(earliest) = (0..self.items.len()).min_by_key(|&index| self.items[index].stamp)
            && let Some(item) = self.items.remove(earliest)
        {
            self.items.push_front(item);
        }
    }

    /// Takes note that its items have come from partitions with different watermarks, none beyond `channel`.
    ///
    /// A step has the watermark of its earliest item. That must not be behind the one that a key has had, or a window that
    /// has closed would open again. So these items go by their stamps, and no step has two stamps. A key keeps its order.
    pub fn on_merged(&mut self, channel: Millis) {
        self.items.make_contiguous().sort_by_key(|item| item.stamp);
        self.unstable.sort_by_key(|item| item.stamp);
        self.merged_until = channel;
    }

    /// Takes up to `elements` from the head, and stops after `bytes`.
    pub fn take(&mut self, mut elements: usize, bytes: usize) -> Vec<Queued> {
        let (mut taken, floor) = (Vec::new(), self.bytes.checked_sub(bytes));
        let only_stamp = self.items.front().map(|item| item.stamp).filter(|stamp| *stamp < self.merged_until);
        while elements > 0
            && floor.is_none_or(|floor| self.bytes > floor)
            && let Some(mut item) = self.items.pop_front_if(|item| only_stamp.is_none_or(|stamp| item.stamp == stamp))
        {
            self.holds.release(item.stamp);
            self.bytes -= item.batch.bytes();
            self.elements -= item.batch.rows();
            if item.batch.rows() > elements {
                self.push_front(item.with(item.batch.slice(elements..item.batch.rows())));
                item.batch = item.batch.slice(0..elements);
            }
            elements -= item.batch.rows();
            taken.push(item);
        }
        taken
    }

    /// Takes one restriction out. If that was deferred, also returns until when.
    pub fn take_restriction(&mut self) -> Option<(Queued, Option<Instant>)> {
        if let Some(item) = self.take(1, usize::MAX).pop() {
            return Some((item, None));
        }
        let mut first = self.deferred.first_entry()?;
        let (until, item) = (*first.key(), first.get_mut().pop()?);
        if first.get().is_empty() {
            first.remove();
        }
        self.holds.release(item.stamp);
        Some((item, Some(until)))
    }
}

#[cfg(test)]
mod tests {
    use sponge_coders::{BatchBuilder, Pane, Row, Window};
    use sponge_operator::Item;
    use sponge_state::Space;

    use super::*;

    #[test]
    fn after_a_merge_no_item_is_taken_under_an_earlier_watermark_than_it_had() {
        let (space, mut queue) = (Space::temporary(1 << 20).unwrap(), InputQueue::new());
        let item = |stamp| {
            let mut builder = BatchBuilder::default();
            builder.push(Row { key: &[], value: &[], timestamp: 0, windows: Window::GLOBAL_LIST, pane: Pane::ONLY });
            Item { batch: builder.finish().unwrap(), stamp }.queued(&space)
        };
        [90, 100, 50, 50, 90].into_iter().for_each(|stamp| queue.push(item(stamp)));
        queue.on_merged(100);
        queue.push(item(120));
        let steps = [(); 3].map(|()| Vec::from_iter(queue.take(usize::MAX, usize::MAX).iter().map(|item| item.stamp)));
        assert_eq!(steps, [[50, 50], [90, 90], [100, 120]]);
    }
}
