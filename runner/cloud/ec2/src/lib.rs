//! The provider for Amazon EC2.

mod errors;
mod inspect;
mod script;
mod spot;

use std::fmt;
use std::time::Duration;

use aws_config::SdkConfig;
use aws_sdk_ec2::Client;
use aws_sdk_ec2::config::Builder;
use aws_sdk_ec2::config::retry::RetryConfig;
use aws_sdk_ec2::config::timeout::TimeoutConfig;
use aws_sdk_ec2::error::ProvideErrorMetadata;
use aws_sdk_ec2::operation::run_instances::builders::RunInstancesFluentBuilder;
use aws_sdk_ec2::types::{
    Filter, Instance, LaunchTemplateSpecification, ResourceType, ShutdownBehavior, Tag, TagSpecification,
};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sponge_provider::{Boot, Finding, Machine, Machines};

pub use spot::spot_notice;

const CLUSTER_TAG: &str = "sponge:cluster";
const NAME_TAG: &str = "Name";
const PAGE: i32 = 200;
const ATTEMPTS: u32 = 4;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(30);

/// What the VMs of a service are made from.
#[derive(Debug, Clone)]
pub struct Pattern {
    /// Launch templates, as `NAME` or `ID` for the latest version, or with `:VERSION`. The next is tried if there is no
    /// capacity for one.
    pub templates: Vec<String>,
    /// Each template is tried in each of these. With none, the template decides.
    pub subnets: Vec<String>,
    /// Marks the VMs of this service, before and after a restart.
    pub cluster: String,
    /// A shell script that runs before the worker.
    pub setup: Option<Vec<u8>>,
}

impl Pattern {
    /// In the order in which they are tried.
    fn placements(&self) -> Vec<Placement<'_>> {
        let mut placements = Vec::new();
        for template in &self.templates {
            let (template, version) = template.split_once(':').unwrap_or((template, "$Latest"));
            if self.subnets.is_empty() {
                placements.push(Placement { template, version, subnet: None });
            }
            placements.extend(self.subnets.iter().map(|subnet| Placement { template, version, subnet: Some(subnet) }));
        }
        placements
    }
}

/// One way to start a VM.
struct Placement<'a> {
    template: &'a str,
    version: &'a str,
    subnet: Option<&'a str>,
}

impl Placement<'_> {
    fn template_id(&self) -> Option<String> {
        self.template.starts_with("lt-").then(|| self.template.into())
    }

    fn template_name(&self) -> Option<String> {
        self.template_id().is_none().then(|| self.template.into())
    }
}

impl fmt::Display for Placement<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "the launch template {:?}", self.template)?;
        self.subnet.map_or(Ok(()), |subnet| write!(out, " in {subnet}"))
    }
}

/// A client of EC2's API. Every request is safe to repeat, and the client does so.
#[derive(Debug)]
pub struct Ec2 {
    client: Client,
    /// `None` for the stand-in, which has no quotas.
    quotas: Option<aws_sdk_servicequotas::Client>,
    pattern: Pattern,
}

impl Ec2 {
    /// Finds a region, credentials and a proxy as AWS's own tools do. `endpoint` replaces the region's URL.
    pub async fn from_environment(endpoint: Option<&str>, pattern: Pattern) -> Result<Self, String> {
        endpoint.map(|url| sponge_aws::check_endpoint("EC2", url)).transpose()?;
        let shared = sponge_aws::environment(None).await?;
        let mut quotas = aws_sdk_servicequotas::config::Builder::from(&shared).timeout_config(timeouts());
        if let Some(url) = endpoint {
            quotas = quotas.endpoint_url(url);
        }
        let quotas = Some(aws_sdk_servicequotas::Client::from_conf(quotas.build()));
        Ok(Self { quotas, ..Self::new(&shared, endpoint, pattern)? })
    }

    /// For the stand-in at `url`. Nothing is read from the environment.
    pub fn stand_in(url: &str, pattern: Pattern) -> Result<Self, String> {
        Self::new(&sponge_aws::stand_in(url), None, pattern)
    }

    fn new(shared: &SdkConfig, endpoint: Option<&str>, pattern: Pattern) -> Result<Self, String> {
        script::check_setup(pattern.setup.as_deref())?;
        let mut config = Builder::from(shared)
            .retry_config(RetryConfig::standard().with_max_attempts(ATTEMPTS))
            .timeout_config(timeouts());
        if let Some(url) = endpoint {
            config = config.endpoint_url(url);
        }
        Ok(Self { client: Client::from_conf(config.build()), quotas: None, pattern })
    }

    fn request(&self, boot: &Boot, placement: &Placement<'_>) -> RunInstancesFluentBuilder {
        let tags = [(CLUSTER_TAG, &self.pattern.cluster), (NAME_TAG, &boot.name)];
        let tags = tags.map(|(key, value)| Tag::builder().key(key).value(value).build());
        let tags = TagSpecification::builder().resource_type(ResourceType::Instance).set_tags(Some(tags.into()));
        let template = LaunchTemplateSpecification::builder()
            .set_launch_template_id(placement.template_id())
            .set_launch_template_name(placement.template_name())
            .version(placement.version);
        let region = self.client.config().region().map_or("", |region| region.as_ref());
        self.client
            .run_instances()
            .launch_template(template.build())
            .set_subnet_id(placement.subnet.map(Into::into))
            .min_count(1)
            .max_count(1)
            .instance_initiated_shutdown_behavior(ShutdownBehavior::Terminate)
            .tag_specifications(tags.build())
            .user_data(script::user_data(boot, region, self.pattern.setup.as_deref()))
    }

    async fn run(&self, boot: &Boot) -> Result<(), String> {
        let mut shortages = Vec::new();
        for (index, placement) in self.pattern.placements().iter().enumerate() {
            match self.request(boot, placement).client_token(format!("{}-{index}", boot.name)).send().await {
                Ok(_) => return Ok(()),
                Err(error) => {
                    shortages.push(format!("With {placement}: {}", errors::explain("RunInstances", &error)));
                    if !errors::is_shortage(error.code()) {
                        break;
                    }
                }
            }
        }
        Err(shortages.join(" "))
    }

    async fn describe(&self) -> Result<Vec<Machine>, String> {
        let ours = Filter::builder().name(format!("tag:{CLUSTER_TAG}")).values(&self.pattern.cluster).build();
        let states = ["pending", "running", "stopping", "stopped"].map(String::from);
        let alive = Filter::builder().name("instance-state-name").set_values(Some(states.into())).build();
        let pages = self.client.describe_instances().filters(ours).filters(alive).max_results(PAGE).into_paginator();
        let reservations = pages.items().send().try_collect().await;
        let reservations = reservations.map_err(|error| errors::explain("DescribeInstances", &error))?;
        let machine = |instance: &Instance| {
            let tag = |key| instance.tags().iter().find(|tag| tag.key() == Some(key))?.value();
            // What is listed may be ended, so the filter is not taken on trust.
            tag(CLUSTER_TAG).filter(|cluster| *cluster == self.pattern.cluster)?;
            Some(Machine { id: instance.instance_id()?.into(), name: tag(NAME_TAG).unwrap_or_default().into() })
        };
        Ok(reservations.iter().flat_map(|reservation| reservation.instances()).filter_map(machine).collect())
    }

    /// One at a time, since one unknown id fails a whole request.
    async fn end(&self, machine: &Machine) -> Result<(), String> {
        match self.client.terminate_instances().instance_ids(&machine.id).send().await {
            Err(error) if error.code() != Some("InvalidInstanceID.NotFound") => {
                Err(errors::explain("TerminateInstances", &error))
            }
            _ => Ok(()),
        }
    }
}

impl Machines for Ec2 {
    fn launch<'a>(&'a self, boot: &'a Boot) -> BoxFuture<'a, Result<(), String>> {
        self.run(boot).boxed()
    }

    fn list(&self) -> BoxFuture<'_, Result<Vec<Machine>, String>> {
        self.describe().boxed()
    }

    fn terminate<'a>(&'a self, machine: &'a Machine) -> BoxFuture<'a, Result<(), String>> {
        self.end(machine).boxed()
    }

    fn inspect(&self, cores: usize) -> BoxFuture<'_, Vec<Finding>> {
        inspect::findings(self, cores).boxed()
    }
}

fn timeouts() -> TimeoutConfig {
    TimeoutConfig::builder().operation_attempt_timeout(ATTEMPT_TIMEOUT).build()
}
