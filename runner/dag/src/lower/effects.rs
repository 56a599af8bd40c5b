//! The functions through which the runner asks an SDK for what only it can compute.
//!
//! Each maps one element in the global window to another. A leading key lets the caller match answers to questions.

use std::sync::Arc;

use prost::Message;
use sponge_coders::WindowCodec;
use sponge_plan::{Delimiter, EnvironmentId, Function};
use sponge_proto::pipeline as pb;
use sponge_proto::urns::{coder, transform, window_fn};
use sponge_windows::Strategy;

use super::Lowering;
use super::descriptor::FunctionBuilder;
use crate::coders::CoderId;
use crate::graph::{Call, Collection, CollectionId, Port, Role, Side, Vertex, Windowing, WindowingId};

impl Lowering<'_> {
    /// From a window of `main` to the window of the side input that it reads.
    pub(super) fn map_windows(&mut self, environment: EnvironmentId, main: CollectionId, side: &Side) -> Arc<Function> {
        let coders = [main, side.port.collection].map(|collection| {
            let window = self.window_coder(self.dag.collections[collection].windowing);
            self.numbered(window)
        });
        self.effect("MapWindows", &window_call(environment, transform::MAP_WINDOWS, &side.window_mapping), coders)
    }

    /// From a list of windows to those that stay as they are, and the merged ones, each with its parts.
    pub(super) fn merge_windows(&mut self, environment: EnvironmentId, windowing: WindowingId) -> Arc<Function> {
        let window = self.window_coder(windowing);
        let coders = &mut self.dag.coders;
        let windows = coders.make(coder::ITERABLE, &[window]);
        let merge = coders.make(coder::KV, &[window, windows]);
        let merges = coders.make(coder::ITERABLE, &[merge]);
        let answer = coders.make(coder::KV, &[windows, merges]);
        let coders = [self.numbered(windows), self.numbered(answer)];
        let window_fn = self.dag.windowings[windowing].proto.window_fn.clone().unwrap_or_default();
        self.effect("MergeWindows", &window_call(environment, transform::MERGE_WINDOWS, &window_fn), coders)
    }

    /// From a list of accumulators to one.
    pub(super) fn compact(&mut self, group: &Vertex, merge: &Call, accumulator: CoderId) -> Arc<Function> {
        let many = self.dag.coders.make(coder::ITERABLE, &[accumulator]);
        let coders = [self.numbered(many), self.numbered(accumulator)];
        self.effect(&group.name, merge, coders)
    }

    /// The coders of state are the DoFn's own, so no length can be added to them.
    pub(super) fn delimiter(&mut self, environment: EnvironmentId, value: CoderId) -> Delimiter {
        let coders = &mut self.dag.coders;
        if coders.delimited(value) == value {
            return Delimiter::Shape(coders.shape(value));
        }
        // As the first of a pair whose second has no bytes, a value is encoded as it is in state.
        let nothing = coders.make(coder::GLOBAL_WINDOW, &[]);
        let nested = coders.make(coder::KV, &[value, nothing]);
        let (bare, prefixed) = (coders.headless(nested), coders.make(coder::LENGTH_PREFIX, &[nested]));
        let prefixed = coders.make(coder::WINDOWED_VALUE, &[prefixed, nothing]);
        let values = self.global_collection(nested);
        let mut builder = FunctionBuilder::new(&self.dag, environment);
        builder.source(&self.dag, values, bare);
        builder.sink(&self.dag, values, prefixed);
        Delimiter::Sdk(builder.finish(&mut self.plan))
    }

    fn global_collection(&mut self, coder: CoderId) -> CollectionId {
        let (id, windowing) = (format!("sponge:collection:{}", self.dag.collections.len()), self.global_windowing());
        self.dag.collections.push(Collection { id, coder, windowing, bounded: true, home: None });
        self.dag.collections.len() - 1
    }

    fn numbered(&mut self, value: CoderId) -> CoderId {
        let number = self.dag.coders.make(coder::BYTES, &[]);
        self.dag.coders.make(coder::KV, &[number, value])
    }

    fn effect(&mut self, name: &str, call: &Call, coders: [CoderId; 2]) -> Arc<Function> {
        let [input, output] = coders.map(|coder| self.global_collection(coder));
        let window = self.dag.coders.make(coder::GLOBAL_WINDOW, &[]);
        let [asked, answered] = coders.map(|value| self.dag.coders.make(coder::WINDOWED_VALUE, &[value, window]));
        let (dag, mut builder) = (&self.dag, FunctionBuilder::new(&self.dag, call.environment));
        builder.source(dag, input, asked);
        builder.named_coders(dag, &call.coders);
        let (inputs, outputs) = ([Port::new("in", input)], [Port::new("out", output)]);
        builder.transform(dag, ["sponge:effect", name], call.spec.clone(), &inputs, &outputs);
        builder.sink(dag, output, answered);
        builder.finish(&mut self.plan)
    }

    fn global_windowing(&mut self) -> WindowingId {
        let proto = pb::WindowingStrategy {
            window_fn: Some(pb::FunctionSpec { urn: window_fn::GLOBAL.into(), ..Default::default() }),
            merge_status: pb::merge_status::Enum::NonMerging.into(),
            trigger: Some(pb::Trigger { trigger: Some(pb::trigger::Trigger::Default(Default::default())) }),
            accumulation_mode: pb::accumulation_mode::Enum::Discarding.into(),
            output_time: pb::output_time::Enum::EndOfWindow.into(),
            closing_behavior: pb::closing_behavior::Enum::EmitIfNonempty.into(),
            on_time_behavior: pb::on_time_behavior::Enum::FireAlways.into(),
            ..Default::default()
        };
        let (id, coder) = ("sponge:global".into(), self.dag.coders.make(coder::GLOBAL_WINDOW, &[]));
        let (strategy, codec) = (Strategy::default(), WindowCodec::Global);
        self.dag.windowings.push(Windowing { id, proto, strategy, codec, coder, environment: None });
        self.dag.windowings.len() - 1
    }
}

fn window_call(environment: EnvironmentId, urn: &str, function: &pb::FunctionSpec) -> Call {
    let spec = pb::FunctionSpec { urn: urn.into(), payload: function.encode_to_vec().into() };
    Call { environment, spec, coders: Vec::new(), role: Role::Plain, uses_local_files: false }
}
