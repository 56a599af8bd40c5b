//! Groups the rows of a query in Beam's windows, and fires their panes.
//!
//! Each [branch](Branch) sends its rows, or its partial aggregates, to one operator. That has two forms, as the engine's
//! group does: one for windows that fire once, and one that runs the trigger of each key in each window.

mod feed;
mod sender;
mod single_pane;
mod triggered;

use std::sync::Arc;

use anyhow::{Context as _, Result};
use sponge_coders::{Pack, Window};
use sponge_native::{Form, Graph, NativeOperator, Partition, Stream};
use sponge_operator::NativeSpec;
use sponge_rows::Frame;
use sponge_windows::Strategy;

use self::feed::Sent;
pub(crate) use self::feed::{Division, Feed};
pub(crate) use self::sender::Sender;
use self::single_pane::SinglePane;
use self::triggered::Triggered;
use crate::Rowwise;

/// The operator of a query.
pub(crate) struct Panes {
    /// One for each branch.
    feeds: Vec<Arc<Feed>>,
    /// For a query that is one `GROUP BY`, what turns the results of that into its output.
    top: Option<Rowwise>,
}

/// Adds a step with each of the `senders`' names, that feeds the operator from its input. Returns what they send.
pub(crate) fn send(graph: &mut Graph<'_>, senders: Vec<(String, &Stream, Arc<Feed>)>) -> Result<Stream> {
    let mut sent = Vec::new();
    for (number, (name, input, feed)) in senders.into_iter().enumerate() {
        sent.push(graph.map(&name, input, Form::Pairs, Sender::new(number, feed, input))?);
    }
    graph.flatten(&sent)
}

impl Panes {
    pub fn new(feeds: Vec<Arc<Feed>>, top: Option<Rowwise>) -> Self {
        Self { feeds, top }
    }

    fn feed(&self, input: usize) -> Result<&Feed> {
        Ok(self.feeds.get(input).context("the rows that were stored earlier are of another query")?)
    }

    fn receive(&self, input: usize, rows: Frame) -> Result<Sent> {
        self.feed(input)?.receive(rows)
    }
}

impl NativeOperator for Panes {
    fn partition(self: Arc<Self>, spec: &NativeSpec) -> Box<dyn Partition> {
        // With all of its input at hand, a window needs one pane whatever its trigger.
        let Strategy { merging, output_time, .. } = spec.strategy;
        let strategy = match spec.is_bounded {
            true => Strategy { merging, output_time, ..Strategy::default() },
            false => spec.strategy.clone(),
        };
        match strategy.fires_once() {
            true => Box::new(SinglePane::new(self, &spec.space)),
            false => Box::new(Triggered::new(self, strategy, &spec.space)),
        }
    }

    fn migrate(&self, input: usize, rows: Frame, windows: &[Window]) -> Result<Pack> {
        self.feed(input)?.migrate(input, rows, windows)
    }

    fn stored_columns(&self) -> String {
        Vec::from_iter(self.feeds.iter().map(|feed| format!("{} by {}", feed.codec, feed.key_codec))).join(" and ")
    }
}
