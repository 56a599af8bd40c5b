//! The flags that give a service functions, and what they set up.

use std::sync::Arc;

use anyhow::{Context, Result};
use sponge_lambda::Lambda;
use sponge_link::Gateway;
use sponge_local_cloud::LocalCloud;
use sponge_provider::{Finding, Provider};
use sponge_scaling::Cloud;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Offload")]
pub struct CloudArgs {
    /// A Lambda function to offload to; name one for each image. Region and credentials come from AWS's usual places
    #[arg(long, value_name = "NAME", requires = "function_listen", conflicts_with = "local_cloud")]
    lambda_function: Vec<String>,
    /// Another endpoint for Lambda's API
    #[arg(long, value_name = "URL", requires = "lambda_function")]
    lambda_endpoint: Option<String>,
    /// Offload to the stand-in for Lambda at this address or, with none, to one that this program runs itself
    #[arg(long, value_name = "HOST:PORT")]
    local_cloud: Option<Option<String>>,
    /// Where functions dial in, over TLS [default for a stand-in: a free loopback port]
    #[arg(long, value_name = "HOST:PORT")]
    function_listen: Option<String>,
    /// What functions are told to dial [default: where they dial in]
    #[arg(long, value_name = "HOST:PORT", requires = "function_listen")]
    function_address: Option<String>,
    /// The dollars that a GB-second of a function costs [default: the list price in us-east-1]
    #[arg(long, value_name = "DOLLARS", value_parser = price)]
    lambda_price: Option<f64>,
}

/// A cloud that is ready for jobs.
pub struct Connected {
    pub cloud: Arc<Cloud>,
    lambda: Arc<Lambda>,
    stand_in: Option<LocalCloud>,
    /// That of the stand-in, be it its own or not.
    pub stand_in_url: Option<String>,
    /// That of its functions, if they are at AWS's own endpoint.
    pub region: Option<String>,
}

pub fn price(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|price: &f64| price.is_finite() && *price > 0.0).ok_or("a price is a number above 0")
}

fn has_endpoint_variable() -> bool {
    ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_LAMBDA"].iter().any(|name| std::env::var_os(name).is_some())
}

impl CloudArgs {
    /// `None` if they name no cloud.
    pub async fn connect(self) -> Result<Option<Connected>> {
        let (mut stand_in, mut stand_in_url, mut names) = (None, None, self.lambda_function);
        let lambda = Arc::new(match self.local_cloud {
            None if names.is_empty() => return Ok(None),
            None => Lambda::from_environment(self.lambda_endpoint.as_deref()).await.map_err(anyhow::Error::msg)?,
            Some(address) => {
                let address = match address {
                    Some(address) => address,
                    None => stand_in
                        .insert(LocalCloud::start("127.0.0.1:0", Default::default()).await?)
                        .address()
                        .to_string(),
                };
                names.push(sponge_local_cloud::FUNCTION.into());
                Lambda::stand_in(stand_in_url.insert(format!("http://{address}")))
            }
        });
        let listen = self.function_listen.as_deref().unwrap_or("127.0.0.1:0");
        let gateway = Gateway::bind(listen, self.function_address)
            .await
            .with_context(|| format!("cannot listen for functions on {listen}"))?;
        let cloud = Cloud::new(lambda.clone() as Arc<dyn Provider>, gateway, names, self.lambda_price);
        let is_aws = stand_in_url.is_none() && self.lambda_endpoint.is_none() && !has_endpoint_variable();
        let region = is_aws.then(|| lambda.region().into());
        Ok(Some(Connected { cloud: Arc::new(cloud), lambda, stand_in, stand_in_url, region }))
    }
}

impl Connected {
    /// What the provider says of a function and of the account.
    pub async fn inspect(&self, function: &str) -> Vec<Finding> {
        self.lambda.inspect(function).await
    }

    /// Stops its own stand-in, if it has one.
    pub async fn close(self) {
        if let Some(stand_in) = self.stand_in {
            stand_in.stop().await;
        }
    }
}
