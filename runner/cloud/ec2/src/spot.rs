//! The two minutes of notice that a Spot instance gets.

use std::time::Duration;

use aws_config::imds::Client;
use aws_config::provider_config::ProviderConfig;
use sponge_aws::Transport;

const PATH: &str = "/latest/meta-data/spot/instance-action";
const POLL_EVERY: Duration = Duration::from_secs(5);

/// Waits until the instance metadata service says that this VM is about to be taken away.
///
/// It is at AWS's usual address unless `endpoint` is given, and is not asked there if `AWS_EC2_METADATA_DISABLED` is set.
pub async fn spot_notice(endpoint: Option<&str>) -> Result<(), String> {
    let is_disabled = std::env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|value| value.eq_ignore_ascii_case("true"));
    // The service speaks plain HTTP, and never through a proxy.
    let config = ProviderConfig::without_region().with_http_client(Transport::Plain.client()?);
    let client = match (Client::builder().configure(&config), endpoint) {
        (builder, Some(url)) => {
            builder.endpoint(url).map_err(|error| format!("{url:?} is not a URL: {error}"))?.build()
        }
        (_, None) if is_disabled => return std::future::pending().await,
        (builder, None) => builder.build(),
    };
    while client.get(PATH).await.is_err() {
        tokio::time::sleep(POLL_EVERY).await;
    }
    Ok(())
}
