//! Hands rows to a sink in an order that does not depend on how they arrived.

use anyhow::Result;

use super::gate::{self, Gate};
use super::sort::sort;
use super::{Machine, Order, Ready};
use crate::expand::{Graph, Outputs, Stream};
use crate::frame::Frame;
use crate::run::Context;
use crate::sql::Exprs;

/// All rows of `frames`, by time and then by their values.
pub(crate) fn sorted(frames: &[Frame]) -> Result<Vec<Frame>> {
    if frames.is_empty() {
        return Ok(Vec::new());
    }
    Ok(sort(&Frame::concat(frames)?, &Exprs::default())?.chunks().collect())
}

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
pub(crate) fn behind_barrier(
    graph: &mut Graph<'_>,
    [rows, packs]: [&Stream; 2],
    bag: &str,
    sink: impl Fn(&[u8], &Frame, &mut Context<'_>) -> Result<()> + Send + Sync + 'static,
) -> Result<Outputs> {
    let order = Order { inputs: vec![rows.clone()], keys: vec![Exprs::default()], ties: vec![Exprs::default()] };
    let bags = [&gate::BAGS[..], &[bag]].concat();
    graph.keyed("Release", packs, (&bags, false), &[], Gate { order, machine: Box::new(Release(sink)) })
}
