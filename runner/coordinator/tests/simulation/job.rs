//! A stream with a source, user state and two kinds of groups, and an SDK that runs it in simulated time.

use std::sync::Arc;
use std::time::Duration;

use sponge_coders::{ElementCodec, Header, Pane, Reader, Row, Shape, Window, put_prefixed, put_varint, time};
use sponge_engine::{Job, Memory, Metrics, Settings, Space};
use sponge_plan::{
    Channel, Environment, Function, Group, Operator, Plan, Splittable, Stage, StageKind, StageOutput, Stateful, Task,
};
use sponge_proto::fn_api::state_key::{BagUserState, Type};
use sponge_proto::fn_api::state_request::Request;
use sponge_proto::fn_api::state_response::Response;
use sponge_proto::fn_api::{BundleApplication, DelayedBundleApplication, StateAppendRequest, StateKey};
use sponge_proto::pipeline::MonitoringInfo;
use sponge_proto::urns::{metric, metric_type};
use sponge_sdk_host::{Bundle, BundleError, Event, Executor, Outcome, Session, StateAccess};
use sponge_windows::{Strategy, Trigger};
use tokio::sync::mpsc;

const NUMBERS: i64 = 3000;
const RESTRICTIONS: i64 = 3;
const KEYS: i64 = 25;
const EACH_BUNDLE: usize = 10;

fn pairs(value: Shape) -> ElementCodec {
    ElementCodec { key: Shape::Fixed(1), ..ElementCodec::global(Header::Full, value) }
}

fn groups() -> ElementCodec {
    pairs(Shape::Iterable(Shape::Prefixed.into()))
}

pub fn plan() -> Plan {
    let function = |name: &str, sinks: usize| {
        let (descriptor, timer_families) = Default::default();
        Arc::new(Function {
            environment: 0,
            descriptor,
            source: name.into(),
            sinks: vec![String::new(); sinks],
            timer_families,
        })
    };
    let stage = |name, sinks, kind| {
        let outputs = vec![StageOutput { output: 0, header: Header::Full }; sinks];
        Operator::Stage(Arc::new(Stage { function: function(name, sinks), outputs, sides: Vec::new(), kind }))
    };
    let group = |trigger| {
        let strategy = Strategy { trigger, ..Strategy::default() };
        let group = Group {
            strategy,
            exact_trigger: false,
            assign: None,
            merge_windows: None,
            compact: None,
            paged: false,
            sorted: false,
        };
        Operator::Group(Arc::new(group))
    };
    let source = Splittable { draining: function("read", 1), read: Vec::new(), cut: None };
    let (strategy, timer_domains, time_sorted, ordered, multimaps) = Default::default();
    let tasks = [
        (None, Some(0), Operator::Impulse),
        (Some(0), Some(1), stage("split", 1, StageKind::Stateless)),
        (Some(1), Some(2), stage("read", 1, StageKind::Splittable(source))),
        (
            Some(2),
            Some(3),
            stage(
                "number",
                1,
                StageKind::Stateful(Stateful {
                    strategy,
                    states: Vec::new(),
                    timer_domains,
                    time_sorted,
                    ordered,
                    multimaps,
                }),
            ),
        ),
        (Some(3), Some(4), group(Trigger::Default)),
        (Some(3), Some(4), group(Trigger::Repeat(Trigger::Count(7).into()))),
        (Some(4), None, stage("tally", 0, StageKind::Stateless)),
    ];
    let task = |(id, (input, output, operator)): (usize, (_, Option<_>, _))| {
        let (name, outputs, facts) = (id.to_string(), output.into_iter().collect(), Default::default());
        Task {
            name,
            input,
            outputs,
            bounded: id < 2,
            operator,
            placement: sponge_plan::Placement::Anywhere,
            route: None,
            stable_input: false,
            after: Vec::new(),
            seeded: false,
            facts,
        }
    };
    let plain = || pairs(Shape::Prefixed);
    let codecs = [ElementCodec::global(Header::Full, Shape::Prefixed), plain(), plain(), plain(), groups()];
    Plan {
        environments: vec![Environment { id: String::new(), choices: vec![Default::default()] }],
        functions: Vec::new(),
        file_sinks: Vec::new(),
        channels: codecs.map(|codec| Channel { codec }).into(),
        tasks: tasks.into_iter().enumerate().map(task).collect(),
    }
}

/// The totals of a run that has lost and doubled nothing: each number is in two groups, and has one position.
pub fn expected() -> [i64; 2] {
    [2 * (0..NUMBERS).map(weight).sum::<i64>(), (0..NUMBERS).map(|number| weight(number / KEYS)).sum()]
}

pub fn totals(metrics: &Metrics) -> [i64; 2] {
    ["tally", "number"].map(|name| counter(metrics, name))
}

pub fn counter(metrics: &Metrics, name: &str) -> i64 {
    let named =
        metrics.report().committed.into_iter().filter(|info| info.labels.get("NAME").is_some_and(|it| it == name));
    named.map(|info| Reader::new(&info.payload).varint().unwrap()).sum()
}

/// So that one loss and one double do not cancel out.
fn weight(number: i64) -> i64 {
    (number + 1).pow(3) % 1_000_003
}

pub fn job(slots: usize, metrics: Arc<Metrics>) -> Job {
    Job {
        settings: Settings::for_slots(slots),
        tenant: Default::default(),
        executors: vec![(0..slots).map(|_| Arc::new(Sdk) as _).collect()],
        functions: None,
        workers: None,
        space: Space::new(Memory::new(1 << 30), &std::env::temp_dir()).unwrap(),
        metrics,
        warn: Box::new(|warning| println!("{warning}")),
        drain: Default::default(),
    }
}

struct Sdk;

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
            tokio::time::sleep(Duration::from_millis(20)).await;
            let mut out = Vec::new();
            let outcome = process(bundle, &mut out).await.map_err(BundleError::Failed);
            _ = (!out.is_empty()).then(|| report.send(Event::Data { sink: 0, bytes: out.into() }));
            _ = report.send(Event::Finished(outcome));
        });
        Session { events, commands }
    }
}

/// Some are so large that their batches stay with the worker that has made them.
fn write(number: i64, out: &mut Vec<u8>) {
    let (mut bytes, mut value) = (number.to_be_bytes().to_vec(), Vec::new());
    bytes.resize(if number % 29 == 28 { 10_000 } else { 8 }, 0);
    put_prefixed(&mut value, &bytes);
    let key = &[(number % KEYS) as u8];
    Row { key, value: &value, timestamp: time::MIN, windows: Window::GLOBAL_LIST, pane: Pane::NO_FIRING }.write(out);
}

fn read(reader: &mut Reader) -> i64 {
    i64::from_be_bytes(*reader.prefixed().unwrap().first_chunk().unwrap())
}

async fn process(Bundle { function, input, state, .. }: Bundle, out: &mut Vec<u8>) -> Result<Outcome, String> {
    let (name, input, mut numbers) = (function.source.as_str(), input.concat(), Vec::new());
    let (mut outcome, mut total) = (Outcome::default(), 0);
    match name {
        "split" => (0..RESTRICTIONS).for_each(|first| write(first, out)),
        "tally" => {
            let add = |row: Row| {
                let reader = &mut Reader::new(&row.value[size_of::<u32>()..]);
                while !reader.is_empty() {
                    total += weight(read(reader));
                }
            };
            groups().read_all(&input, add).unwrap();
        }
        _ => pairs(Shape::Prefixed).read_all(&input, |row| numbers.push(read(&mut Reader::new(row.value)))).unwrap(),
    }
    for number in numbers {
        if name == "number" {
            total += weight(position(state.as_deref().unwrap(), number).await?);
            write(number, out);
            continue;
        }
        let mut rest = (number..NUMBERS).step_by(RESTRICTIONS as usize);
        rest.by_ref().take(EACH_BUNDLE).for_each(|number| write(number, out));
        outcome.residuals.extend(rest.next().map(residual));
    }
    let labels =
        [("PTRANSFORM", name), ("NAMESPACE", "test"), ("NAME", name)].map(|(key, value)| (key.into(), value.into()));
    let mut payload = Vec::new();
    put_varint(&mut payload, total);
    let (urn, r#type) = (metric::USER_COUNTER.into(), metric_type::SUM_INT64.into());
    outcome.metrics.push(MonitoringInfo {
        urn,
        r#type,
        payload: payload.into(),
        labels: labels.into(),
        start_time: None,
    });
    Ok(outcome)
}

fn residual(next: i64) -> DelayedBundleApplication {
    let mut element = Vec::new();
    write(next, &mut element);
    DelayedBundleApplication {
        application: Some(BundleApplication { element: element.into(), ..Default::default() }),
        requested_time_delay: Duration::from_millis(100).try_into().ok(),
    }
}

/// How many elements the key of `number` has had before it.
async fn position(state: &dyn StateAccess, number: i64) -> Result<i64, String> {
    let bag = BagUserState { key: vec![(number % KEYS) as u8].into(), ..Default::default() };
    let key = StateKey { r#type: Some(Type::BagUserState(bag)) };
    let (mut seen, mut token) = (0, Default::default());
    loop {
        let request = Request::Get(sponge_proto::fn_api::StateGetRequest { continuation_token: token });
        let Response::Get(page) = state.serve(key.clone(), request).await? else { panic!("a read is answered") };
        (seen, token) = (seen + page.data.len() as i64, page.continuation_token);
        if token.is_empty() {
            break;
        }
    }
    state.serve(key, Request::Append(StateAppendRequest { data: vec![0].into() })).await.map(|_| seen)
}
