//! What needs the EC2 client, which a build may leave out because it takes long to compile.

use std::sync::Arc;

use anyhow::Result;
use sponge_provider::Machines;

/// Where EC2's API is.
#[cfg_attr(not(feature = "ec2"), allow(dead_code))]
pub enum Endpoint<'a> {
    Aws(Option<&'a str>),
    StandIn(&'a str),
}

/// What VMs are made from: `sponge_ec2::Pattern`, for a build that may lack it.
#[cfg_attr(not(feature = "ec2"), allow(dead_code))]
pub struct Pattern {
    pub templates: Vec<String>,
    pub subnets: Vec<String>,
    pub cluster: String,
    pub setup: Option<Vec<u8>>,
}

#[cfg(feature = "ec2")]
pub async fn provider(endpoint: Endpoint<'_>, pattern: Pattern) -> Result<Arc<dyn Machines>> {
    let Pattern { templates, subnets, cluster, setup } = pattern;
    let pattern = sponge_ec2::Pattern { templates, subnets, cluster, setup };
    let provider = match endpoint {
        Endpoint::Aws(url) => sponge_ec2::Ec2::from_environment(url, pattern).await,
        Endpoint::StandIn(url) => sponge_ec2::Ec2::stand_in(url, pattern),
    };
    Ok(Arc::new(provider.map_err(anyhow::Error::msg)?))
}

#[cfg(feature = "ec2")]
pub async fn spot_notice(endpoint: Option<&str>) -> Result<()> {
    sponge_ec2::spot_notice(endpoint).await.map_err(anyhow::Error::msg)
}

#[cfg(not(feature = "ec2"))]
const MISSING: &str = "this program was built without EC2; build it with `--features ec2`";

#[cfg(not(feature = "ec2"))]
pub async fn provider(_: Endpoint<'_>, _: Pattern) -> Result<Arc<dyn Machines>> {
    anyhow::bail!(MISSING)
}

#[cfg(not(feature = "ec2"))]
pub async fn spot_notice(_: Option<&str>) -> Result<()> {
    anyhow::bail!(MISSING)
}
