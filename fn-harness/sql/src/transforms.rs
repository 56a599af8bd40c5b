//! The transforms `sql`, `functor` and `split`.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::compute::{not, or};
use sponge_native::{Form, Graph, OUTPUT, Outputs, Transform, config, each};
use sponge_rows::Frame;

use crate::constant::with_a_scan;
use crate::failures::{ErrorOutput, naming_rows, sift};
use crate::plans::{table_names, tables_of};
use crate::{Scope, plans, query, screen};

config! {
    /// Runs a query on each window. One input is the table PCOLLECTION; several are tables named by their tags.
    Sql {
        /// A SELECT statement in DataFusion's dialect.
        query: String,
        /// The name of an output for the rows on which an expression fails. By default they fail the job.
        error_output: Option<String>,
    }
}

impl Transform for Sql {
    fn build(self, graph: &mut Graph<'_>) -> Result<Outputs> {
        let mut inputs = graph.inputs()?;
        let (count, tables) = (inputs.len(), tables_of(&inputs));
        let plan = with_a_scan(plans::parse_query(&self.query, &tables)?, &tables)?;
        let mut errors = None;
        if let Some(tag) = self.error_output {
            let (passed, failed) = screen::build(graph, &plan, inputs, |tag| table_names(tag, count), tag.clone())?;
            (inputs, errors) = (passed, Some((tag, failed)));
        }
        let mut outputs = query::build(graph, plan, &tables_of(&inputs))?.into_outputs();
        outputs.extend(errors);
        Ok(outputs)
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
        /// The name of an output for the rows on which an expression fails. By default they fail the job.
        error_output: Option<String>,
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
        let (form, fields) = (Form::Rows(select.fields.clone()), input.schema().fields().clone());
        let compute = move |mut frame: Frame| {
            if let Some(filter) = &filter {
                frame = frame.filter(&filter.test(&frame)?)?;
            }
            let columns = select.evaluate(&frame)?;
            if let Some(time) = &time {
                frame = time.stamp(frame)?;
            }
            anyhow::Ok(frame.with(columns))
        };
        let Some(tag) = self.error_output else {
            let step = each(move |frame, context| context.emit(naming_rows(frame, &fields, &compute)?));
            return Ok(graph.map("Select", &input, form, step)?.into_outputs());
        };
        let errors = ErrorOutput::new(tag.clone(), vec![(String::new(), fields)])?;
        let forms = [(OUTPUT, form), (tag.as_str(), errors.form())];
        let step = each(move |frame, context| {
            let (passed, failures) = sift(&frame, &compute)?;
            if !failures.is_empty() {
                context.emit_to(&errors.tag, errors.rows(0, failures)?)?;
            }
            passed.map_or(Ok(()), |rows| context.emit_to(OUTPUT, rows))
        });
        graph.apply("Select", &input, &forms, step)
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
        let fields = input.schema().fields().clone();
        let step = each(move |frame, context| {
            let verdicts = naming_rows(frame.clone(), &fields, |rows| {
                let tests = routes.iter().map(|(_, condition)| Ok(Arc::new(condition.test(&rows)?) as ArrayRef));
                Ok(rows.with(tests.collect::<Result<_>>()?))
            })?;
            let mut routed = BooleanArray::from(vec![false; frame.len()]);
            for ((name, _), meets) in routes.iter().zip(&verdicts.columns) {
                routed = or(&routed, meets.as_boolean())?;
                context.emit_to(name, frame.filter(meets.as_boolean())?)?;
            }
            let Some(name) = &otherwise else { return Ok(()) };
            context.emit_to(name, frame.filter(&not(&routed)?)?)
        });
        let forms =
            Vec::from_iter(self.outputs.keys().chain(&self.otherwise).map(|name| (name.as_str(), input.form())));
        graph.apply("Route", &input, &forms, step)
    }
}
