//! The transforms `sql`, `functor` and `split`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use arrow::array::BooleanArray;
use arrow::compute::{not, or};
use sponge_native::{Form, Graph, Outputs, Transform, config, each};

use crate::{Scope, plans, query};

config! {
    /// Runs a query on each window. One input is the table PCOLLECTION; several are tables named by their tags.
    Sql {
        /// A SELECT statement in DataFusion's dialect.
        query: String,
    }
}

impl Transform for Sql {
    fn build(self, graph: &mut Graph<'_>) -> Result<Outputs> {
        let mut tables = graph.inputs()?;
        if let [(_, only)] = &tables[..] {
            tables.push(("PCOLLECTION".into(), only.clone()));
            tables.dedup_by(|a, b| a.0 == b.0);
        }
        Ok(query::build(graph, plans::parse_query(&self.query, &tables)?, &tables)?.into_outputs())
    }
}

config! {
    /// Filters rows and computes columns.
    Functor {
        /// The columns of the output, as expressions. `*` stands for those of the input, and is the default.
        select: Option<Vec<String>>,
        /// The condition that a row of the input must meet.
        filter: Option<String>,
        /// An expression for a new event time. In a stream it must not be earlier than the old one.
        timestamp: Option<String>,
    }
}

impl Transform for Functor {
    fn build(self, graph: &mut Graph<'_>) -> Result<Outputs> {
        let input = graph.input()?;
        let scope = Scope::of(input.schema())?;
        let select = scope.list(&self.select.unwrap_or_else(|| vec!["*".into()]))?;
        let filter = self.filter.map(|text| scope.predicate(&text)).transpose()?;
        let time = self.timestamp.map(|text| scope.time(&text)).transpose()?;
        ensure!(time.is_none() || input.is_global(), "it can set a timestamp only before rows are put into windows");
        let form = Form::Rows(select.fields.clone());
        let step = each(move |mut frame, context| {
            if let Some(filter) = &filter {
                frame = frame.filter(&filter.test(&frame)?)?;
            }
            let columns = select.evaluate(&frame)?;
            if let Some(time) = &time {
                frame = time.stamp(frame)?;
            }
            context.emit(frame.with(columns))
        });
        Ok(graph.map("Select", &input, form, step)?.into_outputs())
    }
}

config! {
    /// Sends each row to every output whose condition it meets.
    Split {
        /// The condition for each output, by its name.
        outputs: BTreeMap<String, String>,
        /// The name of an output for the rows that meet none.
        otherwise: Option<String>,
    }
}

impl Transform for Split {
    fn build(self, graph: &mut Graph<'_>) -> Result<Outputs> {
        ensure!(!self.outputs.is_empty(), "it has no outputs");
        let input = graph.input()?;
        let scope = Scope::of(input.schema())?;
        let routes = self.outputs.iter().map(|(name, text)| Ok((name.clone(), scope.predicate(text)?)));
        let (routes, otherwise) = (routes.collect::<Result<Vec<_>>>()?, self.otherwise.clone());
        let step = each(move |frame, context| {
            let mut routed = BooleanArray::from(vec![false; frame.len()]);
            for (name, condition) in &routes {
                let meets = condition.test(&frame)?;
                routed = or(&routed, &meets)?;
                context.emit_to(name, frame.filter(&meets)?)?;
            }
            let Some(name) = &otherwise else { return Ok(()) };
            context.emit_to(name, frame.filter(&not(&routed)?)?)
        });
        let forms =
            Vec::from_iter(self.outputs.keys().chain(&self.otherwise).map(|name| (name.as_str(), input.form())));
        graph.apply("Route", &input, &forms, step)
    }
}
