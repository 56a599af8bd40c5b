//! What the steps of a sink tell each other, and keep as state. Checkpoints hold it: a version, then a protocol buffer.

use anyhow::{Result, anyhow};
use bytes::Bytes;
use prost::{Message, Oneof};
use sponge_coders::time;
use sponge_native::Context;
use sponge_rows::pack::binary;
use sponge_rows::{Frame, Permanent, Place};

use super::names::FileName;

const VERSION: u8 = 1;
/// `Prepare` has one key, since it decides for the whole sink.
pub(super) const ONE_KEY: &[u8] = b"";

/// The sink is new: it goes on with no earlier job's work.
#[derive(Clone, Message)]
pub(super) struct Start {}

/// A file that is encoded, and not yet visible.
#[derive(Clone, Message)]
pub(super) struct PendingFile {
    #[prost(message, required, tag = "1")]
    pub name: FileName,
    /// The extension that its bytes call for.
    #[prost(string, tag = "2")]
    pub format: String,
    #[prost(int64, tag = "3")]
    pub rows: i64,
    #[prost(uint64, tag = "4")]
    pub size: u64,
    /// Where its group was, and its report will be.
    #[prost(bytes = "bytes", tag = "5")]
    pub windows: Bytes,
    #[prost(bytes = "bytes", tag = "6")]
    pub pane: Bytes,
    #[prost(int64, tag = "7")]
    pub time: i64,
    /// In a batch, the name of its draft.
    #[prost(string, tag = "8")]
    pub draft: String,
}

/// All the files of a batch.
#[derive(Clone, Message)]
pub(super) struct Commit {
    #[prost(message, repeated, tag = "1")]
    pub files: Vec<PendingFile>,
    /// False for a batch that has taken over from one with a single phase, and does not know what that has published.
    #[prost(bool, tag = "2")]
    pub is_whole: bool,
}

/// Some bytes of a stream's file.
#[derive(Clone, Message)]
pub(super) struct Chunk {
    #[prost(message, required, tag = "1")]
    pub file: PendingFile,
    #[prost(bytes = "vec", tag = "2")]
    pub bytes: Vec<u8>,
    /// Only the last chunk has the rows and the size of its file.
    #[prost(bool, tag = "3")]
    pub is_last: bool,
    /// The run as `Prepare` knew it before this file.
    #[prost(message, required, tag = "4")]
    pub run: StreamRun,
}

/// The number that a stream has for its files.
#[derive(Clone, Message)]
pub(super) struct StreamRun {
    #[prost(uint64, tag = "1")]
    pub number: u64,
    /// The prefix and format for which the number is the stream's. An update may change them.
    #[prost(string, tag = "2")]
    pub destination: String,
    /// Whether it has a claim to the number. One that has taken over from a release without runs has none.
    #[prost(bool, tag = "3")]
    pub has_claim: bool,
}

#[derive(Clone, Oneof)]
pub(super) enum Body {
    #[prost(message, tag = "1")]
    Start(Start),
    #[prost(message, tag = "2")]
    Draft(PendingFile),
    #[prost(message, tag = "3")]
    Commit(Commit),
    #[prost(message, tag = "4")]
    Chunk(Chunk),
    #[prost(message, tag = "5")]
    Run(StreamRun),
    #[prost(message, tag = "6")]
    Published(PendingFile),
}

#[derive(Clone, Message)]
struct Envelope {
    #[prost(oneof = "Body", tags = "1, 2, 3, 4, 5, 6")]
    body: Option<Body>,
}

pub(super) fn unexpected() -> anyhow::Error {
    anyhow!(Permanent("its stored files are in a format of a later release, or damaged".into()))
}

impl Body {
    pub fn read(message: &[u8]) -> Result<Self> {
        let [VERSION, rest @ ..] = message else { return Err(unexpected()) };
        Envelope::decode(rest).ok().and_then(|envelope| envelope.body).ok_or_else(unexpected)
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(1 + self.encoded_len());
        bytes.push(VERSION);
        self.encode(&mut bytes);
        bytes
    }

    /// Emits it in the global window.
    pub fn emit(&self, key: &[u8], context: &mut Context<'_>) -> Result<()> {
        let time = match self {
            Self::Draft(file) | Self::Published(file) | Self::Chunk(Chunk { file, .. }) => file.time,
            _ => time::GLOBAL_WINDOW_MAX,
        };
        context.emit(Frame::at(vec![binary(key), binary(&self.bytes())], 1, time, &Place::GLOBAL))
    }
}
