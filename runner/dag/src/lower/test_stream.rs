//! Lowers the events of a `TestStream`.

use sponge_coders::{BatchBuilder, Pane, Reader, Row, Window, WindowCodec, put_prefixed, time};
use sponge_plan::TestEvent;
use sponge_proto::pipeline::TestStreamPayload;
use sponge_proto::pipeline::test_stream_payload::{TimestampedElement, event::Event};
use sponge_proto::urns::coder;

use super::Lowering;
use crate::PlanError;
use crate::error::malformed;
use crate::graph::Vertex;

impl Lowering<'_> {
    pub(super) fn test_stream(
        &mut self,
        vertex: &Vertex,
        stream: &TestStreamPayload,
    ) -> Result<Vec<TestEvent>, PlanError> {
        let fault = |fault: &str| malformed!("TestStream {:?} {fault}", vertex.name);
        let output = |tag: &str| {
            let find = |tag: &str| vertex.outputs.iter().position(|port| port.tag == tag);
            let main = || find("None").or((vertex.outputs.len() == 1).then_some(0));
            find(tag).or_else(main).ok_or_else(|| fault(&format!("has no output {tag:?}")))
        };
        if vertex.outputs.iter().any(|port| self.dag.windowing(port.collection).codec != WindowCodec::Global) {
            return Err(fault("is not in the global window"));
        }
        let mut events = Vec::new();
        for event in stream.events.iter().filter_map(|event| event.event.as_ref()) {
            events.push(match event {
                Event::ProcessingTimeEvent(advance) => TestEvent::ProcessingTime { by: advance.advance_duration },
                Event::WatermarkEvent(advance) => {
                    let to = if advance.new_watermark >= time::MAX { time::END } else { advance.new_watermark };
                    TestEvent::Watermark { output: output(&advance.tag)?, to }
                }
                Event::ElementEvent(add) => {
                    let output = output(&add.tag)?;
                    let batches = self.test_elements(vertex, output, stream, &add.elements);
                    TestEvent::Elements {
                        output,
                        batches: batches.ok_or_else(|| fault("has an element that its coder cannot read"))?,
                    }
                }
            });
        }
        Ok(events)
    }

    fn test_elements(
        &mut self,
        vertex: &Vertex,
        output: usize,
        stream: &TestStreamPayload,
        elements: &[TimestampedElement],
    ) -> Option<Vec<sponge_coders::Batch>> {
        let wire = self.wire(vertex.outputs[output].collection);
        let coders = &self.dag.coders;
        let add_prefix = wire.coder != coders.named(&stream.coder_id) && coders.urn(wire.coder) == coder::LENGTH_PREFIX;
        let codec = &self.plan.channels[wire.channel].codec;
        let (mut builder, mut prefixed) = (BatchBuilder::default(), Vec::new());
        let mut batches = Vec::new();
        for element in elements {
            prefixed.clear();
            put_prefixed(&mut prefixed, &element.encoded_element);
            let reader = &mut Reader::new(if add_prefix { &prefixed } else { &element.encoded_element });
            let (key, value) = (codec.key.take(reader).ok()?, codec.value.take(reader).ok()?);
            let timestamp = element.timestamp;
            builder.push(Row { key, value, timestamp, windows: Window::GLOBAL_LIST, pane: Pane::NO_FIRING });
            if builder.is_full() {
                batches.extend(builder.finish());
            }
        }
        batches.extend(builder.finish());
        Some(batches)
    }
}
