//! The stand-in's VMs. Each is a wait for its boot, and then a worker.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::worker::Worker;
use super::{Ec2, Form};
use crate::ledger::since_epoch;
use crate::tree::Pid;

/// All that there have been, oldest first.
#[derive(Default)]
pub(crate) struct Vms(pub(super) Mutex<Vec<Vm>>);

pub(super) struct Vm {
    pub id: String,
    pub request: Form,
    pid: Option<Pid>,
    start: f64,
    end: Option<f64>,
    notice: CancellationToken,
    terminated: CancellationToken,
}

/// A fault that hits one VM.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum VmFault {
    Kill,
    /// It gets a Spot notice.
    Reclaim,
}

impl Vms {
    pub fn listings(&self) -> Vec<Value> {
        let listing =
            |vm: &Vm| json!({"id": vm.id, "state": vm.state(), "pid": vm.pid, "start": vm.start, "end": vm.end});
        self.0.lock().iter().map(listing).collect()
    }

    /// Hits the oldest that runs or else boots, and returns its id.
    pub fn strike(&self, fault: VmFault) -> Option<String> {
        let vms = self.0.lock();
        let oldest = |state| vms.iter().find(|vm| vm.state() == state);
        let vm = oldest("running").or_else(|| oldest("pending"))?;
        vm.inject(fault);
        Some(vm.id.clone())
    }
}

impl Vm {
    /// `index` is the place that it is about to get in the list.
    pub fn launch(ec2: &Arc<Ec2>, index: usize, request: Form, worker: Worker) -> Self {
        let (notice, terminated) = (CancellationToken::new(), ec2.pool.closed.child_token());
        let (cloud, told, ended) = (ec2.clone(), notice.clone(), terminated.clone());
        ec2.pool.tasks.spawn(async move {
            let live = async {
                tokio::time::sleep(Duration::from_secs_f64(cloud.pool.settings.boot_time)).await;
                worker.run(&cloud.pool, told, |pid| cloud.vms.0.lock()[index].pid = Some(pid)).await
            };
            if let Some(Err(error)) = ended.run_until_cancelled(live).await {
                eprintln!("The local cloud cannot start a VM: {error}");
            }
            cloud.vms.0.lock()[index].end = Some(since_epoch().as_secs_f64());
        });
        let start = since_epoch().as_secs_f64();
        Self { id: format!("i-{:017x}", index + 1), request, pid: None, start, end: None, notice, terminated }
    }

    pub fn state(&self) -> &'static str {
        match (self.pid, self.end) {
            (_, Some(_)) => "terminated",
            _ if self.terminated.is_cancelled() => "shutting-down",
            (Some(_), _) => "running",
            (None, _) => "pending",
        }
    }

    pub fn tags(&self) -> impl Iterator<Item = (&str, &str)> {
        let [keys, values] = [".Key", ".Value"].map(|field| self.request.list("TagSpecification.1.Tag", field));
        keys.into_iter().zip(values)
    }

    pub fn inject(&self, fault: VmFault) {
        match fault {
            VmFault::Kill => self.terminated.cancel(),
            VmFault::Reclaim => self.notice.cancel(),
        }
    }
}
