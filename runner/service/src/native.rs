//! The native transforms of this program.

use std::sync::{Arc, LazyLock};

use sponge_native::Catalog;
pub use sponge_native::is_merged;
use sponge_proto::expansion_api::{DiscoverSchemaTransformResponse, ExpansionRequest, ExpansionResponse};
use sponge_proto::pipeline::Pipeline;
use sponge_sdk_host::Executor;
use sponge_state::Space;

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    let mut catalog = Catalog::default();
    sponge_native::register(&mut catalog);
    sponge_sql::register(&mut catalog);
    sponge_connectors::register(&mut catalog);
    catalog
});

pub fn discover() -> DiscoverSchemaTransformResponse {
    CATALOG.discover()
}

pub fn expand(request: ExpansionRequest) -> ExpansionResponse {
    sponge_native::expand(&CATALOG, request)
}

/// Returns what has become of each query.
pub fn merge_queries(pipeline: &mut Pipeline) -> anyhow::Result<Vec<String>> {
    sponge_native::with_deep_stack(|| Ok(sponge_sql::merge(&CATALOG, pipeline)))
}

pub fn executor(slots: usize, space: Arc<Space>) -> Arc<dyn Executor> {
    sponge_native::executor(&CATALOG, slots, space)
}
