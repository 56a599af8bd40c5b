//! The work of a job, less what its runner added by cutting it into bundles.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use sponge_coders::{ElementCodec, Row};
use sponge_plan::{Function, Operator, Plan, StageKind};
use sponge_proto::fn_api::DelayedBundleApplication;
use sponge_proto::fn_api::process_bundle_request::{CacheToken, cache_token};
use sponge_sdk_host::{Bundle, Command, Event, Executor, Session, StateAccess};
use tokio::sync::mpsc;

use crate::answers::{Answers, Listener};

/// The input of a stateless bundle, which comes in chunks of a quarter of this.
const BUNDLE_BYTES: usize = 8 << 20;

/// Bundles that run one after another.
pub type Chain = Vec<Bundle>;

/// The work of one function.
struct Track {
    function: Arc<Function>,
    /// If it processes restrictions: how they are encoded.
    restrictions: Option<ElementCodec>,
    /// What was split off restrictions. Whoever processes those whole does that work too.
    parts: HashSet<Vec<u8>>,
    /// Input that may go in any bundle.
    input: Vec<Bytes>,
    sides: Arc<Answers>,
    side_tokens: Vec<CacheToken>,
    /// Bundles with state, by its cache token.
    partitions: BTreeMap<Bytes, Chain>,
}

fn identity(row: Row<'_>) -> Vec<u8> {
    [row.key, row.value, row.windows].concat()
}

impl Track {
    /// Returns what is to serve the bundle's state.
    fn record(&mut self, bundle: &Bundle) -> Option<Arc<dyn StateAccess>> {
        let listen = |answers| Some(Arc::new(Listener { state: bundle.state.clone()?, answers }) as _);
        let is_own = |token: &&CacheToken| matches!(token.r#type, Some(cache_token::Type::UserState(_)));
        if let Some(partition) = bundle.cache_tokens.iter().find(is_own) {
            let answers = Answers::new(bundle.state.as_ref().is_some_and(|state| state.is_blank()));
            self.partitions.entry(partition.token.clone()).or_default().push(Bundle {
                function: self.function.clone(),
                input: bundle.input.clone(),
                columnar: Vec::new(),
                timers: bundle.timers.clone(),
                state: Some(answers.clone()),
                cache_tokens: bundle.cache_tokens.clone(),
            });
            return listen(answers);
        }
        self.side_tokens.clone_from(&bundle.cache_tokens);
        match &self.restrictions {
            None => self.input.extend_from_slice(&bundle.input),
            Some(codec) => {
                let mut keep = |row: Row<'_>| {
                    if self.parts.insert(identity(row)) {
                        let mut whole = Vec::new();
                        row.write(&mut whole);
                        self.input.push(whole.into());
                    }
                };
                // The engine has written these.
                bundle.input.iter().for_each(|chunk| _ = codec.read_all(chunk, &mut keep));
            }
        }
        listen(self.sides.clone())
    }

    fn note_parts(&mut self, roots: &[DelayedBundleApplication]) {
        let Some(codec) = &self.restrictions else { return };
        for root in roots.iter().filter_map(|root| root.application.as_ref()) {
            // The engine fails the job on what cannot be read.
            let _ = codec.read_all(&root.element, |row| self.parts.extend([identity(row)]));
        }
    }

    /// Large bundles, but enough of them to leave no slot idle for long.
    fn chains(self, slots: usize) -> impl Iterator<Item = Chain> {
        let total: usize = self.input.iter().map(Bytes::len).sum();
        let chunk_bytes = (total / (8 * slots)).min(BUNDLE_BYTES) / Bundle::MAX_CHUNKS;
        let mut chunks: Vec<Vec<u8>> = Vec::new();
        for piece in self.input {
            match chunks.last_mut().filter(|last| last.len() < chunk_bytes) {
                Some(last) => last.extend_from_slice(&piece),
                None => chunks.push(piece.into()),
            }
        }
        let each = (chunks.len() / (8 * slots)).clamp(1, Bundle::MAX_CHUNKS);
        let chunks: Vec<_> = chunks.into_iter().map(Bytes::from).collect();
        let bundle = |input: &[Bytes]| Bundle {
            function: self.function.clone(),
            input: input.to_vec(),
            columnar: Vec::new(),
            timers: Vec::new(),
            state: Some(self.sides.clone()),
            cache_tokens: self.side_tokens.clone(),
        };
        let single: Vec<_> = chunks.chunks(each).map(|input| vec![bundle(input)]).collect();
        single.into_iter().chain(self.partitions.into_values())
    }
}

/// A track for each function, in the order of the plan.
pub struct Tape {
    positions: HashMap<String, usize>,
    tracks: Mutex<Vec<Track>>,
}

impl Tape {
    pub fn new(plan: &Plan) -> Self {
        let restrictions = |function: &Arc<Function>| {
            plan.tasks.iter().find_map(|task| match &task.operator {
                Operator::Stage(stage) if Arc::ptr_eq(&stage.function, function) => {
                    let input = task.input.filter(|_| matches!(stage.kind, StageKind::Splittable(_)))?;
                    Some(plan.channels[input].codec.clone())
                }
                _ => None,
            })
        };
        let track = |function: &Arc<Function>| {
            let (parts, input, sides, side_tokens, partitions) = Default::default();
            let restrictions = restrictions(function);
            Track { function: function.clone(), restrictions, parts, input, sides, side_tokens, partitions }
        };
        Self {
            positions: plan.functions.iter().map(|function| function.descriptor.id.clone()).zip(0..).collect(),
            tracks: Mutex::new(plan.functions.iter().map(track).collect()),
        }
    }

    /// Takes all that was recorded.
    pub fn chains(&self, slots: usize) -> Vec<Chain> {
        self.tracks.lock().drain(..).flat_map(|track| track.chains(slots)).collect()
    }
}

/// An executor that puts its bundles on a tape.
pub struct Recorder {
    inner: Arc<dyn Executor>,
    tape: Arc<Tape>,
}

impl Recorder {
    pub fn around(inner: Arc<dyn Executor>, tape: &Arc<Tape>) -> Arc<dyn Executor> {
        Arc::new(Self { inner, tape: tape.clone() })
    }
}

impl Executor for Recorder {
    fn slots(&self) -> usize {
        self.inner.slots()
    }

    fn is_warm(&self) -> bool {
        self.inner.is_warm()
    }

    fn warm_up(&self) {
        self.inner.warm_up();
    }

    fn start(&self, mut bundle: Bundle) -> Session {
        let (tape, track) = (self.tape.clone(), self.tape.positions[&bundle.function.descriptor.id]);
        bundle.state = tape.tracks.lock()[track].record(&bundle);
        let may_split = tape.tracks.lock()[track].restrictions.is_some();
        let mut inner = self.inner.start(bundle);
        let ((report, events), (commands, mut orders)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    order = orders.recv() => match order {
                        // What it gave up would be recorded twice.
                        Some(Command::Split { .. }) if !may_split => drop(report.send(Event::Split(Default::default()))),
                        Some(order) => drop(inner.commands.send(order)),
                        None => break,
                    },
                    Some(event) = inner.events.recv() => {
                        match &event {
                            Event::Split(split) => tape.tracks.lock()[track].note_parts(&split.residual_roots),
                            Event::Finished(Ok(outcome)) => tape.tracks.lock()[track].note_parts(&outcome.residuals),
                            _ => {}
                        }
                        drop(report.send(event));
                    }
                }
            }
        });
        Session { events, commands }
    }
}
