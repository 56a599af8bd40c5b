//! A keyed stream with a side input that changes, and an SDK that runs it in simulated time.
//!
//! `read` emits numbers. `number` checks against its state that those of a key come once and in order, and reads the
//! side input. Two groups, one in windows and one with a trigger, pass them on to `tally`, which adds them up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sponge_coders::{ElementCodec, Header, Pane, Reader, Row, Shape, Window, WindowCodec, put_prefixed, put_varint};
use sponge_coordinator::Metrics;
use sponge_plan::{
    Channel, Environment, Function, Gate, GateSide, Group, Operator, Placement, Plan, Route, SideRead, Splittable,
    Stage, StageKind, StageOutput, Stateful, Task, View,
};
use sponge_proto::fn_api::state_key::{BagUserState, IterableSideInput, Type};
use sponge_proto::fn_api::state_request::Request;
use sponge_proto::fn_api::state_response::Response;
use sponge_proto::fn_api::{
    BundleApplication, DelayedBundleApplication, ProcessBundleDescriptor, StateAppendRequest, StateKey,
};
use sponge_proto::pipeline::{self as pb, MonitoringInfo};
use sponge_proto::urns::{self, metric, metric_type};
use sponge_sdk_host::{Bundle, BundleError, Event, Executor, Outcome, Session, StateAccess};
use sponge_windows::{Strategy, Trigger, WindowFn};
use tokio::sync::mpsc;

/// A restriction emits a bundle of numbers this often, and its event time moves on by as much.
pub const PERIOD: Duration = Duration::from_millis(250);
const KEYS_EACH: i64 = 20;
/// What `number` takes of a slot for the numbers of one bundle of `read`.
const WORK: Duration = Duration::from_millis(200);
const VIEW: usize = 5;

/// How much data there is.
#[derive(Debug, Clone, Copy)]
pub struct Volume {
    pub restrictions: i64,
    /// Of each restriction.
    pub bundles: i64,
    /// In each bundle.
    pub elements: i64,
    /// Of each element.
    pub bytes: usize,
}

impl Volume {
    fn numbers(self) -> i64 {
        self.restrictions * self.bundles * self.elements
    }

    fn keys(self) -> i64 {
        self.restrictions * KEYS_EACH
    }

    pub fn total_bytes(self) -> u64 {
        self.numbers() as u64 * self.bytes as u64
    }

    /// Each number is in two groups.
    pub fn expected_tally(self) -> i64 {
        2 * (0..self.numbers()).map(weight).sum::<i64>()
    }

    fn time_of(self, number: i64) -> i64 {
        number / (self.restrictions * self.elements) * PERIOD.as_millis() as i64
    }
}

/// So that one loss and one double do not cancel out.
fn weight(number: i64) -> i64 {
    (number + 1).pow(2) % 1_000_003
}

fn pairs(value: Shape, window: WindowCodec) -> ElementCodec {
    ElementCodec { key: Shape::Fixed(2), window, ..ElementCodec::global(Header::Full, value) }
}

fn numbers() -> ElementCodec {
    pairs(Shape::Prefixed, WindowCodec::Global)
}

fn groups(window: WindowCodec) -> ElementCodec {
    pairs(Shape::Iterable(Shape::Prefixed.into()), window)
}

/// The id of a descriptor is the name of its stage, and `source` says how much data there is.
fn stage(name: &str, volume: Volume, kind: impl FnOnce(&Arc<Function>) -> StageKind) -> Operator {
    let sinks = usize::from(!name.starts_with("tally"));
    let function = Arc::new(Function {
        environment: 0,
        descriptor: ProcessBundleDescriptor { id: name.into(), ..Default::default() },
        source: format!("{} {} {} {}", volume.restrictions, volume.bundles, volume.elements, volume.bytes),
        sinks: vec![String::new(); sinks],
        timer_families: Vec::new(),
    });
    let sides = Vec::from_iter((name == "number").then(|| SideRead {
        transform: String::new(),
        tag: String::new(),
        view: VIEW,
    }));
    let outputs = vec![StageOutput { output: 0, header: Header::Full }; sinks];
    Operator::Stage(Arc::new(Stage { kind: kind(&function), function, outputs, sides }))
}

pub fn plan(volume: Volume) -> Plan {
    let stateless = |name| stage(name, volume, |_| StageKind::Stateless);
    let source = |name| {
        stage(name, volume, |it| {
            StageKind::Splittable(Splittable { draining: it.clone(), read: Vec::new(), split: None })
        })
    };
    let (strategy, states, timer_domains, multimaps) = Default::default();
    let stateful = Stateful { strategy, states, timer_domains, time_sorted: false, ordered: false, multimaps };
    let every = |count| Strategy { trigger: Trigger::Repeat(Trigger::Count(count).into()), ..Strategy::default() };
    let group = |strategy, assign| {
        let group = Group {
            strategy,
            exact_trigger: false,
            assign,
            merge_windows: None,
            compact: None,
            paged: false,
            sorted: false,
        };
        Operator::Group(Arc::new(group))
    };
    let gate = Gate { sides: vec![GateSide { view: VIEW, map_windows: None }], allowed_lateness: 0 };
    let tasks = [
        (None, Some(0), Operator::Impulse, None),
        (Some(0), Some(1), stateless("split"), None),
        (Some(0), Some(2), stateless("split side"), None),
        (Some(1), Some(3), source("read"), Some(Route::Restrictions)),
        (Some(2), Some(4), source("read side"), None),
        (Some(4), None, Operator::View(View { strategy: every(1) }), None),
        (Some(3), Some(5), Operator::Gate(Arc::new(gate)), None),
        (Some(5), Some(6), stage("number", volume, |_| StageKind::Stateful(stateful)), Some(Route::KeyGroups)),
        (
            Some(6),
            Some(7),
            group(Strategy::default(), Some(WindowFn::Sliding { size: 1000, period: 1000, offset: 0 })),
            None,
        ),
        (Some(6), Some(8), group(every(7), None), None),
        (Some(7), None, stateless("tally windows"), Some(Route::Bundles)),
        (Some(8), None, stateless("tally panes"), Some(Route::BundlesByKey)),
    ];
    let task = |(id, (input, output, operator, route)): (usize, (_, Option<_>, _, _))| Task {
        name: id.to_string(),
        input,
        outputs: output.into_iter().collect(),
        bounded: id < 3,
        operator,
        placement: Placement::Anywhere,
        route,
        stable_input: false,
        after: Vec::new(),
        seeded: false,
        facts: Default::default(),
    };
    let tasks = Vec::from_iter(tasks.into_iter().enumerate().map(task));
    let mut codecs = vec![ElementCodec::global(Header::Full, Shape::Prefixed)];
    codecs.extend(vec![numbers(); 6]);
    codecs.extend([groups(WindowCodec::Interval), groups(WindowCodec::Global)]);
    let capabilities = vec![format!("{}apache/beam_go_sdk:2.77.0", urns::SDK_BASE_PREFIX)];
    let sdk = pb::Environment { urn: urns::env::DEFAULT.into(), capabilities, ..Default::default() };
    Plan {
        environments: vec![Environment { id: String::new(), choices: vec![sdk] }],
        functions: tasks.iter().filter_map(Task::stage).map(|stage| stage.function.clone()).collect(),
        file_sinks: Vec::new(),
        channels: codecs.into_iter().map(|codec| Channel { codec }).collect(),
        tasks,
    }
}

pub fn counter(metrics: &Metrics, name: &str) -> i64 {
    let named =
        metrics.report().committed.into_iter().filter(|info| info.labels.get("NAME").is_some_and(|it| it == name));
    named.map(|info| Reader::new(&info.payload).varint().unwrap()).sum()
}

pub struct Sdk;

impl Executor for Sdk {
    fn slots(&self) -> usize {
        1
    }

    fn is_warm(&self) -> bool {
        true
    }

    fn warm_up(&self) {}

    fn start(&self, bundle: Bundle) -> Session {
        let ((report, events), (commands, _)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        tokio::spawn(async move {
            tokio::time::sleep(Duration::from_millis(5)).await;
            let [restrictions, bundles, elements, bytes] =
                Vec::from_iter(bundle.function.source.split(' ').map(|it| it.parse().unwrap()))[..]
            else {
                panic!("a function knows its volume")
            };
            let volume = Volume { restrictions, bundles, elements, bytes: bytes as usize };
            let mut run = Run { volume, out: Vec::new(), outcome: Outcome::default() };
            let processed = run.process(bundle).await.map_err(BundleError::Failed);
            if !run.out.is_empty() {
                _ = report.send(Event::Data { sink: 0, bytes: run.out.into() });
            }
            _ = report.send(Event::Finished(processed.map(|()| run.outcome)));
        });
        Session { events, commands }
    }
}

/// One bundle.
struct Run {
    volume: Volume,
    out: Vec<u8>,
    outcome: Outcome,
}

fn read(reader: &mut Reader) -> i64 {
    i64::from_be_bytes(*reader.prefixed().unwrap().first_chunk().unwrap())
}

impl Run {
    fn encode(&self, number: i64, size: usize) -> Vec<u8> {
        let (mut bytes, mut value, mut out) = (number.to_be_bytes().to_vec(), Vec::new(), Vec::new());
        bytes.resize(size.max(bytes.len()), 0);
        put_prefixed(&mut value, &bytes);
        let (key, timestamp) = (&((number % self.volume.keys()) as u16).to_be_bytes(), self.volume.time_of(number));
        Row { key, value: &value, timestamp, windows: Window::GLOBAL_LIST, pane: Pane::NO_FIRING }.write(&mut out);
        out
    }

    fn emit(&mut self, number: i64, size: usize) {
        self.out.extend(self.encode(number, size));
    }

    fn count(&mut self, name: &str, count: i64) {
        let labels = [("PTRANSFORM", "test"), ("NAMESPACE", "test"), ("NAME", name)]
            .map(|(key, value)| (key.into(), value.into()));
        let mut payload = Vec::new();
        put_varint(&mut payload, count);
        let (urn, r#type) = (metric::USER_COUNTER.into(), metric_type::SUM_INT64.into());
        self.outcome.metrics.push(MonitoringInfo {
            urn,
            r#type,
            payload: payload.into(),
            labels: labels.into(),
            start_time: None,
        });
    }

    /// Has a restriction go on with `next`, unless that is beyond the end.
    fn resume(&mut self, next: i64, delay: Duration) {
        let watermark = prost_types::Timestamp::from(
            std::time::UNIX_EPOCH + Duration::from_millis(self.volume.time_of(next) as u64),
        );
        let (element, output_watermarks) = (self.encode(next, 0).into(), [(String::new(), watermark)].into());
        let application = Some(BundleApplication { element, output_watermarks, ..Default::default() });
        if next < self.volume.numbers() {
            self.outcome
                .residuals
                .push(DelayedBundleApplication { application, requested_time_delay: delay.try_into().ok() });
        }
    }

    async fn process(&mut self, Bundle { function, input, state, .. }: Bundle) -> Result<(), String> {
        let (input, Volume { restrictions, elements, bytes, .. }) = (input.concat(), self.volume);
        let read_numbers = || {
            let mut all = Vec::new();
            numbers().read_all(&input, |row| all.push(read(&mut Reader::new(row.value)))).unwrap();
            all
        };
        match function.descriptor.id.as_str() {
            "split" => (0..restrictions).for_each(|first| self.emit(first, 0)),
            "split side" => self.emit(0, 0),
            "read" => {
                for first in read_numbers() {
                    (0..elements).for_each(|index| self.emit(first + index * restrictions, bytes));
                    self.resume(first + elements * restrictions, PERIOD);
                }
            }
            "read side" => {
                for version in read_numbers() {
                    self.emit(version, 0);
                    self.resume(version + 4 * elements * restrictions, 4 * PERIOD);
                }
            }
            "number" => self.number(read_numbers(), state.as_deref().unwrap()).await?,
            "tally windows" => self.tally(&input, WindowCodec::Interval),
            _ => self.tally(&input, WindowCodec::Global),
        }
        Ok(())
    }

    async fn number(&mut self, numbers: Vec<i64>, state: &dyn StateAccess) -> Result<(), String> {
        tokio::time::sleep(WORK * numbers.len() as u32 / self.volume.elements as u32).await;
        let side = get(state, Type::IterableSideInput(IterableSideInput::default())).await?;
        self.count("side input was empty", side.is_empty().into());
        self.count("side input had changed", (!side.is_empty() && read(&mut Reader::new(&side[2..])) > 0).into());
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for number in numbers {
            by_key.entry(number % self.volume.keys()).or_default().push(number / self.volume.keys());
            self.emit(number, 0);
        }
        let mut misplaced = 0;
        for (key, positions) in by_key {
            let bag = Type::BagUserState(BagUserState {
                key: (key as u16).to_be_bytes().to_vec().into(),
                ..Default::default()
            });
            let seen = get(state, bag.clone()).await?.len() as i64;
            misplaced += (seen..).zip(&positions).filter(|(expected, position)| expected != *position).count() as i64;
            let append = Request::Append(StateAppendRequest { data: vec![0; positions.len()].into() });
            state.serve(StateKey { r#type: Some(bag) }, append).await?;
        }
        self.count("misplaced", misplaced);
        Ok(())
    }

    fn tally(&mut self, input: &[u8], window: WindowCodec) {
        let mut total = 0;
        let add = |row: Row| {
            let reader = &mut Reader::new(&row.value[size_of::<u32>()..]);
            while !reader.is_empty() {
                total += weight(read(reader));
            }
        };
        groups(window).read_all(input, add).unwrap();
        self.count("tally", total);
    }
}

/// All of it fits in one page.
async fn get(state: &dyn StateAccess, key: Type) -> Result<bytes::Bytes, String> {
    match state.serve(StateKey { r#type: Some(key) }, Request::Get(Default::default())).await? {
        Response::Get(page) => Ok(page.data),
        other => panic!("a read is answered with {other:?}"),
    }
}
