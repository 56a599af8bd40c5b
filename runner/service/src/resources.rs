//! What a service runs its jobs with.

use std::path::PathBuf;
use std::sync::Arc;

use sponge_scaling::Cloud;
use sponge_state::Memory;
use sponge_worker::SharedSlots;

use crate::cluster::Cluster;
use crate::durable::StoreSetting;
use crate::limits::Limits;
use crate::options::Capabilities;
use crate::profiles::Profiles;

pub struct Resources {
    pub directory: PathBuf,
    pub slots: usize,
    pub shared_slots: Arc<SharedSlots>,
    pub profiles: Profiles,
    pub memory: Arc<Memory>,
    pub cloud: Option<Arc<Cloud>>,
    pub cluster: Cluster,
    pub store: StoreSetting,
    pub limits: Limits,
}

impl Resources {
    pub fn capabilities(&self) -> Capabilities {
        Capabilities {
            has_functions: self.cloud.is_some(),
            has_vms: self.cluster.vm_pool.is_some(),
            has_workers: self.cluster.registry.is_some(),
        }
    }
}
