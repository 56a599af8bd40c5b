//! Routes what an SDK sends on its data stream to the bundle that it belongs to.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use sponge_plan::Function;
use sponge_proto::fn_api::Elements;
use tokio::sync::{Semaphore, mpsc};

use crate::{Event, StateAccess};

/// Where the server sends what belongs to a bundle.
pub(crate) struct Route {
    pub function: Arc<Function>,
    events: mpsc::UnboundedSender<Event>,
    pub state: Option<Arc<dyn StateAccess>>,
    /// Gains a permit for each output stream that ends.
    pub ended: Semaphore,
}

impl Route {
    pub fn new(
        function: Arc<Function>,
        events: mpsc::UnboundedSender<Event>,
        state: Option<Arc<dyn StateAccess>>,
    ) -> Self {
        Self { function, events, state, ended: Semaphore::new(0) }
    }

    pub fn report(&self, event: Event) {
        let _ = self.events.send(event);
    }

    fn output(&self, stream: Option<usize>, bytes: Bytes, is_last: bool, event: fn(usize, Bytes) -> Event) {
        let Some(stream) = stream else { return };
        if !bytes.is_empty() {
            self.report(event(stream, bytes));
        }
        self.ended.add_permits(is_last.into());
    }
}

/// Hands output to the bundles that it belongs to. That of an abandoned bundle is dropped.
pub(crate) fn deliver(routes: &HashMap<String, Arc<Route>>, elements: Elements) {
    for data in elements.data {
        if let Some(route) = routes.get(&data.instruction_id) {
            let sink = route.function.sinks.iter().position(|sink| *sink == data.transform_id);
            route.output(sink, data.data, data.is_last, |sink, bytes| Event::Data { sink, bytes });
        }
    }
    for timers in elements.timers {
        if let Some(route) = routes.get(&timers.instruction_id) {
            let family = route.function.timer_families.iter().position(|(_, id)| *id == timers.timer_family_id);
            route.output(family, timers.timers, timers.is_last, |family, bytes| Event::Timers { family, bytes });
        }
    }
}
