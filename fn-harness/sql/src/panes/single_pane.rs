//! The operator of a query whose windows fire exactly once.
//!
//! Rows stay in the columns that they came in until their window ends. Partial aggregates are merged whenever they have
//! doubled. A snapshot writes only what has come since the last, by key group, and a window whose rows are not all in
//! memory fires by a scan, some key groups at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use sponge_coders::time::{self, Millis};
use sponge_coders::{Pane, Window};
use sponge_native::{Adopted, Arrival, Group, Partition, emit_group};
use sponge_operator::{Collector, Pending, Step};
use sponge_rows::{Frame, Place};
use sponge_state::{Charge, Key, KeyReader, Space, Tag, Transaction, writer_id};
use sponge_windows::Clocks;

use super::{Feed, Panes};
use crate::stored::{Entry, set_seed, windows_with};

/// Fewer rows than this are not worth a frame of their own, or a merge of partial aggregates.
const FEW_ROWS: usize = 32 << 10;
/// So many frames are joined, if they have few rows together.
const MOST_SMALL_FRAMES: usize = 64;
/// The rows that are encoded, or the bytes that are decoded, at once.
const WRITTEN_ROWS: usize = 64 << 10;
const READ_BYTES: usize = 1 << 20;

/// What one branch has sent to a window.
#[derive(Default)]
struct Rows {
    frames: Vec<Frame>,
    /// So many of those, from the first on, have records.
    saved: usize,
    /// The rows in all, and those that the last merge has left.
    count: usize,
    merged: usize,
    bytes: usize,
}

fn are_small(frames: &[Frame]) -> bool {
    frames.iter().map(Frame::len).sum::<usize>() < FEW_ROWS
}

/// One state for each key in `frames`. Rows that are no aggregates are only joined, if they are few.
fn merge(feed: &Feed, frames: &[Frame]) -> Result<Vec<Frame>> {
    let [first, _, ..] = frames else { return Ok(frames.into()) };
    let Some(grouping) = &feed.branch.grouping else {
        return Ok(if are_small(frames) { vec![Frame::concat(frames)?] } else { frames.into() });
    };
    let mut table = grouping.table()?;
    frames.iter().try_for_each(|states| table.merge(states))?;
    let count = table.count;
    Ok(vec![Frame::at(feed.codec.conform(&table.states()?)?, count, first.times.value(0), &first.place)])
}

impl Rows {
    fn push(&mut self, rows: Frame) {
        self.count += rows.len();
        self.bytes += rows.bytes();
        self.frames.push(rows);
    }

    /// Merges the frames from this one on.
    fn merge_from(&mut self, first: usize, feed: &Feed) -> Result<()> {
        let merged = merge(feed, &self.frames[first..])?;
        for rows in self.frames.drain(first..) {
            self.count -= rows.len();
            self.bytes -= rows.bytes();
        }
        merged.into_iter().for_each(|rows| self.push(rows));
        Ok(())
    }

    fn is_crowded(&self, feed: &Feed) -> bool {
        feed.branch.grouping.is_some() && self.count >= FEW_ROWS.max(2 * self.merged)
    }
}

/// The rows of one window.
struct Buffer {
    inputs: Vec<Rows>,
    /// Whether it has records of rows that are not in memory. Then none that are in memory have any.
    has_spilled: bool,
    is_seeded: bool,
}

/// The start of the keys of a window. They go on with the key group, the input and a serial number.
fn records_of(window: &Window) -> Key {
    Key::new(Tag::WindowRows).window(window)
}

fn last_instant(window: &Window) -> Millis {
    window.max_timestamp().clamp(time::MIN, time::END - 2)
}

impl Buffer {
    fn new(panes: &Panes) -> Self {
        Self { inputs: panes.feeds.iter().map(|_| Rows::default()).collect(), has_spilled: false, is_seeded: false }
    }

    fn bytes(&self) -> usize {
        self.inputs.iter().map(|rows| rows.bytes).sum()
    }

    /// Returns whether it has merged rows that have records.
    fn add(&mut self, input: usize, rows: Frame, feed: &Feed) -> Result<bool> {
        let own = &mut self.inputs[input];
        own.push(rows);
        if let Some(first) = own.frames.len().checked_sub(MOST_SMALL_FRAMES)
            && first >= own.saved
            && are_small(&own.frames[first..])
        {
            own.merge_from(first, feed)?;
        }
        if !own.is_crowded(feed) {
            return Ok(false);
        }
        own.merge_from(0, feed)?;
        own.merged = own.count;
        Ok(own.saved > 0)
    }

    fn emit(self, window: &Window, output: &mut Collector) -> Result<()> {
        let place = Place { pane: Pane::ONLY.into(), ..Place::GLOBAL.within(window) };
        let mut packs = Vec::new();
        for (input, rows) in self.inputs.into_iter().enumerate() {
            packs.extend(rows.frames.into_iter().map(|frame| (input, frame)));
        }
        if packs.is_empty() && !self.is_seeded {
            return Ok(());
        }
        emit_group(output, Group { packs, time: window.max_timestamp(), place })
    }
}

pub(super) struct SinglePane {
    panes: Arc<Panes>,
    buffers: BTreeMap<Window, Buffer>,
    /// Of the last record.
    serial: u64,
    charge: Charge,
}

impl SinglePane {
    pub fn new(panes: Arc<Panes>, space: &Space) -> Self {
        Self { panes, buffers: BTreeMap::new(), serial: writer_id(), charge: space.charge(0) }
    }

    fn buffer(&mut self, window: &Window) -> &mut Buffer {
        self.buffers.entry(window.clone()).or_insert_with(|| Buffer::new(&self.panes))
    }

    fn add(&mut self, window: &Window, input: usize, rows: &Frame, state: &mut Transaction) -> Result<()> {
        let panes = self.panes.clone();
        let buffer = self.buffer(window);
        if buffer.add(input, rows.clone(), &panes.feeds[input])? {
            state.clear(&records_of(window).range());
            buffer.inputs.iter_mut().for_each(|rows| rows.saved = 0);
        }
        Ok(())
    }

    /// Writes the rows of a window that have no records.
    fn write(&mut self, window: &Window, buffer: &mut Buffer, state: &mut Transaction) -> Result<()> {
        for ((rows, feed), input) in buffer.inputs.iter_mut().zip(&self.panes.feeds).zip(0..=u8::MAX) {
            rows.merge_from(rows.saved, feed)?;
            let mut unsaved = &rows.frames[rows.saved..];
            while !unsaved.is_empty() {
                let mut count = 0;
                let fitting = unsaved.iter().take_while(|frame| {
                    count += frame.len();
                    count <= WRITTEN_ROWS
                });
                let (some, rest) = unsaved.split_at(fitting.count().max(1));
                let frame = Frame::concat(some)?;
                for (owner, value) in feed.codec.records(&frame, &feed.keys(&frame)?, state.groups())? {
                    self.serial = self.serial.wrapping_add(1);
                    state.put_new(&records_of(window).owner(owner).raw(&[input]).number(self.serial), owner, &value)?;
                }
                unsaved = rest;
            }
            rows.saved = rows.frames.len();
            if buffer.has_spilled {
                *rows = Rows::default();
            }
        }
        Ok(())
    }

    /// With `spills`, the rows then leave the memory.
    fn write_all(&mut self, spills: bool, state: &mut Transaction) -> Result<()> {
        state.merge_rarely();
        let mut buffers = std::mem::take(&mut self.buffers);
        for (window, buffer) in &mut buffers {
            buffer.has_spilled |= spills;
            self.write(window, buffer, state)?;
        }
        self.buffers = buffers;
        self.charge.set(self.buffers.values().map(Buffer::bytes).sum());
        Ok(())
    }

    fn keep_budget(&mut self, state: &mut Transaction) -> Result<()> {
        self.charge.set(self.buffers.values().map(Buffer::bytes).sum());
        if state.space().wants_back(self.charge.bytes()) { self.write_all(true, state) } else { Ok(()) }
    }

    /// Reads and removes the first key groups of a window. Also returns whether it has more.
    fn take_spilled(&self, window: &Window, state: &mut Transaction) -> Result<(Buffer, bool)> {
        let (mut range, mut buffer, mut has_more) = (records_of(window).range(), Buffer::new(&self.panes), false);
        let (mut unread, mut last_owner) = (vec![Vec::new(); self.panes.feeds.len()], None);
        let mut decode = |input: usize, bytes: &mut Vec<u8>| {
            let feed = self.panes.feed(input)?;
            if !bytes.is_empty() {
                buffer.add(input, feed.codec.decode(Entry::all(&std::mem::take(bytes)), &Place::GLOBAL)?, feed)?;
            }
            anyhow::Ok(buffer.bytes())
        };
        let (mut scan, mut held) = (state.scan(range.clone())?, 0);
        while let Some(record) = scan.next_record()? {
            if last_owner.replace(record.owner) != Some(record.owner) && held >= state.space().allowance() {
                (range.end, has_more) = (record.key.to_vec(), true);
                break;
            }
            let mut name = KeyReader::new(&record.key);
            let (_, _, input) = (name.window()?, name.owner()?, usize::from(name.byte()?));
            self.panes.feed(input)?;
            unread[input].extend_from_slice(&record.value);
            if unread[input].len() >= READ_BYTES {
                held = decode(input, &mut unread[input])?;
            }
        }
        drop(scan);
        for (input, bytes) in unread.iter_mut().enumerate() {
            decode(input, bytes)?;
        }
        state.clear(&range);
        Ok((buffer, has_more))
    }

    /// Emits a window or, if it has spilled, a part of it.
    fn fire(&mut self, window: Window, mut buffer: Buffer, step: &mut Step) -> Result<()> {
        let is_seeded = std::mem::take(&mut buffer.is_seeded);
        if is_seeded {
            set_seed(&mut step.state, &window, false)?;
        }
        if !buffer.has_spilled {
            step.state.clear(&records_of(&window).range());
            return Buffer { is_seeded, ..buffer }.emit(&window, &mut step.output);
        }
        self.write(&window, &mut buffer, &mut step.state)?;
        let (part, has_more) = self.take_spilled(&window, &mut step.state)?;
        Buffer { is_seeded, ..part }.emit(&window, &mut step.output)?;
        if has_more {
            self.buffers.insert(window, buffer);
        }
        Ok(())
    }
}

impl Partition for SinglePane {
    fn process(&mut self, input: Vec<Arrival>, step: &mut Step) -> Result<()> {
        for Arrival { windows, rows } in input {
            let sent = rows.map(|(input, rows)| anyhow::Ok((input, self.panes.receive(input, rows)?))).transpose()?;
            for window in &windows {
                match &sent {
                    Some((_, sent)) if step.clocks.watermark > last_instant(window) => {
                        step.counts.dropped += (0..sent.rows.len()).map(|row| sent.weight(row)).sum::<u64>();
                    }
                    Some((input, sent)) => self.add(window, *input, &sent.rows, &mut step.state)?,
                    None => {
                        set_seed(&mut step.state, window, true)?;
                        self.buffer(window).is_seeded = true;
                    }
                }
            }
        }
        while step.output.bytes() < Collector::ENOUGH_BYTES
            && let Some(first) = self.buffers.first_entry().filter(|it| step.watermark_after > last_instant(it.key()))
        {
            let (window, buffer) = first.remove_entry();
            self.fire(window, buffer, step)?;
        }
        self.keep_budget(&mut step.state)
    }

    fn pending(&self) -> Pending {
        let Some(hold) = self.buffers.keys().next().map(last_instant) else { return Pending::NOTHING };
        Pending { hold, wake_at: Clocks { watermark: hold + 1, ..Clocks::NEVER }, side_revision: None }
    }

    fn open(&mut self, state: &mut Transaction) -> Result<()> {
        for window in windows_with(&[Tag::WindowRows], state)? {
            self.buffer(&window).has_spilled = true;
        }
        for window in windows_with(&[Tag::Seed], state)? {
            self.buffer(&window).is_seeded = true;
        }
        Ok(())
    }

    fn write_back(&mut self, state: &mut Transaction) -> Result<()> {
        self.write_all(false, state)
    }

    fn adopt(&mut self, Adopted { window, packs, .. }: Adopted<'_>, state: &mut Transaction) -> Result<()> {
        for (input, rows) in packs {
            self.add(&window, input, &self.panes.receive(input, rows)?.rows, state)?;
        }
        self.keep_budget(state)
    }
}
