//! Hands rows to a sink in an order that does not depend on how they arrived.

use anyhow::Result;
use sponge_native::{Context, Graph, Outputs, Stream};
use sponge_rows::Frame;

use super::gate::{self, Gate};
use super::{Machine, Order, Ready};
use crate::Exprs;

struct Release<F>(F);

impl<F: Fn(&[u8], &Frame, &mut Context<'_>) -> Result<()> + Send + Sync + 'static> Machine for Release<F> {
    fn advance(&self, ready: &Ready, context: &mut Context<'_>) -> Result<Vec<Vec<u32>>> {
        if !ready.order.is_empty() {
            self.0(&ready.shard, &ready.inputs[0].rows, context)?;
        }
        Ok(vec![Vec::new()])
    }
}

/// Calls `sink`, which keeps a `bag`, with each shard's rows as the watermark passes them. `packs` holds the `rows`.
pub fn behind_barrier(
    graph: &mut Graph<'_>,
    [rows, packs]: [&Stream; 2],
    bag: &str,
    sink: impl Fn(&[u8], &Frame, &mut Context<'_>) -> Result<()> + Send + Sync + 'static,
) -> Result<Outputs> {
    let order = Order { inputs: vec![rows.clone()], keys: vec![Exprs::default()], ties: vec![Exprs::default()] };
    let bags = [&gate::BAGS[..], &[bag]].concat();
    graph.keyed("Release", packs, (&bags, false), &[], Gate { order, machine: Box::new(Release(sink)) })
}
