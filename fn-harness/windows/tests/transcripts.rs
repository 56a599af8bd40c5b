//! Plays Beam's `trigger_transcripts.yaml` against the grouper. `SPONGE_BEAM_DIR` names the `apache_beam` package.

use sponge_coders::{Timing, Window, time};
use sponge_windows::{Clocks, Fired, Grouper, Merging, OutputTime, Strategy, Trigger, WindowFn};
use yaml_rust2::{Yaml, YamlLoader};

/// The portable model has no such timestamp combiner.
const UNPORTABLE: &str = "OUTPUT_AT_EARLIEST_TRANSFORMED";

fn number_in(call: &str) -> i64 {
    call.trim_matches(|c: char| !c.is_ascii_digit()).parse().expect("a call with one number")
}

fn trigger(text: &str) -> Trigger {
    let argument = |name: &str| {
        let (_, rest) = text.split_once(name)?;
        Some(Box::new(trigger(rest.split(',').next()?)))
    };
    match text.split('(').next() {
        Some("Default") => Trigger::Default,
        Some("AfterCount") => Trigger::Count(number_in(text)),
        Some("AfterWatermark") => Trigger::EndOfWindow { early: argument("early="), late: argument("late=") },
        _ => panic!("unknown trigger {text}"),
    }
}

fn windowing(case: &Yaml) -> (Option<WindowFn>, Strategy) {
    let window_fn = case["window_fn"].as_str().map(|call| match number_in(call) {
        gap if call.starts_with("Sessions") => WindowFn::Sessions { gap },
        size => WindowFn::Sliding { size, period: size, offset: 0 },
    });
    let strategy = Strategy {
        merging: if matches!(window_fn, Some(WindowFn::Sessions { .. })) { Merging::Sessions } else { Merging::Never },
        trigger: trigger(case["trigger_fn"].as_str().unwrap_or("Default")),
        accumulating: case["accumulation_mode"].as_str() != Some("discarding"),
        output_time: match case["timestamp_combiner"].as_str() {
            Some("OUTPUT_AT_EARLIEST") => OutputTime::Earliest,
            Some("OUTPUT_AT_LATEST") => OutputTime::Latest,
            _ => OutputTime::EndOfWindow,
        },
        allowed_lateness: case["allowed_lateness"].as_i64().unwrap_or(0),
        ..Strategy::default()
    };
    (window_fn, strategy)
}

fn list(numbers: impl IntoIterator<Item = i64>) -> Yaml {
    Yaml::Array(numbers.into_iter().map(Yaml::Integer).collect())
}

fn bounds(window: &Window) -> Yaml {
    let start = if let Window::Interval { start, .. } = window { *start } else { time::MIN };
    list([start, window.max_timestamp()])
}

type Output = Vec<(&'static str, Yaml)>;

fn describe(fired: &Fired<'_>) -> Output {
    let mut values: Vec<_> = fired.values.bytes.iter().map(|&value| i64::from(value)).collect();
    values.sort_unstable();
    let pane = fired.firing.pane;
    vec![
        ("window", bounds(fired.window)),
        ("values", list(values)),
        ("timestamp", Yaml::Integer(fired.firing.timestamp)),
        ("index", Yaml::Integer(pane.index)),
        ("nonspeculative_index", Yaml::Integer(pane.on_time_index)),
        ("early", Yaml::Boolean(pane.timing == Timing::Early)),
        ("late", Yaml::Boolean(pane.timing == Timing::Late)),
        ("final", Yaml::Boolean(pane.last)),
    ]
}

/// Whether each window that a `state` step names is open or closed, as it says.
fn state_matches(grouper: &Grouper, expected: &Yaml) -> bool {
    let find = |wanted: &Yaml| {
        grouper.windows(b"k").find(|(window, _)| bounds(window) == *wanted).map(|(_, values)| values.is_some())
    };
    let all = |name: &str, check: fn(Option<bool>) -> bool| {
        expected[name].as_vec().into_iter().flatten().all(|each| check(find(each)))
    };
    // The file calls one of two windows that closed alike absent, and the other a tombstone. Neither holds values.
    all("present", |found| found == Some(true))
        && all("absent", |found| found != Some(true))
        && all("tombstone", |found| found == Some(false))
}

fn play(case: &Yaml) -> Result<(), String> {
    let (window_fn, strategy) = windowing(case);
    let (mut grouper, mut outputs) = (Grouper::new(strategy, None), Vec::<Output>::new());
    let mut clocks = Clocks { watermark: time::MIN, processing: 0, synchronized: 0 };
    for step in case["transcript"].as_vec().expect("a transcript") {
        if let Some(expected) = step["expect"].as_vec() {
            for wanted in expected {
                let fits = |output: &Output| {
                    output.iter().all(|(name, value)| wanted[*name].is_badvalue() || wanted[*name] == *value)
                };
                outputs.remove(
                    outputs.iter().position(fits).ok_or(format!("Unmatched output {wanted:?} in {outputs:?}"))?,
                );
            }
            continue;
        }
        if !outputs.is_empty() {
            break;
        }
        if !state_matches(&grouper, &step["state"]) {
            return Err(format!("Wrong state at {step:?}"));
        }
        clocks.watermark = step["watermark"].as_i64().unwrap_or(clocks.watermark);
        for timestamp in step["input"].as_vec().into_iter().flatten().filter_map(Yaml::as_i64) {
            let mut add = |window| grouper.add(b"k", window, &[timestamp as u8], timestamp, &clocks);
            match window_fn {
                Some(window_fn) => window_fn.assign(timestamp, add),
                None => add(Window::Global),
            }
        }
        grouper.fire(&clocks, |fired| {
            outputs.push(describe(&fired));
            true
        });
    }
    if outputs.is_empty() { Ok(()) } else { Err(format!("Unexpected output {outputs:?}")) }
}

#[test]
fn trigger_transcripts() {
    let beam = std::env::var("SPONGE_BEAM_DIR").expect("SPONGE_BEAM_DIR names the apache_beam package");
    let text =
        std::fs::read_to_string(format!("{beam}/testing/data/trigger_transcripts.yaml")).expect("the transcripts");
    // One case relies on PyYAML, which needs no space there.
    let cases = YamlLoader::load_from_str(&text.replace("values:[", "values: [")).expect("YAML");
    let portable: Vec<_> =
        cases.iter().filter(|case| case["timestamp_combiner"].as_str() != Some(UNPORTABLE)).collect();
    assert_eq!((cases.len(), portable.len()), (18, 17));
    for case in portable {
        match (play(case), case["error"].as_str()) {
            (Ok(()), None) => {}
            (Err(error), Some(expected)) if error.starts_with(expected) => {}
            (result, expected) => panic!("{:?} gave {result:?}; expected error: {expected:?}", case["name"]),
        }
    }
}
