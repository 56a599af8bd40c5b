//! The names that a sink gives within its folder, and which names are of that kind.
//!
//! | what | for the prefix `out`, in CSV |
//! |---|---|
//! | a file | `out[-START-END][-paneN]-SHARD-of-SHARDS[-fileN][-runN].csv[.gz]` |
//! | a draft of one | `.FILE[.OWNER.RANDOM].draft` |
//! | a stream's claim to a run | `.out.runN.csv.claim` |
//!
//! The files of a partitioned table begin with `part`, and have the folders of their partition in front.

use anyhow::Result;
use prost::Message;
use regex_lite::Regex;
use sponge_coders::Window;

use super::format::Format;

/// That of a batch, and of the first stream. Its files do not name it.
pub(super) const FIRST_RUN: u64 = 1;
const TABLE_BASE: &str = "part";

/// What tells the files of one prefix apart.
#[derive(Clone, PartialEq, Eq, Message)]
pub(super) struct FileName {
    /// From [`of_window`].
    #[prost(string, tag = "1")]
    pub window: String,
    #[prost(int64, tag = "2")]
    pub pane: i64,
    /// As in `00001-of-00004`.
    #[prost(string, tag = "3")]
    pub shard: String,
    /// Each stream that writes to a prefix has a number of its own.
    #[prost(uint64, tag = "4")]
    pub run: u64,
    /// The folders of its partition, each with a slash at its end.
    #[prost(string, tag = "5")]
    pub partition: String,
    /// Its number among the files of its pane and shard, from 1. It is 0 for a sink with no target size.
    #[prost(uint64, tag = "6")]
    pub index: u64,
    /// What its compression adds to its extension.
    #[prost(string, tag = "7")]
    pub suffix: String,
}

#[derive(Debug, PartialEq)]
pub(super) enum Kind {
    File(FileName),
    /// The `owner` is empty for a file that is being written in place of another.
    Draft {
        owner: String,
    },
    Claim {
        run: u64,
    },
}

pub(super) fn of_window(window: &Window) -> String {
    let time = |at| {
        chrono::DateTime::from_timestamp_millis(at)
            .map_or(at.to_string(), |it| it.format("%Y%m%dT%H%M%S%.3f").to_string())
    };
    match window {
        Window::Global => String::new(),
        Window::Interval { start, end } => format!("-{}-{}", time(*start), time(*end)),
        Window::Custom { max, bytes } => format!("-{}-{:016x}", time(*max), xxhash_rust::xxh3::xxh3_64(bytes)),
    }
}

/// The folders of a path with their slashes, and the rest.
pub(super) fn split_at_last_slash(path: &str) -> (&str, &str) {
    path.split_at(path.rfind('/').map_or(0, |slash| slash + 1))
}

/// The names for one prefix and format.
pub(super) struct Names {
    /// The part of the prefix behind its last slash.
    base: String,
    extension: &'static str,
    file: Regex,
    draft: Regex,
    claim: Regex,
}

impl Names {
    pub fn of_prefix(base: &str, format: Format) -> Result<Self> {
        Self::new(base, &regex_lite::escape(base), format)
    }

    /// A sink with no partitions gives its files no base if its path ends with a slash. Those are the table's too.
    pub fn of_table(format: Format) -> Result<Self> {
        Self::new(TABLE_BASE, &format!("(?:{TABLE_BASE})?"), format)
    }

    fn new(base: &str, bases: &str, format: Format) -> Result<Self> {
        let (extension, time) = (format.extension(), r"(?:[+-]?\d{8,}T\d{6}\.\d{3}|-?\d{16,})");
        let window = format!("(?<window>-{time}-(?:{time}|[0-9a-f]{{16}}))?");
        let (pane, shard) = (r"(?:-pane(?<pane>[1-9]\d*))?", r"-(?<shard>\d{5,}-of-\d{5,})");
        let (index, run) = (r"(?:-file(?<index>\d{5,}))?", r"run(?<run>[1-9]\d*)");
        let suffix = Vec::from_iter(format.suffixes().map(regex_lite::escape)).join("|");
        let file = format!(r"{bases}{window}{pane}{shard}{index}(?:-{run})?\.{extension}(?<suffix>{suffix})");
        Ok(Self {
            base: base.into(),
            extension,
            file: Regex::new(&format!("^{file}$"))?,
            draft: Regex::new(&format!(r"^\.{file}(?:\.(?<owner>[0-9a-f]+)\.[0-9a-f]+)?\.draft$"))?,
            claim: Regex::new(&format!(r"^\.{bases}\.{run}\.{extension}\.claim$"))?,
        })
    }

    pub fn file(&self, file: &FileName) -> String {
        format!("{}{}", file.partition, self.within_partition(file))
    }

    fn within_partition(&self, FileName { window, pane, shard, run, index, suffix, .. }: &FileName) -> String {
        let pane = if *pane == 0 { String::new() } else { format!("-pane{pane}") };
        let index = if *index == 0 { String::new() } else { format!("-file{index:05}") };
        let run = if *run == FIRST_RUN { String::new() } else { format!("-run{run}") };
        format!("{}{window}{pane}-{shard}{index}{run}.{}{suffix}", self.base, self.extension)
    }

    /// For one attempt at a file. It is in no partition, so that a job that fails leaves no folder.
    pub fn new_draft(&self, file: &FileName, owner: &str) -> String {
        format!(".{}.{owner}.{:016x}.draft", self.within_partition(file), uuid::Uuid::new_v4().as_u64_pair().1)
    }

    /// The same for every attempt, so that a replay takes over what a crash has left.
    pub fn only_draft(&self, file: &FileName) -> String {
        format!("{}.{}.draft", file.partition, self.within_partition(file))
    }

    pub fn claim(&self, run: u64) -> String {
        format!(".{}.run{run}.{}.claim", self.base, self.extension)
    }

    /// `None` for what belongs to a user, another prefix or another format.
    pub fn parse(&self, name: &str) -> Option<Kind> {
        let (partition, name) = split_at_last_slash(name);
        let text = |found: &regex_lite::Captures<'_>, part| found.name(part).map(|it| it.as_str().to_owned());
        if let Some(found) = self.file.captures(name) {
            Some(Kind::File(FileName {
                window: text(&found, "window").unwrap_or_default(),
                pane: text(&found, "pane").map_or(Some(0), |it| it.parse().ok())?,
                shard: text(&found, "shard")?,
                run: text(&found, "run").map_or(Some(FIRST_RUN), |it| it.parse().ok())?,
                partition: partition.into(),
                index: text(&found, "index").map_or(Some(0), |it| it.parse().ok())?,
                suffix: text(&found, "suffix")?,
            }))
        } else if let Some(found) = self.draft.captures(name) {
            Some(Kind::Draft { owner: text(&found, "owner").unwrap_or_default() })
        } else {
            Some(Kind::Claim { run: text(&self.claim.captures(name)?, "run")?.parse().ok()? })
        }
    }
}

#[cfg(test)]
mod tests {
    use sponge_coders::time;

    use super::*;

    #[test]
    fn a_name_is_read_back_by_its_own_prefix_and_format_alone() {
        let bases = ["out", "out-2", "out-2-3", "outer", "out-run2", "out-00000", "o.t", "out-20240101", ""];
        let all = bases.map(|base| Names::of_prefix(base, Format::Csv).unwrap());
        let other_format = Names::of_prefix("out", Format::Json).unwrap();
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let [start, end] = [(); 2].map(|()| rng.i64(time::MIN..=time::MAX) >> (rng.u8(..4) * 5));
            let window = match rng.u8(..3) {
                0 => Window::Global,
                1 => Window::Interval { start, end },
                _ => Window::Custom { max: end, bytes: seed.to_le_bytes().to_vec().into() },
            };
            let shard = format!("{:05}-of-{:05}", rng.u32(..9), rng.u32(9..200_000));
            let file = FileName {
                window: of_window(&window),
                pane: rng.i64(0..3),
                shard,
                run: rng.u64(1..4),
                partition: ["", "a=1/", "a=/b=x y/"][rng.usize(..3)].into(),
                index: rng.u64(..3) * 60_000,
                suffix: ["", ".gz", ".zst"][rng.usize(..3)].into(),
            };
            let ours = &all[rng.usize(..all.len())];
            for (name, kind) in [
                (ours.new_draft(&file, "c0ffee"), Kind::Draft { owner: "c0ffee".into() }),
                (ours.only_draft(&file), Kind::Draft { owner: String::new() }),
                (ours.claim(file.run), Kind::Claim { run: file.run }),
                (ours.file(&file), Kind::File(file.clone())),
            ] {
                assert_eq!(ours.parse(&name), Some(kind), "{name}");
                assert_eq!(all.iter().filter_map(|names| names.parse(&name)).count(), 1, "{name}");
                assert_eq!(other_format.parse(&name), None);
                assert_eq!(ours.parse(&format!("{name}.bak")), None);
            }
        }
    }
}
