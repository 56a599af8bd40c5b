//! What Sponge's clients of AWS share: their configuration and their HTTP client.

mod transport;

use std::error::Error;

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;

pub use transport::Transport;

/// Finds credentials, a proxy and, unless one is given, a region as AWS's own tools do.
pub async fn environment(region: Option<&str>) -> Result<SdkConfig, String> {
    let mut loader = aws_config::defaults(BehaviorVersion::latest()).http_client(Transport::Aws.client()?);
    if let Some(region) = region {
        loader = loader.region(Region::new(region.to_owned()));
    }
    let config = loader.load().await;
    match config.region() {
        Some(_) => Ok(config),
        None => Err("No AWS region is configured. Set AWS_REGION, or `region` in your AWS profile.".into()),
    }
}

/// Fails unless `url` can be the endpoint of `api`.
pub fn check_endpoint(api: &str, url: &str) -> Result<(), String> {
    match url.split_once("://") {
        Some(("http" | "https", _)) => Ok(()),
        _ => Err(format!("The {api} endpoint {url:?} must start with http:// or https://.")),
    }
}

/// The configuration for the stand-in at `url`. Nothing is read from the environment.
pub fn stand_in(url: &str) -> SdkConfig {
    let credentials = Credentials::new("stand-in", "stand-in", None, None, "stand-in");
    let mut config = SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::from_static("us-east-1"))
        .credentials_provider(SharedCredentialsProvider::new(credentials))
        .endpoint_url(url);
    config.set_http_client(Transport::Plain.client().ok());
    config.build()
}

/// The innermost cause of an error of the SDK, whose outer ones only name its layers.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
