//! A grouper in a checkpoint: one record for each key and window.

use sponge_coders::{DecodeError, Reader, Window, put_prefixed, put_timestamp, put_varint};

use super::{Cell, Filed, Grouper, Values, new_key};
use crate::PaneMachine;

impl Grouper {
    /// Visits the key and the value of each record that has changed since the last call; `None` for one that is gone.
    /// Call it only after [`Self::fire`].
    pub fn save(&mut self, mut record: impl FnMut(&[u8], Option<&[u8]>)) -> std::io::Result<()> {
        debug_assert!(self.cells.touched.is_empty());
        let all = || self.cells.all.iter().map(|(_, cell)| (cell.key.clone(), cell.window.clone()));
        let (mut name, mut value) = (Vec::new(), Vec::new());
        for (key, window) in self.cells.dirty.take(all) {
            name.clear();
            put_prefixed(&mut name, &key);
            window.save(&mut name);
            let cell = self.slot(&key, &window).map(|slot| &self.cells.all[slot]);
            let Some(Cell { machine, values, filed, .. }) = cell else {
                record(&name, None);
                continue;
            };
            value.clear();
            machine.save(&mut value);
            filed.wake_at.iter().chain([&filed.hold]).for_each(|time| put_timestamp(&mut value, *time));
            put_varint(&mut value, values.count as i64);
            values.spilled.iter().try_for_each(|file| file.read(&mut value))?;
            value.extend_from_slice(&values.bytes);
            record(&name, Some(&value));
        }
        Ok(())
    }

    /// Has the next [`Self::save`] visit every record.
    pub fn unsave(&mut self) {
        self.cells.dirty = Default::default();
    }

    /// Takes in a record that [`Self::save`] gave, if its key is `wanted`.
    pub fn load(&mut self, name: &[u8], value: &[u8], wanted: impl Fn(&[u8]) -> bool) -> Result<(), DecodeError> {
        let (name, value) = (&mut Reader::new(name), &mut Reader::new(value));
        let (key, window) = (name.prefixed()?, Window::load(name)?);
        if !wanted(key) {
            return Ok(());
        }
        let machine = PaneMachine::load(value)?;
        let wake_at = [value.timestamp()?, value.timestamp()?, value.timestamp()?];
        let filed = Filed { wake_at, hold: value.timestamp()?, end: window.max_timestamp() };
        let values = Values { count: value.length()?, bytes: value.rest().to_vec(), spilled: Vec::new() };
        self.cells.held += values.bytes.len();
        let slot = self.cells.insert(new_key(&mut self.keys, key), window, machine);
        self.cells.all[slot].values = values;
        self.cells.agenda.refile(slot, &mut self.cells.all[slot].filed, filed);
        Ok(())
    }
}
