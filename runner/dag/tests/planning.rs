//! The printed DAG after each pass, and the planner's answer to damaged pipelines.
#![allow(clippy::unwrap_used)]

use prost::Message;
use sponge_dag::{PlanError, dag_after, plan, step_names};
use sponge_proto::pipeline as pb;
use sponge_proto::urns::{SDK_BASE_PREFIX, coder, env, side_input, transform, window_fn};

fn spec(urn: &str, payload: impl Message) -> Option<pb::FunctionSpec> {
    Some(pb::FunctionSpec { urn: urn.into(), payload: payload.encode_to_vec().into() })
}

/// Builds a pipeline in which each transform's one output has the transform's name.
#[derive(Default)]
struct Builder {
    parts: pb::Components,
    roots: Vec<String>,
}

impl Builder {
    fn coder(&mut self, id: &str, urn: &str, components: &[&str]) {
        let component_coder_ids = components.iter().map(|&id| id.into()).collect();
        self.parts.coders.insert(id.into(), pb::Coder { spec: spec(urn, ()), component_coder_ids });
    }

    fn windowing(&mut self, id: &str, window_fn: Option<pb::FunctionSpec>) {
        let strategy = pb::WindowingStrategy { window_fn, window_coder_id: id.into(), ..Default::default() };
        self.parts.windowing_strategies.insert(id.into(), strategy);
    }

    fn add(&mut self, name: &str, spec: Option<pb::FunctionSpec>, inputs: &[&str], [coder, windowing]: [&str; 2]) {
        let output =
            pb::PCollection { coder_id: coder.into(), windowing_strategy_id: windowing.into(), ..Default::default() };
        let transform = pb::PTransform {
            unique_name: name.into(),
            spec,
            inputs: inputs.iter().map(|&input| (input.into(), input.into())).collect(),
            outputs: [("out".into(), name.into())].into(),
            environment_id: "sdk".into(),
            ..Default::default()
        };
        self.parts.pcollections.insert(name.into(), output);
        self.parts.transforms.insert(name.into(), transform);
        self.roots.push(name.into());
    }
}

/// Has work for every pass.
fn pipeline() -> pb::Pipeline {
    let mut b = Builder::default();
    b.parts.environments.insert("sdk".into(), pb::Environment { urn: env::DEFAULT.into(), ..Default::default() });
    b.coder("bytes", coder::BYTES, &[]);
    b.coder("object", "example:coder:object:v1", &[]);
    b.coder("pair", coder::KV, &["bytes", "object"]);
    b.coder("global", coder::GLOBAL_WINDOW, &[]);
    b.coder("interval", coder::INTERVAL_WINDOW, &[]);
    let minute = Some(prost_types::Duration { seconds: 60, nanos: 0 });
    let fixed = spec(window_fn::FIXED, pb::FixedWindowsPayload { size: minute, offset: None });
    b.windowing("global", spec(window_fn::GLOBAL, ()));
    b.windowing("interval", fixed.clone());

    let pardo = |payload: pb::ParDoPayload| spec(transform::PARDO, payload);
    let combine = pb::CombinePayload { combine_fn: None, accumulator_coder_id: "object".into() };
    let side = pb::SideInput { access_pattern: spec(side_input::ITERABLE, ()), ..Default::default() };
    let pairs = ["pair", "global"];
    b.add("Start", spec(transform::IMPULSE, ()), &[], ["bytes", "global"]);
    b.add(
        "Read",
        pardo(pb::ParDoPayload { restriction_coder_id: "object".into(), ..Default::default() }),
        &["Start"],
        ["object", "global"],
    );
    b.add("Spread", spec(transform::RESHUFFLE, ()), &["Read"], pairs);
    b.add("Extra", pardo(Default::default()), &["Start"], pairs);
    b.add("Both", spec(transform::FLATTEN, ()), &["Spread", "Extra"], pairs);
    b.add("Total", spec(transform::COMBINE_PER_KEY, combine), &["Both"], pairs);
    b.add(
        "Share",
        pardo(pb::ParDoPayload { side_inputs: [("Total".into(), side)].into(), ..Default::default() }),
        &["Spread", "Total"],
        pairs,
    );
    b.add(
        "Minutes",
        spec(transform::WINDOW_INTO, pb::WindowIntoPayload { window_fn: fixed }),
        &["Share"],
        ["pair", "interval"],
    );
    b.add("Group", spec(transform::GROUP_BY_KEY, ()), &["Minutes"], ["object", "interval"]);
    pb::Pipeline { components: Some(b.parts), root_transform_ids: b.roots, ..Default::default() }
}

/// The same with a source that does not end, and an SDK that a function can start.
fn stream() -> pb::Pipeline {
    let mut pipeline = pipeline();
    let parts = pipeline.components.as_mut().unwrap();
    parts.environments.get_mut("sdk").unwrap().capabilities.push(format!("{SDK_BASE_PREFIX}python"));
    let parse = pb::PTransform {
        unique_name: "Parse".into(),
        outputs: [("out".into(), "Parse".into())].into(),
        spec: parts.transforms["Extra"].spec.clone(),
        ..parts.transforms["Spread"].clone()
    };
    parts.transforms.insert("Parse".into(), parse);
    parts.pcollections.insert("Parse".into(), parts.pcollections["Spread"].clone());
    parts.transforms.get_mut("Spread").unwrap().inputs = [("Parse".into(), "Parse".into())].into();
    for (_, collection) in parts.pcollections.iter_mut().filter(|(id, _)| !["Start", "Extra"].contains(&id.as_str())) {
        collection.set_is_bounded(pb::is_bounded::Enum::Unbounded);
    }
    pipeline.root_transform_ids.push("Parse".into());
    pipeline
}

#[test]
fn each_pass_leaves_its_mark() {
    for step in step_names() {
        let pipeline = if step.starts_with("insert-") { stream() } else { pipeline() };
        insta::assert_snapshot!(step, dag_after(&pipeline, Some(step)).unwrap());
    }
    insta::assert_snapshot!("graphviz", dag_after(&pipeline(), None).unwrap().to_dot());
}

#[test]
fn a_damaged_pipeline_is_planned_or_refused_but_breaks_no_pass() {
    let (mut planned, mut refused) = (0, 0);
    for seed in 0..20_000 {
        let (mut rng, mut pipeline) =
            (fastrand::Rng::with_seed(seed), if seed % 2 == 0 { pipeline() } else { stream() });
        let parts = pipeline.components.as_mut().unwrap();
        let (names, coders): (Vec<_>, Vec<_>) =
            (parts.transforms.keys().cloned().collect(), parts.coders.keys().cloned().collect());
        for _ in 0..rng.usize(1..4) {
            let [name, other] = [(); 2].map(|()| rng.choice(&names).unwrap().clone());
            let [coder, part] = [(); 2].map(|()| rng.choice(&coders).unwrap().clone());
            let spec = parts.transforms[&other].spec.clone();
            let (transform, output) =
                (parts.transforms.get_mut(&name).unwrap(), parts.pcollections.get_mut(&name).unwrap());
            match rng.u8(..11) {
                0 => transform.spec = spec,
                1 => drop(transform.inputs.pop_first()),
                2 => drop(transform.inputs.insert("more".into(), other)),
                3 => transform.inputs = [("in".into(), other)].into(),
                4 => transform.outputs.clear(),
                5 => transform.subtransforms.push(other),
                6 => transform.environment_id.clear(),
                7 => output.coder_id = coder,
                8 => output.windowing_strategy_id = coder,
                9 => output.set_is_bounded(pb::is_bounded::Enum::Unbounded),
                _ => parts.coders.get_mut(&coder).unwrap().component_coder_ids.push(part),
            }
        }
        match plan(&pipeline, true) {
            Ok(_) => planned += 1,
            Err(PlanError::Internal(fault)) => panic!("seed {seed}: {fault}"),
            Err(_) => refused += 1,
        }
    }
    assert!(planned > 1000 && refused > 1000, "{planned} planned, {refused} refused");
}
