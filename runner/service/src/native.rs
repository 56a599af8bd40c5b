//! The native transforms of this program.

use std::sync::LazyLock;

use sponge_native::Catalog;
pub use sponge_native::is_merged;
use sponge_proto::expansion_api::{DiscoverSchemaTransformResponse, ExpansionRequest, ExpansionResponse};
use sponge_proto::pipeline::Pipeline;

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

/// Has the workers of this process run native transforms.
pub fn provide() {
    sponge_sdk_host::provide_native(|slots, space| sponge_native::executor(&CATALOG, slots, space));
    sponge_native::provide_operators(|| &CATALOG);
}
