//! Imports environments.

use sponge_plan::{Environment, EnvironmentId};
use sponge_proto::pipeline as pb;
use sponge_proto::urns::{env, native};

use super::Translator;
use crate::PlanError;
use crate::error::{malformed, payload};

impl<'a> Translator<'a> {
    pub(super) fn environment(&mut self, id: &'a str) -> Result<EnvironmentId, PlanError> {
        if let Some(&known) = self.environments.get(id) {
            return Ok(known);
        }
        let proto = self.source.environments.get(id).ok_or_else(|| malformed!("environment {id:?} is missing"))?;
        // Each expansion brings a native environment of its own, and only transforms of the same one fuse.
        let same = self.dag.environments.iter().position(|known| known.is_native() && known.choices[0] == *proto);
        if let Some(same) = same {
            return Ok(same);
        }
        let mut choices = vec![proto.clone()];
        if proto.urn == env::ANY_OF {
            choices = payload::<pb::AnyOfEnvironmentPayload>(&proto.payload, id)?.environments;
            for choice in &mut choices {
                choice.capabilities.extend(proto.capabilities.iter().cloned());
                choice.resource_hints.extend(proto.resource_hints.clone());
                if choice.dependencies.is_empty() {
                    choice.dependencies = proto.dependencies.clone();
                }
            }
        }
        let mut usable = Vec::new();
        for choice in choices {
            match choice.urn.as_str() {
                env::DOCKER => drop(payload::<pb::DockerPayload>(&choice.payload, id)?),
                env::PROCESS => drop(payload::<pb::ProcessPayload>(&choice.payload, id)?),
                env::EXTERNAL => drop(payload::<pb::ExternalPayload>(&choice.payload, id)?),
                env::DEFAULT => {}
                env::NATIVE if choice.capabilities.iter().any(|each| each == native::CAPABILITY) => {}
                _ => continue,
            }
            usable.push(choice);
        }
        if usable.is_empty() {
            self.refusals.push(format!(
                "Environment {id:?} is of type {:?}. Use a loopback, external, process or Docker environment.",
                proto.urn
            ));
            usable.push(proto.clone());
        }
        self.environments.insert(id, self.dag.environments.len());
        self.dag.environments.push(Environment { id: id.into(), choices: usable });
        Ok(self.dag.environments.len() - 1)
    }
}
