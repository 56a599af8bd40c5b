//! The commit of a stream, which adds files to its prefix and has each row in one of them.
//!
//! `Write` sends the bytes of each file on as chunks, so a checkpoint or a savepoint needs no draft outside itself.
//! `Prepare` gives them the stream's *run*, a number that no other stream of the prefix has. That number is state, so
//! whatever resumes the stream writes the same names. `Publish` writes a file once a checkpoint holds all its chunks.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use sponge_coders::time::{self, GLOBAL_WINDOW_MAX};
use sponge_coders::{Timer, Window};
use sponge_native::{Bag, Context, Form, Graph, OUTPUT, Run, Step, Stream, each};
use sponge_rows::{Frame, Permanent, pack};

use super::message::{Body, Chunk, ONE_KEY, PendingFile, StreamRun, unexpected};
use super::names::{FIRST_RUN, FileName, Kind};
use super::output::Output;
use super::rolling::Destination;
use super::{Sink, with_start};

/// The most bytes of a file in one element.
const CHUNK_BYTES: usize = 4 << 20;
/// The state of `Prepare`.
const RUN: &str = "run";
/// The state of `Publish`: the chunks of a file whose last one has not come.
const CHUNKS: &str = "chunks";

/// Adds the steps from the groups to the files that are published.
pub(super) fn add(graph: &mut Graph<'_>, groups: &Stream, sink: &Arc<Sink>) -> Result<Stream> {
    let (pairs, writer, publisher) = ([(OUTPUT, Form::Pairs)], sink.clone(), sink.clone());
    let write = each(move |groups, context| {
        writer.write(&groups, context, &mut Chunks { held: Vec::new(), context: context.fork() })
    });
    let chunks = graph.map_globally("Write", groups, Form::Pairs, write)?;
    let chunks = with_start(graph, chunks)?;
    let prepare = Prepare { sink: sink.clone(), found: Mutex::default() };
    let numbered = Graph::only(graph.keyed("Prepare", &chunks, (&[RUN], false), &pairs, prepare)?)?;
    let publish = each(move |frame, context| {
        pack::pairs(&frame).try_for_each(|(key, message, _)| match Body::read(message)? {
            Body::Chunk(chunk) if chunk.is_last => publish(&publisher, key, chunk, context),
            Body::Chunk(chunk) => context.append(&Bag::new(CHUNKS, key, &Window::Global), &chunk.bytes),
            Body::Run(ended) => publisher.folder.remove([publisher.folder.names.claim(ended.number)]),
            _ => Err(unexpected()),
        })
    });
    Graph::only(graph.keyed("Publish", &numbered, (&[CHUNKS], true), &pairs, publish)?)
}

/// Sends each file on to `Prepare`.
struct Chunks<'a> {
    /// Less than a chunk.
    held: Vec<u8>,
    context: Context<'a>,
}

impl Destination for Chunks<'_> {
    fn write(&mut self, file: &PendingFile, bytes: Vec<u8>) -> Result<()> {
        self.held.extend(bytes);
        let full = self.held.len() / CHUNK_BYTES * CHUNK_BYTES;
        for bytes in self.held[..full].chunks(CHUNK_BYTES) {
            let chunk = Chunk { file: file.clone(), bytes: bytes.into(), ..Default::default() };
            Body::Chunk(chunk).emit(ONE_KEY, &mut self.context)?;
        }
        self.held.drain(..full);
        Ok(())
    }

    fn finish(&mut self, file: PendingFile) -> Result<()> {
        let chunk = Chunk { file, bytes: std::mem::take(&mut self.held), is_last: true, ..Default::default() };
        Body::Chunk(chunk).emit(ONE_KEY, &mut self.context)
    }
}

struct Prepare {
    sink: Arc<Sink>,
    /// The files that were there when this process first needed to know, by [`key_of`].
    found: Mutex<Option<HashMap<String, Vec<FileName>>>>,
}

/// The files of a partition, window and shard share a key, which keeps them in order.
fn key_of(name: &FileName) -> String {
    format!("{}{}-{}-{}", name.partition, name.window, name.shard, name.run)
}

impl Prepare {
    fn load(context: &Context<'_>) -> Result<Option<StreamRun>> {
        context.get(&Bag::new(RUN, ONE_KEY, &Window::Global), |message| match Body::read(message)? {
            Body::Run(run) => Ok(run),
            _ => Err(unexpected()),
        })
    }

    fn store(run: &StreamRun, context: &Context<'_>) -> Result<()> {
        context.set(&Bag::new(RUN, ONE_KEY, &Window::Global), &Body::Run(run.clone()).bytes())
    }

    fn runs_with_files(&self) -> Result<HashSet<u64>> {
        let run = |kind| if let Kind::File(name) = kind { Some(name.run) } else { None };
        Ok(self.sink.folder.list()?.into_iter().filter_map(|entry| run(entry.kind)).collect())
    }

    /// Takes the lowest number that has neither files nor a claim.
    fn claim(&self, context: &mut Context<'_>) -> Result<StreamRun> {
        let Sink { folder, id, .. } = &*self.sink;
        let (mut number, mut taken) = (FIRST_RUN, self.runs_with_files()?);
        loop {
            if !taken.contains(&number) && folder.claim(number, id)? {
                // Another stream may have written its files, and ended, since the last look.
                taken = self.runs_with_files()?;
                if !taken.contains(&number) {
                    break;
                }
                folder.remove([folder.names.claim(number)])?;
            }
            number += 1;
        }
        context.set_timer(ONE_KEY, &Window::Global, GLOBAL_WINDOW_MAX)?;
        Ok(StreamRun { number, destination: folder.destination.clone(), has_claim: true })
    }

    fn run(&self, context: &mut Context<'_>) -> Result<StreamRun> {
        let destination = &self.sink.folder.destination;
        let run = match Self::load(context)? {
            Some(run) if run.destination == *destination => return Ok(run),
            // `Start` holds the watermark until it is heard. So it will never come, and the stream has taken over from
            // one that was stored before there were runs.
            None if context.watermark()? > time::MIN => {
                StreamRun { number: FIRST_RUN, destination: destination.clone(), has_claim: false }
            }
            _ => self.claim(context)?,
        };
        Self::store(&run, context)?;
        Ok(run)
    }

    /// A stream that has gone back to a savepoint may cut a window into fewer files than it did the first time.
    /// No checkpoint has any of them after `file` yet, so those that are there hold rows that are being replayed.
    fn remove_later_files(&self, file: &PendingFile) -> Result<()> {
        let (folder, mut found) = (&self.sink.folder, self.found.lock());
        let found = match &mut *found {
            Some(found) => found,
            unknown => {
                let mut files = HashMap::<_, Vec<_>>::new();
                for entry in folder.list()? {
                    if let Kind::File(name) = entry.kind
                        && (name.pane > 0 || name.index > 1)
                    {
                        files.entry(key_of(&name)).or_default().push(name);
                    }
                }
                unknown.insert(files)
            }
        };
        let key = key_of(&file.name);
        let first_stale = (file.name.pane, file.name.index + u64::from(file.rows > 0));
        let stale = found.get(&key).into_iter().flatten().filter(|name| (name.pane, name.index) >= first_stale);
        folder.remove(stale.map(|name| folder.names.file(name)))?;
        found.remove(&key);
        Ok(())
    }
}

impl Step for Prepare {
    fn begin(&self) -> Box<dyn Run + '_> {
        Box::new(self)
    }
}

impl Run for &Prepare {
    fn process(&mut self, frame: Frame, context: &mut Context<'_>) -> Result<()> {
        let run = self.run(context)?;
        for (_, message, _) in pack::pairs(&frame) {
            let mut chunk = match Body::read(message)? {
                Body::Start(_) => continue,
                Body::Chunk(chunk) => chunk,
                _ => return Err(unexpected()),
            };
            (chunk.file.name.run, chunk.run) = (run.number, run.clone());
            if chunk.is_last {
                self.remove_later_files(&chunk.file)?;
                if chunk.file.rows == 0 {
                    continue;
                }
            }
            let key = key_of(&chunk.file.name);
            Body::Chunk(chunk).emit(key.as_bytes(), context)?;
        }
        Ok(())
    }

    /// The claim lasts as long as the stream, since its files may be moved away. It goes with the last of them.
    fn on_timer(&mut self, _: &Timer, context: &mut Context<'_>) -> Result<()> {
        match Prepare::load(context)?.filter(|run| run.has_claim && run.destination == self.sink.folder.destination) {
            Some(run) => Body::Run(run).emit(ONE_KEY, context),
            None => Ok(()),
        }
    }
}

fn publish(
    sink: &Sink,
    key: &[u8],
    Chunk { mut file, bytes, run, .. }: Chunk,
    context: &mut Context<'_>,
) -> Result<()> {
    let folder = &sink.folder;
    ensure!(
        file.format == sink.encoding.format.extension(),
        Permanent(format!("it has {} files to finish, so its format cannot change yet", file.format))
    );
    let has_moved = run.destination != folder.destination;
    if has_moved {
        // The job has resumed with another path, where its number may be taken. This one is the same on every replay.
        file.name.run = xxhash_rust::xxh3::xxh3_64_with_seed(run.destination.as_bytes(), run.number) >> 16;
    }
    let mut output = Output::replacing(folder, &file.name, sink.is_deterministic);
    if (bytes.len() as u64) < file.size {
        let (earlier, mut size) = (Bag::new(CHUNKS, key, &Window::Global), bytes.len() as u64);
        context.read(&earlier, |bytes| {
            size += bytes.len() as u64;
            output.write(bytes)
        })?;
        ensure!(size == file.size, Permanent("a part of a file was dropped with the state of an earlier job".into()));
        context.clear(&earlier)?;
    }
    output.write(&bytes)?;
    output.finish()?;
    Body::Published(file).emit(key, context)
}
