//! The primitives of a merged transform, whose collections are all bounded and in the global window.

use std::sync::Arc;

use anyhow::Result;
use sponge_proto::pipeline as pb;
use sponge_proto::urns::{native, side_input, transform};

use super::{Graph, Part, spec};
use crate::recipe::{Member, Recipe};
use crate::step::{OUTPUT, Step};
use crate::stream::{Form, Outputs, Stream};
use crate::table::Table;

/// Where a step stands in its graph.
pub struct Stage<'a> {
    /// Unique within the transform.
    pub name: String,
    /// Its main input.
    pub input: &'a Stream,
    /// Collections of pairs, which it waits for and may [read](crate::Context::read_side) whole.
    pub sides: Outputs,
    /// By tag.
    pub outputs: Vec<(String, Form)>,
    /// The files that it opens.
    pub path: Option<&'a str>,
}

impl Graph<'_> {
    /// The transforms that have been merged into this one. The first gives its output.
    pub fn members(&self) -> &[Member] {
        &self.recipe.members
    }

    /// The table of the member whose output has this id, if that is one.
    pub fn table(&self, output: &str) -> Option<Arc<dyn Table>> {
        self.tables.get(output).cloned()
    }

    /// Adds a step with any side inputs and outputs.
    pub fn stage(&mut self, stage: Stage<'_>, step: impl Step + 'static) -> Result<Outputs> {
        let Stage { name, input, sides, outputs, path } = stage;
        self.parts.insert(name.clone(), Part::Step(Arc::new(step)));
        let recipe = Recipe { step: name.clone(), path: path.map(Into::into), ..self.recipe.clone() };
        let whole = pb::SideInput { access_pattern: spec(side_input::ITERABLE, ()), ..Default::default() };
        let side_inputs = sides.iter().map(|(tag, _)| (tag.clone(), whole.clone())).collect();
        let payload = pb::ParDoPayload { do_fn: spec(native::STEP, recipe), side_inputs, ..Default::default() };

        let (like, forms) = (self.global(true)?, outputs.iter().map(|(tag, form)| (tag.as_str(), form.clone())));
        let inputs = std::slice::from_ref(input);
        let outputs = self.add(&name, spec(transform::PARDO, payload), inputs, &like, &Vec::from_iter(forms))?;
        if let Some(added) = self.components.transforms.get_mut(&self.id(&name)) {
            added.inputs.extend(sides.into_iter().map(|(tag, side)| (tag, side.id)));
        }
        Ok(outputs)
    }

    fn by_runner(&mut self, name: &str, urn: &str, inputs: &[Stream], form: Form) -> Result<Stream> {
        let like = self.global(true)?;
        Self::only(self.add(name, spec(urn, ()), inputs, &like, &[(OUTPUT, form)])?)
    }

    /// One collection of the pairs of all.
    pub fn union(&mut self, name: &str, pairs: &[Stream]) -> Result<Stream> {
        match pairs {
            [only] => Ok(only.clone()),
            _ => self.by_runner(name, transform::FLATTEN, pairs, Form::Pairs),
        }
    }

    /// Brings the values of each key together.
    pub fn shuffle(&mut self, name: &str, pairs: &Stream) -> Result<Stream> {
        self.by_runner(name, transform::GROUP_BY_KEY, std::slice::from_ref(pairs), Form::Groups)
    }

    /// Spreads byte strings over the workers.
    pub fn spread(&mut self, name: &str, bytes: &Stream) -> Result<Stream> {
        self.by_runner(name, transform::REDISTRIBUTE_ARBITRARILY, std::slice::from_ref(bytes), Form::Bytes)
    }
}
