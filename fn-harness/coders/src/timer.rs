//! The timer coder.

use crate::time::Millis;
use crate::{DecodeError, Pane, Reader, Shape, Window, WindowCodec, put_prefixed, put_timestamp};

/// A timer of one key in one window.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Timer {
    /// The encoded key.
    pub key: Box<[u8]>,
    /// Tells apart the timers of one family.
    pub tag: Box<[u8]>,
    /// The window.
    pub window: Window,
    /// `None` clears the timer.
    pub firing: Option<TimerFiring>,
}

/// What a set timer carries.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TimerFiring {
    /// When it fires, in the time domain of its family.
    pub at: Millis,
    /// The timestamp of its output, where it holds the watermark.
    pub hold: Millis,
    /// The encoded pane.
    pub pane: Box<[u8]>,
}

impl Timer {
    /// Writes the timer.
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.key);
        put_prefixed(out, &self.tag);
        self.window.write_list(out);
        out.push(u8::from(self.firing.is_none()));
        if let Some(firing) = &self.firing {
            put_timestamp(out, firing.at);
            put_timestamp(out, firing.hold);
            out.extend_from_slice(&firing.pane);
        }
    }
}

/// Reads the timers of one transform.
#[derive(Debug, Clone)]
pub struct TimerCodec {
    /// The shape of its keys.
    pub key: Shape,
    /// The encoding of its windows.
    pub window: WindowCodec,
}

impl TimerCodec {
    /// Reads a stream of timers. One that names several windows yields a timer for each.
    pub fn read_all(&self, bytes: &[u8]) -> Result<Vec<Timer>, DecodeError> {
        let (reader, mut timers) = (&mut Reader::new(bytes), Vec::new());
        while !reader.is_empty() {
            let key = self.key.take(reader)?;
            let tag = reader.prefixed()?;
            let windows = reader.span(|reader| self.window.skip_list(reader))?;
            let firing = match reader.byte()? {
                0 => Some(TimerFiring {
                    at: reader.timestamp()?,
                    hold: reader.timestamp()?,
                    pane: reader.span(Pane::read)?.into(),
                }),
                _ => None,
            };
            self.window.for_each(windows, |window| {
                timers.push(Timer { key: key.into(), tag: tag.into(), window, firing: firing.clone() });
            });
        }
        Ok(timers)
    }
}
