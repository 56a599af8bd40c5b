//! The step before the shuffle of an ordered transform: it gathers rows into a pack for each shard.

use std::collections::BTreeMap;

use anyhow::Result;
use sponge_native::{Context, Run, Step};
use sponge_rows::pack::{divide, element};
use sponge_rows::{Frame, Place};

use crate::Exprs;

/// A bundle sends what it has gathered once that is this much.
const GATHERED_BYTES: usize = 8 << 20;

/// Turns the rows of one input into packs, keyed by shard.
pub struct Packer {
    pub input: usize,
    pub keys: Exprs,
}

impl Step for Packer {
    fn begin(&self) -> Box<dyn Run + '_> {
        Box::new(Packing { packer: self, gathered: BTreeMap::new(), bytes: 0 })
    }
}

struct Packing<'a> {
    packer: &'a Packer,
    gathered: BTreeMap<(Place, Vec<u8>), Vec<Frame>>,
    bytes: usize,
}

impl Run for Packing<'_> {
    fn process(&mut self, frame: Frame, context: &mut Context<'_>) -> Result<()> {
        self.bytes += frame.bytes();
        for (key, rows) in divide(&frame, &self.packer.keys.evaluate(&frame)?, false)? {
            self.gathered.entry((frame.place.clone(), key)).or_default().push(rows);
        }
        if self.bytes >= GATHERED_BYTES { self.finish(context) } else { Ok(()) }
    }

    fn finish(&mut self, context: &mut Context<'_>) -> Result<()> {
        self.bytes = 0;
        for ((_, key), frames) in std::mem::take(&mut self.gathered) {
            context.emit(element(&key, self.packer.input, &Frame::concat(&frames)?)?)?;
        }
        Ok(())
    }
}
