//! Fetches the events of each `TestStream` that names a service instead of listing them.

use std::time::Duration;

use anyhow::{Context, Result};
use prost::Message;
use sponge_proto::interactive_api::EventsRequest;
use sponge_proto::interactive_api::test_stream_service_client::TestStreamServiceClient;
use sponge_proto::pipeline::test_stream_payload::{Event, event::Event as Kind};
use sponge_proto::pipeline::{Pipeline, TestStreamPayload};
use sponge_proto::urns::transform;
use tonic::Status;

/// The events are part of the plan, so their stream has to end.
const PATIENCE: Duration = Duration::from_secs(30);

pub async fn fetch_events(pipeline: &mut Pipeline) -> Result<(), Status> {
    for stream in pipeline.components.iter_mut().flat_map(|components| components.transforms.values_mut()) {
        let Some(spec) = stream.spec.as_mut().filter(|spec| spec.urn == transform::TESTSTREAM) else { continue };
        // The planner reports a payload that cannot be read.
        let Ok(mut payload) = TestStreamPayload::decode(&*spec.payload) else { continue };
        let Some(endpoint) = payload.endpoint.take().filter(|endpoint| !endpoint.url.is_empty()) else { continue };
        let fetched =
            tokio::time::timeout(PATIENCE, events(&endpoint.url, stream.outputs.keys().cloned().collect())).await;
        payload.events = fetched.context("the events do not end").flatten().map_err(|error| {
            Status::failed_precondition(format!(
                "{:?} cannot get its events from {:?}: {error:#}",
                stream.unique_name, endpoint.url
            ))
        })?;
        spec.payload = payload.encode_to_vec().into();
    }
    Ok(())
}

async fn events(url: &str, output_ids: Vec<String>) -> Result<Vec<Event>> {
    let mut client =
        TestStreamServiceClient::connect(format!("http://{url}")).await?.max_decoding_message_size(usize::MAX);
    let (mut stream, mut events) = (client.events(EventsRequest { output_ids }).await?.into_inner(), Vec::new());
    while let Some(event) = stream.message().await? {
        events.push(in_millis(event));
    }
    Ok(events)
}

/// The service counts in microseconds, and a payload in milliseconds.
fn in_millis(mut event: Event) -> Event {
    let convert = |time: &mut i64| *time = time.div_euclid(1000);
    match &mut event.event {
        Some(Kind::WatermarkEvent(advance)) => convert(&mut advance.new_watermark),
        Some(Kind::ProcessingTimeEvent(advance)) => convert(&mut advance.advance_duration),
        Some(Kind::ElementEvent(add)) => add.elements.iter_mut().for_each(|element| convert(&mut element.timestamp)),
        None => {}
    }
    event
}
