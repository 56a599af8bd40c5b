//! The flags that give a service workers and VMs, and what they set up.

use std::fs::File;
use std::io::Read;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use sponge_coordinator::{Registry, listen_for_workers};
use sponge_link::ClusterKey;
use sponge_scaling::VmPool;

use crate::access::create_secret;
use crate::cloud::price;
use crate::ec2;
use crate::ec2::Endpoint;

/// That of an r5 instance in us-east-1.
const DOLLARS_PER_CORE_HOUR: f64 = 0.063;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Workers")]
pub struct ClusterArgs {
    /// Where workers dial in, over TLS
    #[arg(long, value_name = "HOST:PORT", requires = "cluster_key")]
    worker_listen: Option<String>,
    /// The secret that the service shares with its workers. The file is made if it is not there
    #[arg(long, value_name = "FILE", requires = "worker_listen")]
    cluster_key: Option<PathBuf>,
    /// An EC2 launch template to start workers from, by name or id. The next is tried if one has no capacity
    #[arg(long, value_name = "TEMPLATE", requires = "worker_listen")]
    ec2_template: Vec<String>,
    /// Another endpoint for EC2's API [default: the stand-in of --local-cloud, else AWS]
    #[arg(long, value_name = "URL", requires = "ec2_template")]
    ec2_endpoint: Option<String>,
    /// What new VMs are told to dial [default: where workers dial in]
    #[arg(long, value_name = "HOST:PORT", requires = "ec2_template")]
    worker_address: Option<String>,
    /// A shell script that a new VM runs first, to install this program and the SDKs
    #[arg(long, value_name = "FILE", requires = "ec2_template")]
    vm_setup: Option<PathBuf>,
    /// The cores of a new VM
    #[arg(long, value_name = "N", default_value = "4")]
    vm_slots: NonZeroU16,
    /// The dollars that an hour of a new VM costs [default: 0.063 for each core]
    #[arg(long, value_name = "DOLLARS", value_parser = price)]
    vm_price: Option<f64>,
}

/// What a service has of these.
#[derive(Clone, Default)]
pub struct Cluster {
    pub registry: Option<Arc<Registry>>,
    pub vm_pool: Option<Arc<VmPool>>,
}

impl ClusterArgs {
    /// `stand_in` is the URL of the local cloud, if the service uses one.
    pub async fn open(self, stand_in: Option<&str>) -> Result<Cluster> {
        let Some((listen, key)) = self.worker_listen.zip(self.cluster_key) else { return Ok(Cluster::default()) };
        let key = own_key(&key)?;
        let registry = listen_for_workers(&listen, Arc::new(key.clone()), key.fingerprint()).await;
        let registry = registry.with_context(|| format!("cannot listen for workers on {listen}"))?;
        if self.ec2_template.is_empty() {
            return Ok(Cluster { registry: Some(registry), vm_pool: None });
        }
        let is_known = self.worker_address.is_some() || !registry.address.ip().is_unspecified();
        ensure!(is_known, "new VMs cannot dial {listen}; say what they can with --worker-address");
        let coordinator = self.worker_address.unwrap_or_else(|| registry.address.to_string());
        let read = |path: PathBuf| std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()));
        let endpoint = match (self.ec2_endpoint.as_deref(), stand_in) {
            (None, Some(url)) => Endpoint::StandIn(url),
            (url, _) => Endpoint::Aws(url),
        };
        let tag = format!("{}@{coordinator}", key.fingerprint());
        let provider = ec2::provider(endpoint, self.ec2_template, tag, self.vm_setup.map(read).transpose()?).await?;
        let slots = usize::from(self.vm_slots.get());
        let dollars_per_hour = self.vm_price.unwrap_or(DOLLARS_PER_CORE_HOUR * slots as f64);
        let vm_pool = VmPool {
            provider,
            registry: registry.clone(),
            key,
            coordinator,
            slots,
            dollars_per_hour,
            returned: Default::default(),
        };
        Ok(Cluster { registry: Some(registry), vm_pool: Some(Arc::new(vm_pool)) })
    }
}

pub fn read_key(path: &Path) -> Result<ClusterKey> {
    let mut text = String::new();
    let read = File::open(path).and_then(|file| file.take(1024).read_to_string(&mut text));
    read.and_then(|_| ClusterKey::parse(&text))
        .with_context(|| format!("cannot read the cluster key in {}", path.display()))
}

fn own_key(path: &Path) -> Result<ClusterKey> {
    create_secret(path, &ClusterKey::generate()?.reveal())?;
    read_key(path)
}
