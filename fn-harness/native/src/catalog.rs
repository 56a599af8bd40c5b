//! The native transforms that a program has, by their identifiers.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result};
use sponge_proto::expansion_api::{DiscoverSchemaTransformResponse, SchemaTransformConfig};

use crate::graph::Graph;
use crate::recipe::Member;
use crate::settings::{self, Described, Setting};
use crate::stream::Outputs;
use crate::table::{Table, TableSource};

/// The settings of a native transform, from which it builds itself.
pub trait Transform: serde::de::DeserializeOwned {
    /// Adds its steps to `graph`. This runs at expansion and again on each worker, and must add the same each time.
    fn build(self, graph: &mut Graph<'_>) -> Result<Outputs>;
}

/// Builds a transform from its settings as JSON.
type Build = fn(&str, &mut Graph<'_>) -> Result<Outputs>;

fn build<T: Transform>(json: &str, graph: &mut Graph<'_>) -> Result<Outputs> {
    settings::parse::<T>(json)?.build(graph)
}

/// Opens a table from the settings of a source as JSON, and what it has remembered.
type Open = fn(&str, &[u8]) -> Result<Option<Arc<dyn Table>>>;

fn open<T: TableSource>(json: &str, memo: &[u8]) -> Result<Option<Arc<dyn Table>>> {
    settings::parse::<T>(json)?.open(memo)
}

/// The transforms that can be expanded and run.
#[derive(Default)]
pub struct Catalog {
    builders: HashMap<String, Build>,
    listed: BTreeMap<String, SchemaTransformConfig>,
    tables: HashMap<String, Open>,
}

impl Catalog {
    /// Adds the schema transform `beam:schematransform:sponge:NAME:v1`, whose inputs and outputs have these tags.
    pub fn add<T: Transform + Described>(&mut self, name: &str, inputs: &[&str], outputs: &[&str]) {
        let identifier = format!("beam:schematransform:sponge:{name}:v1");
        let names = |tags: &[&str]| tags.iter().map(|&tag| tag.into()).collect();
        let described = SchemaTransformConfig {
            config_schema: Some(sponge_rows::schema_of(T::settings().into_iter().map(Setting::into_field).collect())),
            input_pcollection_names: names(inputs),
            output_pcollection_names: names(outputs),
            description: T::DESCRIPTION.trim().into(),
        };
        self.add_unlisted::<T>(&identifier);
        self.listed.insert(identifier, described);
    }

    /// Adds a transform that SDKs know by its URN, and that discovery does not list.
    pub fn add_unlisted<T: Transform>(&mut self, urn: &str) {
        self.builders.insert(urn.into(), build::<T>);
    }

    /// Lets queries scan the source `name` themselves.
    pub fn add_table<T: TableSource>(&mut self, name: &str) {
        self.tables.insert(name.into(), open::<T>);
    }

    /// The table that `member` reads, if a query can scan it.
    pub(crate) fn table(&self, member: &Member) -> Result<Option<Arc<dyn Table>>> {
        match (self.tables.get(member.kind()), &member.recipe.memo) {
            (Some(open), Some(memo)) => open(member.config(), memo),
            _ => Ok(None),
        }
    }

    /// The schema transforms on offer.
    pub fn discover(&self) -> DiscoverSchemaTransformResponse {
        DiscoverSchemaTransformResponse { schema_transform_configs: self.listed.clone(), error: String::new() }
    }

    pub(crate) fn builder(&self, identifier: &str) -> Result<Build> {
        let unknown = || format!("Sponge has no transform {identifier:?}. Discovery lists those that it has");
        self.builders.get(identifier).copied().with_context(unknown)
    }
}
