//! The commit of a batch, after which its prefix holds its rows alone.
//!
//! `Write` makes a hidden draft of each file. `Prepare` lists them until its input ends. `Publish` renames them, and
//! then removes whatever else has a name of the sink's kind. The planner keeps all this behind the rest of the job.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, bail};
use sponge_coders::time::GLOBAL_WINDOW_MAX;
use sponge_coders::{Timer, Window};
use sponge_native::{Bag, Context, Form, Graph, OUTPUT, Run, Step, Stream, each};
use sponge_rows::{Frame, Permanent, pack};

use super::folder::Rename;
use super::message::{Body, Commit, ONE_KEY, PendingFile, unexpected};
use super::names::Kind;
use super::output::Output;
use super::rolling::Destination;
use super::{Sink, with_start};

/// The messages that `Prepare` has had.
const HEARD: &str = "heard";

/// Adds the steps from the groups to the files that are published.
pub(super) fn add(graph: &mut Graph<'_>, groups: &Stream, sink: &Arc<Sink>) -> Result<Stream> {
    let (pairs, sink) = ([(OUTPUT, Form::Pairs)], sink.clone());
    let drafts = graph.map_globally("Write", groups, Form::Pairs, Write(sink.clone()))?;
    let drafts = with_start(graph, drafts)?;
    let commits = Graph::only(graph.keyed("Prepare", &drafts, (&[HEARD], false), &pairs, Prepare)?)?;
    let publish = each(move |frame, context| {
        pack::pairs(&frame).try_for_each(|(_, message, _)| match Body::read(message)? {
            Body::Commit(commit) => publish(&sink, commit, context),
            _ => Err(unexpected()),
        })
    });
    Graph::only(graph.keyed("Publish", &commits, (&[], true), &pairs, publish)?)
}

struct Write(Arc<Sink>);

impl Step for Write {
    fn begin(&self) -> Box<dyn Run + '_> {
        Box::new(Writing { sink: &self.0, drafts: Vec::new() })
    }
}

struct Writing<'a> {
    sink: &'a Sink,
    /// They are removed if the bundle fails.
    drafts: Vec<String>,
}

impl Run for Writing<'_> {
    fn process(&mut self, groups: Frame, context: &mut Context<'_>) -> Result<()> {
        let mut drafts = Drafts { sink: self.sink, finished: &mut self.drafts, open: None, context: context.fork() };
        self.sink.write(&groups, context, &mut drafts)
    }

    fn finish(&mut self, _: &mut Context<'_>) -> Result<()> {
        self.sink.folder.keep(&self.drafts)?;
        self.drafts.clear();
        Ok(())
    }
}

/// Writes each file as a draft, and tells `Prepare` of it.
struct Drafts<'a> {
    sink: &'a Sink,
    finished: &'a mut Vec<String>,
    open: Option<Output<'a>>,
    context: Context<'a>,
}

impl Destination for Drafts<'_> {
    fn write(&mut self, file: &PendingFile, bytes: Vec<u8>) -> Result<()> {
        let Sink { folder, id, .. } = self.sink;
        self.open.get_or_insert_with(|| Output::draft(folder, folder.names.new_draft(&file.name, id))).write(&bytes)
    }

    fn finish(&mut self, mut file: PendingFile) -> Result<()> {
        let Some(output) = self.open.take() else { return Ok(()) };
        file.draft = output.name().into();
        output.finish()?;
        self.finished.push(file.draft.clone());
        Body::Draft(file).emit(ONE_KEY, &mut self.context)
    }
}

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        // The next commit removes what this cannot.
        drop(self.sink.folder.remove(self.drafts.drain(..)));
    }
}

struct Prepare;

impl Step for Prepare {
    fn begin(&self) -> Box<dyn Run + '_> {
        Box::new(Self)
    }
}

impl Run for Prepare {
    fn process(&mut self, frame: Frame, context: &mut Context<'_>) -> Result<()> {
        let heard = Bag::new(HEARD, ONE_KEY, &Window::Global);
        pack::pairs(&frame).try_for_each(|(_, message, _)| context.append(&heard, message))?;
        context.set_timer(ONE_KEY, &Window::Global, GLOBAL_WINDOW_MAX)
    }

    fn on_timer(&mut self, _: &Timer, context: &mut Context<'_>) -> Result<()> {
        let mut commit = Commit::default();
        context.read(&Bag::new(HEARD, ONE_KEY, &Window::Global), |message| {
            match Body::read(message)? {
                Body::Start(_) => commit.is_whole = true,
                Body::Draft(file) => commit.files.push(file),
                _ => return Err(unexpected()),
            }
            Ok(())
        })?;
        Body::Commit(commit).emit(ONE_KEY, context)
    }
}

/// A replay finds some of this done, and does the rest.
fn publish(sink: &Sink, commit: Commit, context: &mut Context<'_>) -> Result<()> {
    let folder = &sink.folder;
    let files_and_drafts = folder.list()?.into_iter().filter(|entry| !matches!(entry.kind, Kind::Claim { .. }));
    let found: HashMap<_, _> = files_and_drafts.map(|entry| (entry.name, entry.size)).collect();
    let (mut renames, mut ours) = (Vec::new(), HashSet::new());
    for file in &commit.files {
        let name = folder.names.file(&file.name);
        if found.get(&file.draft) == Some(&file.size) {
            renames.push(Rename { from: file.draft.clone(), to: name.clone(), size: file.size });
        } else if found.get(&name) != Some(&file.size) {
            let draft = folder.path(&file.draft);
            bail!(Permanent(format!("{draft} is gone. Has another job written to this path? Run this one afresh")));
        }
        ours.extend([name, file.draft.clone()]);
    }
    folder.rename(&renames, sink.is_deterministic)?;
    if commit.is_whole {
        folder.remove(found.into_keys().filter(|name| !ours.contains(name)))?;
        folder.remove_empty_partitions()?;
    }
    commit.files.into_iter().try_for_each(|file| Body::Published(file).emit(ONE_KEY, context))
}
