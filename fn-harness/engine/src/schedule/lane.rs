//! A queue of input, and the state that it is processed with.

use std::collections::{BTreeMap, VecDeque};

use sponge_coders::time::{self, Millis};
use sponge_windows::Holds;
use tokio::time::Instant;

use crate::step::{Item, Operator, Outlook};

pub(super) struct Lane {
    queue: VecDeque<Item>,
    pub bytes: usize,
    pub elements: usize,
    /// Restrictions that wait for their time.
    deferred: BTreeMap<Instant, Vec<Item>>,
    /// One for each queued or deferred item, and one for each open step.
    pub holds: Holds,
    /// The number of steps that are running.
    pub open: usize,
    /// Whether its last step took no input.
    pub passed_over: bool,
    /// Away while a step runs; never there in a stateless stage.
    pub operator: Option<Box<dyn Operator>>,
    pub outlook: Outlook,
}

impl Lane {
    pub fn new(operator: Option<Box<dyn Operator>>) -> Self {
        let (queue, deferred, holds) = Default::default();
        Self {
            queue,
            bytes: 0,
            elements: 0,
            deferred,
            holds,
            open: 0,
            passed_over: false,
            operator,
            outlook: Outlook::IDLE,
        }
    }

    /// The watermark at the head of the lane, given that of its channel.
    pub fn watermark(&self, channel: Millis) -> Millis {
        channel.min(self.holds.earliest())
    }

    pub fn has_input(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn is_finished(&self) -> bool {
        self.open == 0 && !self.has_input() && self.deferred.is_empty() && self.outlook.wake_at[0] == time::END
    }

    fn count(&mut self, item: &Item) {
        self.holds.add(item.stamp);
        self.bytes += item.batch.bytes();
        self.elements += item.batch.len();
    }

    pub fn push(&mut self, item: Item) {
        self.count(&item);
        self.queue.push_back(item);
    }

    pub fn push_front(&mut self, item: Item) {
        self.count(&item);
        self.queue.push_front(item);
    }

    pub fn defer(&mut self, item: Item, until: Instant) {
        self.holds.add(item.stamp);
        self.deferred.entry(until).or_default().push(item);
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

    /// Cuts up to `elements` from the head of the queue, and stops after `bytes`.
    pub fn take(&mut self, mut elements: usize, bytes: usize) -> Vec<Item> {
        let (mut taken, floor) = (Vec::new(), self.bytes.checked_sub(bytes));
        while elements > 0
            && floor.is_none_or(|floor| self.bytes > floor)
            && let Some(mut item) = self.queue.pop_front()
        {
            self.holds.release(item.stamp);
            self.bytes -= item.batch.bytes();
            self.elements -= item.batch.len();
            if item.batch.len() > elements {
                self.push_front(Item { batch: item.batch.slice(elements..item.batch.len()), stamp: item.stamp });
                item.batch = item.batch.slice(0..elements);
            }
            elements -= item.batch.len();
            taken.push(item);
        }
        taken
    }
}
