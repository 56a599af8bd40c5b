//! What a step can do in a bundle: emit, count, defer, and use state and a timer.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::{Context as _, Result, anyhow, bail};
use bytes::Bytes;
use sponge_coders::time::Millis;
use sponge_coders::{Pane, Reader, Timer, TimerFiring, Window, iterable, put_prefixed, put_varint};
use sponge_proto::fn_api::state_key::{self, Type};
use sponge_proto::fn_api::state_request::Request;
use sponge_proto::fn_api::state_response::Response;
use sponge_proto::fn_api::{self as api, BundleApplication, DelayedBundleApplication, StateKey};
use sponge_proto::pipeline::MonitoringInfo;
use sponge_proto::urns::{self, metric, metric_type};
use sponge_sdk_host::{Event, Outcome, StateAccess};
use tokio::sync::mpsc;

use super::program::Program;
use super::{Residual, Run};
use crate::expand::OUTPUT;
use crate::frame::{Frame, Place};

/// Runs once the bundle is in a checkpoint.
pub(crate) type Finalizer = Box<dyn FnOnce() -> Result<()> + Send>;

#[derive(Default)]
struct Tally {
    elements: BTreeMap<usize, usize>,
    counters: BTreeMap<(usize, &'static str), u64>,
    residuals: Vec<DelayedBundleApplication>,
    finalizers: Vec<Finalizer>,
}

/// A bundle under way.
pub(super) struct Running<'a> {
    program: &'a Program,
    runs: Vec<RefCell<Box<dyn Run + 'a>>>,
    state: Option<&'a dyn StateAccess>,
    events: &'a mpsc::UnboundedSender<Event>,
    tally: RefCell<Tally>,
}

/// Marks an error that names its transform already.
#[derive(Debug)]
struct Blamed(String);

impl std::fmt::Display for Blamed {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "In {:?}", self.0)
    }
}

impl<'a> Running<'a> {
    pub fn new(
        program: &'a Program,
        runs: Vec<RefCell<Box<dyn Run + 'a>>>,
        state: Option<&'a dyn StateAccess>,
        events: &'a mpsc::UnboundedSender<Event>,
    ) -> Self {
        Self { program, runs, state, events, tally: RefCell::default() }
    }

    fn report(&self, event: Event) -> Result<()> {
        self.events.send(event).map_err(|_| anyhow!("the bundle was given up"))
    }

    pub fn deliver(&self, collection: usize, frame: Frame) -> Result<()> {
        if frame.len() == 0 {
            return Ok(());
        }
        *self.tally.borrow_mut().elements.entry(collection).or_default() += frame.len();
        let collection = &self.program.collections[collection];
        let frame = frame.conform(&collection.schema)?;
        for (sink, port) in &collection.sinks {
            let mut bytes = Vec::new();
            port.write(&frame, &mut bytes)?;
            self.report(Event::Data { sink: *sink, bytes: bytes.into() })?;
        }
        let read = |&node: &usize| Context::call(self, node, |run, context| run.process(frame.clone(), context));
        collection.readers.iter().try_for_each(read)
    }

    pub fn finish(self) -> (Outcome, Vec<Finalizer>) {
        let Tally { elements, counters, residuals, finalizers } = self.tally.into_inner();
        let sum = |urn: &str, labels: &[(&str, &str)], count: u64| {
            let (mut payload, labels) = (Vec::new(), labels.iter().map(|&(a, b)| (a.into(), b.into())).collect());
            put_varint(&mut payload, count as i64);
            let (urn, r#type) = (urn.into(), metric_type::SUM_INT64.into());
            MonitoringInfo { urn, r#type, payload: payload.into(), labels, start_time: None }
        };
        let Program { collections, nodes, .. } = self.program;
        let elements = elements.into_iter().map(|(collection, count)| {
            sum(metric::ELEMENT_COUNT, &[("PCOLLECTION", &collections[collection].id)], count as u64)
        });
        let counters = counters.into_iter().map(|((node, name), count)| {
            sum(
                metric::USER_COUNTER,
                &[("PTRANSFORM", &nodes[node].id), ("NAMESPACE", "sponge"), ("NAME", name)],
                count,
            )
        });
        let needs_finalization = !finalizers.is_empty();
        (Outcome { residuals, metrics: elements.chain(counters).collect(), needs_finalization }, finalizers)
    }
}

/// What `Context` needs of a bundle, whatever that borrows.
trait Host {
    fn program(&self) -> &Program;
    fn deliver(&self, collection: usize, frame: Frame) -> Result<()>;
    fn report(&self, event: Event) -> Result<()>;
    fn tally(&self) -> &RefCell<Tally>;
    fn state(&self) -> Option<&dyn StateAccess>;
}

impl Host for Running<'_> {
    fn program(&self) -> &Program {
        self.program
    }

    fn deliver(&self, collection: usize, frame: Frame) -> Result<()> {
        self.deliver(collection, frame)
    }

    fn report(&self, event: Event) -> Result<()> {
        self.report(event)
    }

    fn tally(&self) -> &RefCell<Tally> {
        &self.tally
    }

    fn state(&self) -> Option<&dyn StateAccess> {
        self.state
    }
}

pub(crate) struct Context<'a> {
    host: &'a dyn Host,
    node: usize,
}

impl<'a> Context<'a> {
    pub(super) fn call(
        running: &'a Running<'_>,
        node: usize,
        call: impl FnOnce(&mut dyn Run, &mut Self) -> Result<()>,
    ) -> Result<()> {
        let outcome = call(&mut **running.runs[node].borrow_mut(), &mut Self { host: running, node });
        let blame = Blamed(running.program.nodes[node].name.clone());
        outcome.map_err(|error| if error.is::<Blamed>() { error } else { error.context(blame) })
    }

    /// The same step's context, to emit with while this one reads.
    pub fn fork(&self) -> Self {
        Self { host: self.host, node: self.node }
    }

    /// Emits to the main output, whatever the planner has called it.
    pub fn emit(&mut self, frame: Frame) -> Result<()> {
        match &self.host.program().nodes[self.node].outputs[..] {
            [(_, only)] => self.host.deliver(*only, frame),
            _ => self.emit_to(OUTPUT, frame),
        }
    }

    pub fn emit_to(&mut self, tag: &str, frame: Frame) -> Result<()> {
        let output = self.host.program().nodes[self.node].outputs.iter().find(|(name, _)| name == tag);
        self.host.deliver(output.with_context(|| format!("it has no output {tag:?}"))?.1, frame)
    }

    /// Adds to a counter in the namespace `sponge`.
    pub fn count(&mut self, name: &'static str, amount: u64) {
        *self.host.tally().borrow_mut().counters.entry((self.node, name)).or_default() += amount;
    }

    pub fn finalize(&mut self, finalizer: Finalizer) {
        self.host.tally().borrow_mut().finalizers.push(finalizer);
    }

    pub(super) fn defer(&mut self, element: &Frame, residual: &Residual) -> Result<()> {
        let (mut bytes, mut application) = (Vec::new(), BundleApplication::default());
        self.host.program().source.write(element, &mut bytes)?;
        application.element = bytes.into();
        let watermark = application.output_watermarks.entry(OUTPUT.into()).or_default();
        watermark.seconds = residual.watermark.div_euclid(1000);
        watermark.nanos = residual.watermark.rem_euclid(1000) as i32 * 1_000_000;
        let requested_time_delay = residual.delay.map(TryInto::try_into).transpose()?;
        let deferred = DelayedBundleApplication { application: Some(application), requested_time_delay };
        self.host.tally().borrow_mut().residuals.push(deferred);
        Ok(())
    }

    /// The windows of a frame of this step's input.
    pub fn windows(&self, place: &Place) -> Vec<Window> {
        let (program, mut windows) = (self.host.program(), Vec::new());
        program.collections[program.nodes[self.node].input].windows.for_each(&place.windows, |it| windows.push(it));
        windows
    }

    /// Sets the one timer of a key and window, which holds the watermark at its time.
    pub fn set_timer(&mut self, key: &[u8], window: &Window, at: Millis) -> Result<()> {
        let (mut encoded, mut bytes) = (Vec::new(), Vec::new());
        put_prefixed(&mut encoded, key);
        let firing = Some(TimerFiring { at, hold: at, pane: Pane::NO_FIRING.into() });
        Timer { key: encoded.into(), tag: Box::default(), window: window.clone(), firing }.write(&mut bytes);
        self.host.report(Event::Timers { family: 0, bytes: bytes.into() })
    }

    fn serve(&self, key: Type, request: Request) -> Result<Response> {
        let state = self.host.state().context("the bundle has no state")?;
        crate::wait(state.serve(StateKey { r#type: Some(key) }, request)).map_err(anyhow::Error::msg)
    }

    fn read_pages(&self, key: Type, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut get = api::StateGetRequest::default();
        loop {
            let Response::Get(page) = self.serve(key.clone(), Request::Get(get))? else { bail!("state gave no page") };
            visit(&page.data)?;
            if page.continuation_token.is_empty() {
                return Ok(());
            }
            get = api::StateGetRequest { continuation_token: page.continuation_token };
        }
    }

    /// A page ends with a whole item.
    fn read_items(&self, key: Type, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.read_pages(key, |page| {
            let mut reader = Reader::new(page);
            std::iter::from_fn(|| (!reader.is_empty()).then(|| reader.prefixed())).try_for_each(|item| visit(item?))
        })
    }

    /// The watermark of the input, before this bundle.
    pub fn watermark(&self) -> Result<Millis> {
        let (key, mut watermark) = (state_key::Runner { key: urns::state_key::WATERMARK.into() }, 0);
        self.read_pages(Type::Runner(key), |page| Ok(Reader::new(page).timestamp().map(|it| watermark = it)?))?;
        Ok(watermark)
    }

    /// Visits the values of a group, which the engine may have left in pages.
    pub fn read_group(&self, group: &[u8], mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        if let Some(token) = iterable::token_of(group) {
            return self.read_items(Type::Runner(state_key::Runner { key: Bytes::copy_from_slice(token) }), visit);
        }
        let mut items = Vec::new();
        iterable::read_each(&mut Reader::new(group), |reader| reader.prefixed().map(|item| items.push(item)))?;
        items.into_iter().try_for_each(&mut visit)
    }

    pub fn read(&self, bag: &Bag, visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.read_items(bag.0.clone(), visit)
    }

    pub fn append(&self, bag: &Bag, item: &[u8]) -> Result<()> {
        let mut data = Vec::with_capacity(item.len() + 5);
        put_prefixed(&mut data, item);
        self.serve(bag.0.clone(), Request::Append(api::StateAppendRequest { data: data.into() })).map(drop)
    }

    pub fn clear(&self, bag: &Bag) -> Result<()> {
        self.serve(bag.0.clone(), Request::Clear(Default::default())).map(drop)
    }
}

/// Names a bag of byte strings.
pub(crate) struct Bag(Type);

impl Bag {
    pub fn new(name: &str, key: &[u8], window: &Window) -> Self {
        let (mut encoded, mut at) = (Vec::new(), Vec::new());
        put_prefixed(&mut encoded, key);
        window.write(&mut at);
        let (user_state_id, transform_id) = (name.into(), String::new());
        Self(Type::BagUserState(state_key::BagUserState {
            transform_id,
            user_state_id,
            key: encoded.into(),
            window: at.into(),
        }))
    }
}
