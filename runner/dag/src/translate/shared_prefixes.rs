//! Refuses two sinks of which one would remove the files of the other.

use sponge_plan::FileStep;
use sponge_proto::pipeline as pb;

use super::local_files::paths;
use crate::graph::Dag;

/// How Python's sinks show their usual names, which are those of `WriteFiles` too.
const PYTHON_SHARDS: &str = "-%(shard_num)05d-of-%(num_shards)05d.";
/// What the names in a partitioned table begin with.
const TABLE_BASE: &str = "part";

struct Sink<'a> {
    name: &'a str,
    is_batch: bool,
    format: String,
    /// The folders of its files, and then what their names begin with.
    prefix: Vec<String>,
    is_partitioned: bool,
}

impl Sink<'_> {
    /// Whether it takes the files of `other` for its own, as a table does with those in its partitions.
    fn covers(&self, other: &Self) -> bool {
        let table = self.prefix.split_last().filter(|_| self.is_partitioned);
        let is_in_table = match table.and_then(|(_, folders)| other.prefix.strip_prefix(folders)) {
            Some([folders @ .., base]) => {
                folders.iter().all(|name| name.contains('=')) && [TABLE_BASE, ""].contains(&base.as_str())
            }
            _ => false,
        };
        self.format == other.format && (self.prefix == other.prefix || is_in_table)
    }

    fn clashes_with(&self, other: &Self) -> bool {
        (self.is_batch || other.is_batch) && (self.covers(other) || other.covers(self))
    }
}

pub(super) fn refusals(dag: &Dag, source: &pb::Components) -> Vec<String> {
    let (mut sinks, mut refusals) = (Vec::<Sink<'_>>::new(), Vec::new());
    for vertex in &dag.vertices {
        let step = vertex.call().and_then(|call| FileStep::of(&call.spec)).filter(|step| step.is_of_sink("Publish"));
        let Some(FileStep { path, format, is_partitioned, .. }) = step else { continue };
        let (is_batch, format) = (dag.is_bounded(vertex), format.unwrap_or_default());
        let name = vertex.name.strip_suffix("/Publish").unwrap_or(&vertex.name);
        let prefix = if is_partitioned { format!("{path}/{TABLE_BASE}") } else { path.clone() };
        let of_sdk = is_batch.then(|| sdk_sink_at(&prefix, &format, source)).flatten();
        let sink = Sink { name, is_batch, format, prefix: plain(&prefix), is_partitioned };
        let native = sinks.iter().find(|other| sink.clashes_with(other)).map(|other| other.name);
        sinks.push(sink);
        if let Some(other) = native.or(of_sdk) {
            refusals.push(format!(
                "{other:?} and {name:?} both write to {path:?}, so one would remove the files of the other. \
                 Flatten their inputs, or give each a path of its own."
            ));
        }
    }
    refusals
}

/// The name of an SDK's sink that gives its files the names of a `WriteFiles`.
fn sdk_sink_at<'a>(prefix: &str, format: &str, source: &'a pb::Components) -> Option<&'a str> {
    let extension = if format == "json" { "jsonl" } else { format };
    let ours = plain(&format!("{prefix}{PYTHON_SHARDS}{extension}"));
    // A native path is absolute, and an SDK's may not be.
    let is_ours = |path: &String| path.contains(PYTHON_SHARDS) && ours.ends_with(&plain(path));
    source.transforms.values().find(|transform| paths(transform).iter().any(is_ours)).map(|it| it.unique_name.as_str())
}

/// The folders of a path and what comes behind them, however it is spelled.
fn plain(path: &str) -> Vec<String> {
    let (folders, last) = path.rsplit_once('/').unwrap_or(("", path));
    let mut names = Vec::from_iter(path.starts_with('/').then(String::new));
    for name in folders.split('/') {
        match name {
            "" | "." => {}
            ".." if names.last().is_some_and(|it| !it.is_empty() && it != "..") => drop(names.pop()),
            _ => names.push(name.into()),
        }
    }
    names.push(last.into());
    names
}
