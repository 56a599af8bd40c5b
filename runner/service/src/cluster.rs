//! The flags that give a service workers and VMs, and what they set up.

use std::fs::File;
use std::io::Read;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use sponge_coordinator::{Identity, Registry, take_workers};
use sponge_link::{ClusterKey, KeyServer, Network};
use sponge_provider::{Finding, Machines};
use sponge_scaling::VmPool;

use crate::access::create_secret;
use crate::build_name::BUILD;
use crate::cloud::price;
use crate::ec2;
use crate::ec2::{Endpoint, Pattern};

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
    /// An EC2 launch template to start workers from, by name or id: its latest version, or TEMPLATE:VERSION. The next
    /// is tried if one has no capacity
    #[arg(long, value_name = "TEMPLATE", requires = "worker_listen")]
    ec2_template: Vec<String>,
    /// A subnet to start workers in. The next is tried if one has no capacity [default: that of the template]
    #[arg(long, value_name = "ID", requires = "ec2_template")]
    ec2_subnet: Vec<String>,
    /// Tags the VMs of this service, which ends every one with that tag that no job wants. A service that replaces it
    /// at another address needs the same [default: the key's fingerprint, and --worker-address]
    #[arg(long, value_name = "NAME", requires = "ec2_template")]
    cluster_name: Option<String>,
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
        let Some((listen, key)) = self.worker_listen.as_ref().zip(self.cluster_key.as_ref()) else {
            return Ok(Cluster::default());
        };
        let key = own_key(key)?;
        let listener = key.listen(listen).await.with_context(|| format!("cannot listen for workers on {listen}"))?;
        let identity = Identity { name: key.fingerprint(), build: BUILD.into() };
        let registry = take_workers(listener.address, listener.cluster, Arc::new(key.clone()), identity);
        if self.ec2_template.is_empty() {
            return Ok(Cluster { registry: Some(registry), vm_pool: None });
        }
        let is_known = self.worker_address.is_some() || !registry.address.ip().is_unspecified();
        ensure!(is_known, "new VMs cannot dial {listen}; say what they can with --worker-address");
        let coordinator = self.worker_address.clone().unwrap_or_else(|| registry.address.to_string());
        let provider = self.provider(format!("{}@{coordinator}", key.fingerprint()), stand_in).await?;
        let slots = usize::from(self.vm_slots.get());
        let dollars_per_hour = self.vm_price.unwrap_or(DOLLARS_PER_CORE_HOUR * slots as f64);
        let vm_pool = VmPool {
            provider,
            registry: registry.clone(),
            keys: KeyServer::start(key, listener.certificate, listener.functions),
            coordinator,
            slots,
            dollars_per_hour,
            returned: Default::default(),
        };
        Ok(Cluster { registry: Some(registry), vm_pool: Some(Arc::new(vm_pool)) })
    }

    /// Whether its VMs could be started. Nothing is started, bound or written.
    pub async fn inspect(&self, stand_in: Option<&str>) -> Result<Vec<Finding>> {
        if self.ec2_template.is_empty() {
            return Ok(Vec::new());
        }
        let fingerprint = self.cluster_key.as_ref().and_then(|path| read_key(path).ok()).map(|key| key.fingerprint());
        let coordinator = self.worker_address.as_ref().or(self.worker_listen.as_ref()).cloned();
        let name = format!("{}@{}", fingerprint.unwrap_or_default(), coordinator.unwrap_or_default());
        Ok(self.provider(name, stand_in).await?.inspect(self.vm_slots.get().into()).await)
    }

    async fn provider(&self, usual_name: String, stand_in: Option<&str>) -> Result<Arc<dyn Machines>> {
        let endpoint = match (self.ec2_endpoint.as_deref(), stand_in) {
            (None, Some(url)) => Endpoint::StandIn(url),
            (url, _) => Endpoint::Aws(url),
        };
        let read = |path: &Path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        let pattern = Pattern {
            templates: self.ec2_template.clone(),
            subnets: self.ec2_subnet.clone(),
            cluster: self.cluster_name.clone().unwrap_or(usual_name),
            setup: self.vm_setup.as_deref().map(read).transpose()?,
        };
        ec2::provider(endpoint, pattern).await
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
