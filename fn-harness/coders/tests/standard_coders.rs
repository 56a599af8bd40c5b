//! Checks the coders against `standard_coders.yaml` from the installed Beam SDK.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;

use sponge_coders::{
    DecodeError, ElementCodec, Header, Pane, Reader, Shape, TimerCodec, Timing, Window, WindowCodec, put_varint,
};
use sponge_proto::urns::coder;
use yaml_rust2::{Yaml, YamlLoader};

/// The file spells bytes as the code points below 256.
fn bytes(text: &Yaml) -> Vec<u8> {
    text.as_str().unwrap_or_default().chars().map(|c| u8::try_from(c).unwrap()).collect()
}

fn shape(spec: &Yaml) -> Shape {
    let components: Vec<_> = spec["components"].as_vec().into_iter().flatten().map(shape).collect();
    Shape::of(spec["urn"].as_str().unwrap(), &bytes(&spec["payload"]), &components)
        .unwrap_or_else(|| panic!("no shape for {spec:?}"))
}

/// Every coder's examples in the nested context, the only one that the Fn API uses.
fn examples() -> Vec<(Yaml, Vec<u8>, Yaml)> {
    let beam =
        std::env::var("SPONGE_BEAM_DIR").expect("SPONGE_BEAM_DIR names the apache_beam folder; `make test` sets it");
    let text = std::fs::read_to_string(format!("{beam}/portability/api/standard_coders.yaml")).unwrap();
    let mut found = Vec::new();
    for case in YamlLoader::load_from_str(&text).unwrap() {
        if case["nested"].as_bool() != Some(false) {
            let examples = case["examples"].as_hash().unwrap();
            found
                .extend(examples.iter().map(|(encoded, value)| (case["coder"].clone(), bytes(encoded), value.clone())));
        }
    }
    found
}

fn examples_of(urn: &str) -> Vec<(Yaml, Vec<u8>, Yaml)> {
    let found: Vec<_> = examples().into_iter().filter(|(spec, ..)| spec["urn"].as_str() == Some(urn)).collect();
    assert!(!found.is_empty(), "no examples of {urn}");
    found
}

fn window(value: &Yaml) -> Window {
    match (value["end"].as_i64(), value["span"].as_i64()) {
        (Some(end), Some(span)) => Window::Interval { end, start: end - span },
        _ => Window::Global,
    }
}

fn window_codec(spec: &Yaml) -> WindowCodec {
    if spec["urn"].as_str() == Some(coder::GLOBAL_WINDOW) { WindowCodec::Global } else { WindowCodec::Interval }
}

fn check_pane(encoded: &[u8], value: &Yaml) {
    let timing = match value["timing"].as_str().unwrap() {
        "EARLY" => Timing::Early,
        "ON_TIME" => Timing::OnTime,
        "LATE" => Timing::Late,
        _ => Timing::Unknown,
    };
    let expected = Pane {
        first: value["is_first"].as_bool().unwrap(),
        last: value["is_last"].as_bool().unwrap(),
        timing,
        index: value["index"].as_i64().unwrap(),
        on_time_index: value["on_time_index"].as_i64().unwrap(),
    };
    assert_eq!(Pane::read(&mut Reader::new(encoded)), Ok(expected));
    let mut written = Vec::new();
    expected.write(&mut written);
    assert_eq!(written, encoded);
}

#[test]
fn every_example_ends_where_its_bytes_do() {
    let mut urns = BTreeSet::new();
    for (spec, encoded, _) in examples() {
        let followed = [&encoded[..], b"next"].concat();
        assert_eq!(shape(&spec).take(&mut Reader::new(&followed)), Ok(&encoded[..]), "{spec:?}");
        for cut in 0..encoded.len() {
            assert_eq!(shape(&spec).skip(&mut Reader::new(&encoded[..cut])), Err(DecodeError::Truncated), "{spec:?}");
        }
        urns.insert(spec["urn"].as_str().unwrap().to_owned());
    }
    assert!(urns.len() >= 17, "{urns:?}");
}

#[test]
fn varints_match() {
    for (_, encoded, value) in examples_of(coder::VARINT) {
        let (value, mut written) = (value.as_i64().unwrap(), Vec::new());
        put_varint(&mut written, value);
        assert_eq!((Reader::new(&encoded).varint(), &written), (Ok(value), &encoded));
    }
}

#[test]
fn interval_windows_match() {
    for (_, encoded, value) in examples_of(coder::INTERVAL_WINDOW) {
        let mut written = Vec::new();
        window(&value).write(&mut written);
        assert_eq!((WindowCodec::Interval.read(&mut Reader::new(&encoded)), &written), (Ok(window(&value)), &encoded));
    }
}

#[test]
fn windowed_values_match() {
    for (spec, encoded, value) in examples_of(coder::WINDOWED_VALUE) {
        let (windows, shape) = (window_codec(&spec["components"][1]), shape(&spec["components"][0]));
        let codec = ElementCodec { header: Header::Full, window: windows, key: Shape::Fixed(0), value: shape };
        let mut written = Vec::new();
        let read = codec.read_all(&encoded, |row| {
            let mut found = Vec::new();
            windows.for_each(row.windows, |window| found.push(window));
            assert_eq!(found, value["windows"].as_vec().unwrap().iter().map(window).collect::<Vec<_>>());
            assert_eq!(Some(row.timestamp), value["timestamp"].as_i64());
            assert_eq!(Reader::new(row.value).varint().ok(), value["value"].as_i64());
            check_pane(row.pane, &value["pane"]);
            row.write(&mut written);
        });
        assert_eq!((read, written), (Ok(()), encoded));
    }
}

#[test]
fn timers_match() {
    for (spec, encoded, value) in examples_of(coder::TIMER) {
        let codec = TimerCodec { key: shape(&spec["components"][0]), window: window_codec(&spec["components"][1]) };
        let [timer] = &codec.read_all(&encoded).unwrap()[..] else { panic!("not one timer") };
        assert_eq!(*timer.tag, bytes(&value["dynamicTimerTag"]));
        assert_eq!(timer.firing.as_ref().map(|firing| firing.at), value["fireTimestamp"].as_i64());
        assert_eq!(timer.firing.as_ref().map(|firing| firing.hold), value["holdTimestamp"].as_i64());
        let mut written = Vec::new();
        timer.write(&mut written);
        assert_eq!(written, encoded);
    }
}
