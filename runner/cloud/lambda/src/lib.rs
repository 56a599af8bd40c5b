//! The provider for AWS Lambda.

mod errors;
mod inspect;

use std::time::Duration;

use aws_sdk_lambda::config::retry::RetryConfig;
use aws_sdk_lambda::config::timeout::TimeoutConfig;
use aws_sdk_lambda::config::{Builder, Region, StalledStreamProtectionConfig};
use aws_sdk_lambda::primitives::Blob;
use aws_sdk_lambda::types::InvocationType;
use aws_sdk_lambda::{Client, Config};
use futures_util::future::BoxFuture;
use sponge_aws::Transport;
use sponge_provider::{InvokeError, Provider};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Longer than any function may run.
const INVOKE_TIMEOUT: Duration = Duration::from_secs(1_860);

/// A client of Lambda's API. It never repeats a request.
#[derive(Debug, Clone)]
pub struct Lambda {
    client: Client,
    transport: Transport,
}

impl Lambda {
    /// Finds a region, credentials and a proxy as AWS's own tools do. `endpoint` replaces the region's URL.
    pub async fn from_environment(endpoint: Option<&str>) -> Result<Self, String> {
        endpoint.map(|url| sponge_aws::check_endpoint("Lambda", url)).transpose()?;
        let mut config = Builder::from(&sponge_aws::environment(None).await?);
        if let Some(url) = endpoint {
            config = config.endpoint_url(url);
        }
        Ok(Self::new(config, Transport::Aws))
    }

    /// For the stand-in at `url`, which is `http://HOST:PORT`. Nothing is read from the environment.
    pub fn stand_in(url: &str) -> Self {
        Self::new(Builder::from(&sponge_aws::stand_in(url)), Transport::Plain)
    }

    /// An invocation is silent until its function returns, and must not run twice.
    fn new(config: Builder, transport: Transport) -> Self {
        let config = config
            .retry_config(RetryConfig::disabled())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .timeout_config(timeouts(INVOKE_TIMEOUT));
        Self { client: Client::from_conf(config.build()), transport }
    }

    async fn invoke_once(&self, function: &str, payload: Vec<u8>) -> Result<Vec<u8>, InvokeError> {
        // Over HTTP/2 a shared client has one connection, and invocations past the server's limit on streams would
        // wait for others to end. A new connection is also never one that was closed while it was idle.
        let connection = self.transport.client().map_err(InvokeError::Unavailable)?;
        let output = self
            .client
            .invoke()
            .function_name(function)
            .invocation_type(InvocationType::RequestResponse)
            .payload(Blob::new(payload))
            .customize()
            .config_override(Config::builder().http_client(connection))
            .send()
            .await
            .map_err(|error| errors::of_invoke(&self.call("InvokeFunction", function), &error))?;
        let answer = output.payload.map(Blob::into_inner).unwrap_or_default();
        match output.function_error {
            Some(_) => Err(errors::of_function(function, &answer)),
            None => Ok(answer),
        }
    }

    /// The region of its functions.
    pub fn region(&self) -> &str {
        self.client.config().region().map_or("", Region::as_ref)
    }

    fn call<'a>(&'a self, action: &'a str, function: &'a str) -> errors::Call<'a> {
        errors::Call { action, function, region: self.region() }
    }
}

impl Provider for Lambda {
    fn invoke<'a>(&'a self, function: &'a str, payload: Vec<u8>) -> BoxFuture<'a, Result<Vec<u8>, InvokeError>> {
        Box::pin(self.invoke_once(function, payload))
    }
}

fn timeouts(whole_call: Duration) -> TimeoutConfig {
    TimeoutConfig::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .disable_read_timeout()
        .disable_operation_attempt_timeout()
        .operation_timeout(whole_call)
        .build()
}
