//! The native transforms of this program.

use std::sync::{Arc, LazyLock};

use sponge_native::Catalog;
use sponge_proto::expansion_api::{DiscoverSchemaTransformResponse, ExpansionRequest, ExpansionResponse};
use sponge_sdk_host::Executor;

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

pub fn executor(slots: usize) -> Arc<dyn Executor> {
    sponge_native::executor(&CATALOG, slots)
}
