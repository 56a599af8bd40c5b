//! Compaction, in tiers of size. The newest runs are merged once they are a few times as large as one before them, so
//! that both their number and the work for each record grow with the logarithm of the state.

use std::sync::Arc;

use super::file::{Files, RunWriter};
use super::run::{Merging, Run};
use super::scan::Latest;
use super::tree::Tree;
use crate::error::StateError;
use crate::key_groups::KeyGroups;
use crate::memory::Space;

/// A run is merged once those after it are this many times as large. It is just under three, so that four runs of about
/// the same size make one.
const GROWTH: f64 = 2.5;
/// The same for a tree's oldest run. What newer ones have replaced in it takes room until then.
const GROWTH_OF_OLDEST: f64 = 1.0;

/// The merge of some neighbouring runs of a tree.
pub(super) struct Merge {
    files: Arc<Files>,
    runs: Vec<Run>,
    /// Whether older runs, or other trees, may have records that these remove.
    keeps_removals: bool,
    /// Marks its runs in the tree.
    id: u64,
}

/// Whether the runs after the `first` have outgrown it, in its own key groups.
fn is_outgrown(tree: &Tree, first: usize) -> bool {
    let (older, newer) = (&tree.runs[first], &tree.runs[first + 1..]);
    let sizes = Vec::from_iter(newer.iter().map(|run| run.bytes_of(&older.groups)).filter(|bytes| *bytes > 0));
    let growth = if first == 0 { GROWTH_OF_OLDEST } else { GROWTH };
    let newer_bytes: f64 = sizes.iter().map(|&bytes| bytes as f64).sum();
    sizes.len() + 1 >= tree.fan_in && newer_bytes >= growth * older.bytes_of(&older.groups) as f64
}

impl Merge {
    /// Begins one, if that is worth it. Until it ends, the runs before these take part in no other.
    pub fn begin(tree: &mut Tree) -> Option<Self> {
        let runs = &tree.runs;
        let idle = runs.iter().rposition(|run| run.merging.is_some()).map_or(0, |last| last + 1);
        let mut candidates = idle..(runs.len() + 1).saturating_sub(tree.fan_in);
        let first = candidates.find(|&first| is_outgrown(tree, first))?;
        // The store keeps a file only while a checkpoint lists it, which may not be for as long as the merge takes.
        if !runs[first..].iter().all(|run| run.files().iter().all(|file| file.is_here())) {
            return None;
        }
        let (id, runs) = (Space::serial(), &mut Arc::make_mut(&mut tree.runs)[first..]);
        for run in runs.iter_mut() {
            run.merging = Some(Merging { id, hidden: Default::default() });
        }
        Some(Self {
            files: tree.files.clone(),
            runs: runs.to_vec(),
            keeps_removals: first > 0 || tree.cleared.is_some(),
            id,
        })
    }

    /// Writes the merged run. Returns `None` as soon as that `is_wanted` no longer.
    pub fn run(&self, is_wanted: impl Fn() -> bool) -> Result<Option<Run>, StateError> {
        let everything = [Vec::new()..vec![u8::MAX]];
        let mut latest = Latest::new(self.runs.iter().rev().map(|run| run.scan(&everything, true)).collect())?;
        let mut writer = RunWriter::new(&self.files);
        while let Some((key, version)) = latest.next()? {
            if !is_wanted() {
                return Ok(None);
            } else if version.value.is_some() || self.keeps_removals {
                writer.add_version(key, &version)?;
            }
        }
        let groups = self.runs.iter().fold(KeyGroups::NONE, |all, run| all.joined_with(&run.groups));
        Ok(Some(Run::of_files(writer.finish()?, &groups)))
    }

    /// Leaves its runs as they are, to a later merge.
    pub fn give_up(&self, tree: &mut Tree) {
        for run in Arc::make_mut(&mut tree.runs) {
            run.merging.take_if(|merging| merging.id == self.id);
        }
    }

    /// Puts the result in the place of its runs. Their files are removed only when this is dropped.
    pub fn end(&self, tree: &mut Tree, mut merged: Run) {
        let runs = Arc::make_mut(&mut tree.runs);
        let is_ours = |run: &Run| run.merging.as_ref().is_some_and(|it| it.id == self.id);
        let Some(first) = runs.iter().position(is_ours) else { return };
        for range in runs[first].merging.iter().flat_map(|it| it.hidden.iter()) {
            merged.hide(&range);
        }
        runs.retain(|run| !is_ours(run));
        runs.splice(first..first, (!merged.is_spent()).then_some(merged));
    }
}
