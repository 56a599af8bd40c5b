//! What may leave the service's machine, and in what portions it goes to functions.

use std::path::Path;

use prost::Message;
use serde::{Deserialize, Serialize};
use sponge_proto::pipeline::{self as pb, DockerPayload, ProcessPayload};
use sponge_proto::urns::{self, env, hint};

use crate::{Environment, EnvironmentId, Function, Operator, Plan, StageKind, Task};

/// The machines that a task may run on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Placement {
    /// The service's and its workers'. With a [`Route`], also in functions.
    Anywhere,
    /// It stays on the service's machine, which always has a slot. It has no [`Route`].
    Service,
}

/// What the router of a task hands to functions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Route {
    /// Restrictions, each of which stays with its function until the job scales.
    Restrictions,
    /// Bundles. Those of a stream may overlap but commit in order, and bounded ones split as functions arrive.
    Bundles,
    /// The same, but no two that overlap share a key, so the panes of a key are also processed in order.
    BundlesByKey,
    /// Key groups, each of which stays with its function until the job scales. Their state stays on the VM.
    KeyGroups,
    /// What a merge asks of the SDK: to fold accumulators and to merge windows.
    Questions,
}

/// Why nothing in an environment can run in a function.
const LOOPBACK: &str = "its workers are those of a loopback or external pool, which a function cannot start";
const OWN_PROGRAM: &str = "its environment is a command or an image of the user's, which a function cannot start";
const PINNED: &str = "it holds a connection that cannot move";
const KEPT: &str = "it has the resource hint keep_on_vm";
const ACCELERATOR: &str = "it asks for an accelerator, which no function has";
const UNKNOWN_SDK: &str = "its environment does not name its SDK";

fn is_standard(choice: &pb::Environment) -> bool {
    match choice.urn.as_str() {
        env::DEFAULT => true,
        env::PROCESS => ProcessPayload::decode(&*choice.payload)
            .is_ok_and(|process| Path::new(&process.command).file_stem().is_some_and(|name| name == "beam-sponge")),
        env::DOCKER => DockerPayload::decode(&*choice.payload)
            .is_ok_and(|docker| docker.container_image.starts_with("apache/beam_")),
        _ => false,
    }
}

impl Environment {
    /// The choice that needs only an SDK and staged files, as a function has them, or else why there is none.
    pub fn for_functions(&self) -> Result<&pb::Environment, &'static str> {
        match self.choices.iter().find(|choice| is_standard(choice)) {
            _ if self.supports(urns::native::PINNED) => Err(PINNED),
            _ if self.is_kept_on_vm() => Err(KEPT),
            _ if self.hint(hint::ACCELERATOR).is_some() => Err(ACCELERATOR),
            _ if self.is_native() => Ok(&self.choices[0]),
            Some(choice) => self.sdk().map(|_| choice).ok_or(UNKNOWN_SDK),
            None if self.choices.iter().any(|choice| choice.urn == env::EXTERNAL) => Err(LOOPBACK),
            None => Err(OWN_PROGRAM),
        }
    }

    /// Whether the user has asked that it stay out of functions.
    pub fn is_kept_on_vm(&self) -> bool {
        self.hint(hint::KEEP_ON_VM) == Some(b"1")
    }

    fn hint(&self, urn: &str) -> Option<&[u8]> {
        self.choices.iter().find_map(|choice| choice.resource_hints.get(urn)).map(|value| &value[..])
    }

    /// The versions of the language and of Beam, as in `apache/beam_python3.11_sdk:2.77.0`. Go names no language version.
    pub fn versions(&self) -> Option<(&str, &str)> {
        let mut capabilities = self.choices.iter().flat_map(|choice| &choice.capabilities);
        let image = capabilities.find_map(|each| each.strip_prefix(urns::SDK_BASE_PREFIX))?;
        let (name, beam) = image.rsplit_once("_sdk:")?;
        Some((name.rsplit_once(self.sdk()?.name())?.1, beam))
    }
}

impl Task {
    /// The functions that it runs while it is not draining.
    pub fn functions(&self) -> Vec<&Function> {
        match &self.operator {
            Operator::Stage(stage) => {
                let split = if let StageKind::Splittable(source) = &stage.kind { source.split.as_ref() } else { None };
                [stage].into_iter().chain(split.map(|split| &split.head)).map(|stage| &*stage.function).collect()
            }
            Operator::Group(group) => group.merge_windows.iter().chain(&group.compact).map(|each| &**each).collect(),
            _ => Vec::new(),
        }
    }
}

impl Plan {
    /// The functions of `environment` that routers may hand out, each with whether its task is bounded.
    pub fn offloadable(&self, environment: EnvironmentId) -> Vec<(&Function, bool)> {
        let routed = self.tasks.iter().filter(|task| task.route.is_some());
        let functions = routed.flat_map(|task| task.functions().into_iter().map(|function| (function, task.bounded)));
        functions.filter(|(function, _)| function.environment == environment).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn environment(urn: &str, payload: impl Message, image: &str) -> Environment {
        let capabilities = vec![format!("{}{image}", urns::SDK_BASE_PREFIX)];
        let choice = pb::Environment {
            urn: urn.into(),
            payload: payload.encode_to_vec().into(),
            capabilities,
            ..Default::default()
        };
        Environment { id: "sdk".into(), choices: vec![choice] }
    }

    #[test]
    fn versions_come_from_the_name_of_the_stock_image() {
        for (image, versions) in [
            ("apache/beam_python3.11_sdk:2.77.0", Some(("3.11", "2.77.0"))),
            ("apache/beam_java17_sdk:2.78.0.dev", Some(("17", "2.78.0.dev"))),
            ("apache/beam_go_sdk:2.77.0", Some(("", "2.77.0"))),
            ("python", None),
        ] {
            assert_eq!(environment(env::DEFAULT, (), image).versions(), versions);
        }
    }

    #[test]
    fn a_function_starts_only_what_is_standard() {
        let process = |command: &str| ProcessPayload { command: command.into(), ..Default::default() };
        let docker = |image: &str| DockerPayload { container_image: image.into() };
        let obstacle = |environment: Environment| environment.for_functions().err();
        assert_eq!(obstacle(environment(env::PROCESS, process("/opt/bin/beam-sponge"), "python")), None);
        assert_eq!(obstacle(environment(env::PROCESS, process("/opt/boot"), "python")), Some(OWN_PROGRAM));
        assert_eq!(obstacle(environment(env::DOCKER, docker("apache/beam_go_sdk:2.77.0"), "go")), None);
        assert_eq!(obstacle(environment(env::DOCKER, docker("team/model:3"), "python")), Some(OWN_PROGRAM));
        assert_eq!(obstacle(environment(env::EXTERNAL, (), "python")), Some(LOOPBACK));
        assert_eq!(obstacle(environment(env::DEFAULT, (), "typescript")), Some(UNKNOWN_SDK));
    }
}
