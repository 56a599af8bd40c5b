//! The functions that a service may invoke, and what each can run.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use sponge_link::{Gateway, Image, Order, Request};
use sponge_plan::{Environment, Sdk};
use sponge_provider::Provider;

/// A function may have to start cold before it can describe itself.
const DESCRIBE_WITHIN: Duration = Duration::from_secs(30);
/// List prices in us-east-1, in dollars.
const X86_GB_SECOND: f64 = 0.000_016_666_7;
const ARM_GB_SECOND: f64 = 0.000_013_333_4;
pub(crate) const REQUEST: f64 = 0.2e-6;

/// A provider, its functions, and the gateway that they dial.
pub struct Cloud {
    pub(crate) provider: Arc<dyn Provider>,
    /// Where they dial the service's own worker.
    pub gateway: Arc<Gateway>,
    names: Vec<String>,
    gb_second: Option<f64>,
    known: Mutex<Vec<Function>>,
}

/// A function that has described itself.
#[derive(Debug, Clone)]
pub struct Function {
    /// What its provider calls it.
    pub name: String,
    /// What it holds.
    pub image: Image,
    /// What a second of an invocation costs.
    pub dollars_per_second: f64,
}

/// Why no function was found for an environment. Each holds sentences for the user.
#[derive(Debug, thiserror::Error)]
pub enum Unserved {
    /// Every function has answered, and none has its SDK.
    #[error("{0}")]
    Mismatch(String),
    /// One that might have it did not answer.
    #[error("{0}")]
    Unreachable(String),
}

impl Cloud {
    /// With no price for a `gb_second`, list prices apply.
    pub fn new(provider: Arc<dyn Provider>, gateway: Gateway, names: Vec<String>, gb_second: Option<f64>) -> Self {
        Self { provider, gateway: Arc::new(gateway), names, gb_second, known: Mutex::default() }
    }

    /// The names of its functions.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    async fn ask(&self, name: &str, order: Order) -> Result<Vec<u8>, String> {
        let answer = tokio::time::timeout(DESCRIBE_WITHIN, self.provider.invoke(name, Request::encode(order)));
        answer
            .await
            .map_err(|_| format!("It gave no answer in {DESCRIBE_WITHIN:?}."))?
            .map_err(|error| error.to_string())
    }

    /// For each `HOST:PORT`, why a function cannot connect to it, if so.
    pub async fn try_reach(&self, name: &str, addresses: Vec<String>) -> Result<Vec<Option<String>>, String> {
        serde_json::from_slice(&self.ask(name, Order::Reach { addresses }).await?).map_err(|error| error.to_string())
    }

    /// Asks a function what it is.
    pub async fn describe(&self, name: &str) -> Result<Function, String> {
        let image = Image::parse(&self.ask(name, Order::Describe).await?)?;
        let listed = if image.architecture == "aarch64" { ARM_GB_SECOND } else { X86_GB_SECOND };
        let dollars_per_second = self.gb_second.unwrap_or(listed) * f64::from(image.memory_mb) / 1024.0;
        Ok(Function { name: name.into(), image, dollars_per_second })
    }

    /// Has a function dial the gateway, and releases it at once.
    pub async fn try_dial(&self, name: &str) -> Result<(), String> {
        let mut ticket = self.gateway.ticket("");
        let invoked = self.provider.invoke(name, Request::encode(Order::Join(ticket.invitation.clone())));
        let mut invoked = std::pin::pin!(tokio::time::timeout(DESCRIBE_WITHIN, invoked));
        tokio::select! {
            biased;
            caller = &mut ticket.caller => {
                drop(caller);
                drop(invoked.await);
                Ok(())
            }
            answer = &mut invoked => Err(match answer {
                Ok(Err(error)) => error.to_string(),
                _ => format!("The function {name:?} did not reach this program at {}.", self.gateway.address()),
            }),
        }
    }

    /// The first function that can run `environment`. Each job asks anew, since images are replaced.
    pub async fn function_for(&self, environment: &Environment) -> Result<Function, Unserved> {
        let answers = join_all(self.names.iter().map(|name| self.describe(name))).await;
        let (mut known, mut silent, mut others) = (self.known.lock(), Vec::new(), Vec::new());
        for (name, answer) in self.names.iter().zip(answers) {
            match answer {
                Ok(function) => {
                    others.push(format!("the function {name:?} has {}", function.image.contents()));
                    known.retain(|earlier| earlier.name != *name);
                    known.push(function);
                }
                Err(cause) => silent.push(format!("The function {name:?} cannot be used: {cause}")),
            }
        }
        // One that is only throttled now is still what it was.
        let mut in_order = self.names.iter().filter_map(|name| known.iter().find(|function| function.name == *name));
        match in_order.find(|function| function.image.serves(environment)) {
            Some(function) => Ok(function.clone()),
            None if !silent.is_empty() => Err(Unserved::Unreachable(silent.join(" "))),
            None => Err(Unserved::Mismatch(format!(
                "The pipeline needs {}, but {}. Build an image that matches, or set max_functions to 0.",
                needs(environment),
                others.join(", and ")
            ))),
        }
    }
}

fn needs(environment: &Environment) -> String {
    match (environment.sdk(), environment.versions()) {
        (Some(Sdk::Python), Some((python, beam))) => format!("Python {python} with Beam {beam}"),
        (Some(Sdk::Java), Some((java, _))) => format!("Java {java} or later"),
        (sdk, _) => format!("the {} SDK", sdk.map_or("unknown", Sdk::name)),
    }
}
