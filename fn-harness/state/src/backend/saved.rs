//! A tree as a checkpoint or another worker gets it: the names of its files, and its latest records if those are few.

use std::sync::Arc;

use sponge_coders::{DecodeError, Reader, put_prefixed};
use sponge_store::{SavedRange, SavedRun, SavedState};

use super::file::{Files, Remote};
use super::memtable::Write;
use super::ranges::Ranges;
use super::record::Version;
use super::run::Run;
use super::tree::Tree;
use crate::error::StateError;
use crate::key_groups::KeyGroups;
use crate::keys::KeyRange;

impl Tree {
    /// Writes what is only in memory to files, and describes it all. The files must be kept for as long as that is used.
    pub fn save(&mut self) -> Result<SavedState, StateError> {
        self.flush_if_large()?;
        let runs = Arc::make_mut(&mut self.runs);
        runs.iter_mut().for_each(Run::drop_hidden_files);
        let mut recent = Vec::new();
        for (key, version) in self.memtable.iter() {
            put_prefixed(&mut recent, key);
            recent.extend(version.header());
            put_prefixed(&mut recent, version.bytes());
        }
        let runs = runs.iter().filter(|run| !run.is_spent()).map(save_run).collect();
        Ok(SavedState { runs, recent: recent.into(), serial: self.serial })
    }

    /// For each of `ranges`, a tree with only the records in that. They share their files.
    pub fn divide(&mut self, ranges: &[KeyRange]) -> Result<Vec<Self>, StateError> {
        self.flush_if_large()?;
        let part = |range: &KeyRange| {
            let mut part = self.clone();
            part.clear(&(vec![u8::MIN]..range.start.clone()));
            part.clear(&(range.end.clone()..vec![u8::MAX]));
            part
        };
        Ok(ranges.iter().map(part).collect())
    }

    /// Leaves no more in memory than a manifest can take.
    fn flush_if_large(&mut self) -> Result<(), StateError> {
        self.freeze_if_large();
        self.flush_runs()
    }

    /// Reads what [`Self::save`] has written for these `groups`. Files that are not here are fetched when they are needed.
    pub fn load(
        saved: &SavedState,
        groups: KeyGroups,
        files: &Arc<Files>,
        remote: Option<&Remote>,
    ) -> Result<Self, StateError> {
        let runs = saved.runs.iter().map(|run| load_run(run, files, remote)).collect::<Result<_, _>>()?;
        let mut tree =
            Self { runs: Arc::new(runs), serial: saved.serial.min(u64::MAX / 2), ..Self::new(files, groups) };
        let reader = &mut Reader::new(&saved.recent);
        while !reader.is_empty() {
            let key = Some(reader.prefixed()?).filter(|key| !key.is_empty()).ok_or(DecodeError::Invalid("key"))?;
            tree.write(key.into(), Write { version: Version::read(reader, Reader::prefixed)?, is_new: false });
        }
        Ok(tree)
    }
}

fn save_run(run: &Run) -> SavedRun {
    SavedRun {
        files: run.files().iter().map(|file| file.describe()).collect(),
        key_groups: run.groups.to_bytes(),
        groups_written: run.groups_written as u32,
        hidden: run.hidden.iter().map(|range| SavedRange { start: range.start, end: range.end }).collect(),
    }
}

fn load_run(saved: &SavedRun, files: &Arc<Files>, remote: Option<&Remote>) -> Result<Run, StateError> {
    let groups = KeyGroups::from_bytes(&saved.key_groups).ok_or(DecodeError::Invalid("set of key groups"))?;
    let mut run =
        Run::of_files(saved.files.iter().map(|file| files.find(file, remote)).collect::<Result<_, _>>()?, &groups);
    let mut hidden = Ranges::default();
    for range in saved.hidden.iter().filter(|range| range.start < range.end) {
        hidden.insert(range.start.clone()..range.end.clone());
    }
    (run.groups_written, run.hidden) = (saved.groups_written as usize, Arc::new(hidden));
    Ok(run)
}
