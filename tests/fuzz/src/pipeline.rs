//! A submitted pipeline, through translation, every pass and lowering.

use prost::Message;
use sponge_dag::PlanError;
use sponge_proto::pipeline::{self as pb, state_spec::Spec, trigger};
use sponge_proto::urns::{SDK_BASE_PREFIX, coder, env, side_input, transform, window_fn};

/// A pipeline may be refused, but the planner must never blame itself.
pub fn parse(bytes: &[u8]) -> bool {
    let Ok(pipeline) = pb::Pipeline::decode(bytes) else { return false };
    match sponge_dag::plan(&pipeline, true) {
        Err(PlanError::Internal(fault)) => panic!("{fault}"),
        planned => planned.is_ok(),
    }
}

/// A batch and a stream.
pub fn seeds() -> Vec<Vec<u8>> {
    [true, false].map(|bounded| sample(bounded).encode_to_vec()).into()
}

fn spec(urn: &str, payload: impl Message) -> Option<pb::FunctionSpec> {
    Some(pb::FunctionSpec { urn: urn.into(), payload: payload.encode_to_vec().into() })
}

/// Has every kind of operator. Each id is one letter, so that one changed byte rewires it.
pub(crate) fn sample(bounded: bool) -> pb::Pipeline {
    let mut parts = pb::Components::default();
    let capabilities = vec![format!("{SDK_BASE_PREFIX}python")];
    parts
        .environments
        .insert("e".into(), pb::Environment { urn: env::DEFAULT.into(), capabilities, ..Default::default() });
    let coders = [
        ("a", coder::BYTES, ""),
        ("b", "object", ""),
        ("c", coder::KV, "ab"),
        ("d", coder::GLOBAL_WINDOW, ""),
        ("e", coder::INTERVAL_WINDOW, ""),
        ("f", coder::ITERABLE, "b"),
        ("g", coder::KV, "af"),
    ];
    for (id, urn, components) in coders {
        let component_coder_ids = components.chars().map(String::from).collect();
        parts.coders.insert(id.into(), pb::Coder { spec: spec(urn, ()), component_coder_ids });
    }
    let minute = Some(prost_types::Duration { seconds: 60, nanos: 0 });
    let fixed = spec(window_fn::FIXED, pb::FixedWindowsPayload { size: minute, offset: None });
    let counted =
        pb::Trigger { trigger: Some(trigger::Trigger::ElementCount(trigger::ElementCount { element_count: 2 })) };
    let windowings =
        [("a", spec(window_fn::GLOBAL, ()), "d", (!bounded).then_some(counted)), ("b", fixed.clone(), "e", None)];
    for (id, window_fn, coder, trigger) in windowings {
        let mut strategy =
            pb::WindowingStrategy { window_fn, trigger, window_coder_id: coder.into(), ..Default::default() };
        strategy.set_merge_status(pb::merge_status::Enum::NonMerging);
        strategy.set_output_time(pb::output_time::Enum::EndOfWindow);
        strategy.set_accumulation_mode(pb::accumulation_mode::Enum::Accumulating);
        parts.windowing_strategies.insert(id.into(), strategy);
    }

    let pardo = |payload: pb::ParDoPayload| spec(transform::PARDO, payload);
    let side = pb::SideInput { access_pattern: spec(side_input::ITERABLE, ()), ..Default::default() };
    let bag =
        pb::StateSpec { spec: Some(Spec::BagSpec(pb::BagStateSpec { element_coder_id: "b".into() })), protocol: None };
    let stateful = pb::ParDoPayload {
        state_specs: [("s".into(), bag)].into(),
        timer_family_specs: [("t".into(), Default::default())].into(),
        requires_time_sorted_input: true,
        ..Default::default()
    };
    let combine = pb::CombinePayload { combine_fn: None, accumulator_coder_id: "b".into() };
    let transforms = [
        ("a", spec(transform::IMPULSE, ()), "", "a", "a"),
        ("b", pardo(pb::ParDoPayload { restriction_coder_id: "b".into(), ..Default::default() }), "a", "c", "a"),
        ("c", spec(transform::RESHUFFLE, ()), "b", "c", "a"),
        ("d", spec(transform::FLATTEN, ()), "bc", "c", "a"),
        ("e", spec(transform::COMBINE_PER_KEY, combine), "d", "c", "a"),
        (
            "f",
            pardo(pb::ParDoPayload { side_inputs: [("e".into(), side)].into(), ..Default::default() }),
            "ce",
            "c",
            "a",
        ),
        ("g", pardo(stateful), "f", "c", "a"),
        ("h", spec(transform::WINDOW_INTO, pb::WindowIntoPayload { window_fn: fixed }), "g", "c", "b"),
        ("i", spec(transform::GROUP_BY_KEY, ()), "h", "g", "b"),
    ];
    for (id, spec, inputs, coder, windowing) in transforms {
        let mut output =
            pb::PCollection { coder_id: coder.into(), windowing_strategy_id: windowing.into(), ..Default::default() };
        if !bounded && id != "a" {
            output.set_is_bounded(pb::is_bounded::Enum::Unbounded);
        }
        let (inputs, outputs) =
            (inputs.chars().map(|it| (it.into(), it.into())).collect(), [("o".into(), id.into())].into());
        parts.pcollections.insert(id.into(), output);
        parts.transforms.insert(
            id.into(),
            pb::PTransform { spec, inputs, outputs, environment_id: "e".into(), ..Default::default() },
        );
    }
    let root_transform_ids = parts.transforms.keys().cloned().collect();
    pb::Pipeline { components: Some(parts), root_transform_ids, ..Default::default() }
}
