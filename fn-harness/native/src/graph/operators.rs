//! Adds the operators of a transform. To an SDK each is a ParDo, whose function tells the planner what it is.

use std::sync::Arc;

use anyhow::{Result, ensure};
use sponge_proto::pipeline::{self as pb, merge_status};
use sponge_proto::urns::{native, transform};

use super::{Graph, Part, spec};
use crate::operator::NativeOperator;
use crate::step::{OUTPUT, Step};
use crate::stream::{Form, Stream};

impl Graph<'_> {
    /// An operator that groups the rows of `packs` in their windows, and emits groups as their triggers fire.
    pub fn grouping(&mut self, packs: &Stream, operator: impl NativeOperator + 'static) -> Result<Stream> {
        let like = self.grouped(packs)?;
        self.operator("Group", native::GROUPING_OPERATOR, packs, &like, Arc::new(operator))
    }

    /// An operator that takes the rows of `packs` in order of time.
    pub fn ordered(&mut self, packs: &Stream, operator: impl NativeOperator + 'static) -> Result<Stream> {
        ensure!(!packs.merges(), "it keeps state, which windows that merge do not allow");
        self.operator("InOrder", native::ORDERED_OPERATOR, packs, packs, Arc::new(operator))
    }

    /// How the groups of `packs` are windowed. Fails if there would never be any.
    pub(super) fn grouped(&mut self, packs: &Stream) -> Result<Stream> {
        ensure!(
            packs.is_bounded || packs.has_trigger() || !packs.is_global(),
            "its input has no end and no windows, so it would never emit. Put the input into windows"
        );
        let merge_status = merge_status::Enum::AlreadyMerged.into();
        Ok(match packs.merges() {
            true => self.rewindowed("merged", packs, pb::WindowingStrategy { merge_status, ..packs.strategy.clone() }),
            false => packs.clone(),
        })
    }

    fn operator(
        &mut self,
        name: &str,
        urn: &str,
        packs: &Stream,
        like: &Stream,
        operator: Arc<dyn NativeOperator>,
    ) -> Result<Stream> {
        let columns = operator.stored_columns();
        let do_fn = self.function(name, Part::Operator(operator)).map(|it| pb::FunctionSpec { urn: urn.into(), ..it });
        let pardo = spec(transform::PARDO, pb::ParDoPayload { do_fn, ..Default::default() });
        let groups = self.add(name, pardo, std::slice::from_ref(packs), like, &[(OUTPUT, Form::Groups)])?;
        self.describe_step(native::STORED_COLUMNS, columns);
        Self::only(groups)
    }

    /// A step that only a pipeline which the first release has stored has.
    pub fn released_step(&mut self, name: &str, step: impl Step + 'static) {
        self.parts.insert(name.into(), Part::Step(Arc::new(step)));
    }

    /// A step that takes the place of one of those, and so the groups that a savepoint has queued for that. Its task has
    /// the `old_name`, and its recipe the `new_name`.
    pub fn succeed(
        &mut self,
        [old_name, new_name]: [&str; 2],
        groups: &Stream,
        form: Form,
        step: impl Step + 'static,
    ) -> Result<Stream> {
        let pardo = self.plain(new_name, step);
        Self::only(self.add(old_name, pardo, std::slice::from_ref(groups), groups, &[(OUTPUT, form)])?)
    }

    /// Has the names of the steps that `build` adds begin with `prefix`.
    pub fn prefixed<T>(&mut self, prefix: &str, build: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.prefix.clone();
        self.prefix.push_str(prefix);
        let built = build(self);
        self.prefix = outer;
        built
    }
}
