//! Writes groups, inline or as a token for their pages.

use bytes::Bytes;
use sponge_coders::time::Millis;
use sponge_coders::{Attachment, Reader, Row, Window, iterable};

use crate::JobError;
use crate::context::TaskContext;
use crate::outbox::Outbox;
use crate::state::PAGE_BYTES;

/// A larger group is paged, if its readers can fetch pages.
const INLINE_BYTES: usize = 16 << 20;
/// One gRPC message holds less than 2 GiB.
const MAX_BYTES: usize = 1 << 30;

/// All of a group but its values.
pub(super) struct Heading<'a> {
    pub key: &'a [u8],
    pub window: &'a Window,
    pub pane: &'a [u8],
    pub timestamp: Millis,
    pub count: usize,
    pub bytes: usize,
}

pub(super) struct Emitter<'a> {
    task: &'a TaskContext,
    pub outbox: &'a mut Outbox,
    paged: bool,
    scratch: Vec<u8>,
}

impl<'a> Emitter<'a> {
    pub fn new(task: &'a TaskContext, outbox: &'a mut Outbox, paged: bool) -> Self {
        Self { task, outbox, paged, scratch: Vec::new() }
    }

    /// Emits the group whose values `write` appends.
    #[inline]
    pub fn emit(&mut self, group: Heading<'_>, write: impl Fn(&mut Vec<u8>)) -> Result<(), JobError> {
        self.scratch.clear();
        group.window.write_list(&mut self.scratch);
        let row =
            Row { key: group.key, value: &[], timestamp: group.timestamp, windows: &self.scratch, pane: group.pane };
        if self.paged && group.bytes > INLINE_BYTES && group.count > 1 {
            let mut values = Vec::with_capacity(group.bytes);
            write(&mut values);
            let pages = self.task.shared.pages.add(self.paginate(values.into())?);
            let token = pages.token.clone();
            self.outbox.attach(0, &(pages as Attachment));
            self.outbox.push_with(0, row, group.bytes, |out| iterable::put_paged(out, &token));
        } else if group.bytes.max(group.count) > MAX_BYTES {
            return Err(self.task.error(format_args!(
                "one key has {} bytes of values. A group over 1 GiB must be read directly by a DoFn with no state or \
                 side inputs, which gets it in pages.",
                group.bytes
            )));
        } else {
            self.outbox.push_with(0, row, group.bytes, |out| {
                out.reserve(iterable::COUNT_BYTES + group.bytes);
                iterable::put_count(out, group.count);
                write(out);
            });
        }
        Ok(())
    }

    fn paginate(&self, mut values: Bytes) -> Result<Vec<Bytes>, JobError> {
        let mut pages = Vec::new();
        while !values.is_empty() {
            let reader = &mut Reader::new(&values);
            while !reader.is_empty() && values.len() - reader.rest().len() < PAGE_BYTES {
                self.task.input.value.skip(reader).map_err(|error| self.task.error(error))?;
            }
            let end = values.len() - reader.rest().len();
            pages.push(values.split_to(end));
        }
        Ok(pages)
    }
}
