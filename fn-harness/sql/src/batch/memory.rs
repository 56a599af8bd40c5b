//! Charges what DataFusion's operators hold to the budget of the process, and has them spill into the job's folder.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::{Result, resources_err};
use datafusion::execution::TaskContext;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::{MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use parking_lot::Mutex;
use sponge_native::Context;
use sponge_state::Charge;

use crate::exprs::SESSION;

/// The most files that an operator merges at once. It holds a batch or two of each.
const MERGE_FAN_IN: usize = 16;

/// What the operators of one bundle may hold before they spill. All slots together have a quarter of the budget.
pub(super) fn bundle_limit(context: &Context<'_>) -> usize {
    context.space().budget() / 4 / context.slots().max(1)
}

/// For aggregates and sorts.
pub(super) fn spilling(context: &Context<'_>) -> Result<Arc<TaskContext>> {
    let folder = DiskManagerMode::Directories(vec![context.space().folder().into()]);
    task_context(context, folder, bundle_limit(context))
}

/// For joins, which are given no more than fits.
pub(super) fn in_memory(context: &Context<'_>) -> Result<Arc<TaskContext>> {
    task_context(context, DiskManagerMode::Disabled, usize::MAX)
}

fn task_context(context: &Context<'_>, disk: DiskManagerMode, limit: usize) -> Result<Arc<TaskContext>> {
    let pool = Pool { charge: Mutex::new(context.space().charge(0)), spillable: AtomicUsize::new(0), limit };
    let disk = DiskManagerBuilder::default().with_mode(disk).with_max_temp_directory_size(u64::MAX);
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(pool));
    let runtime = runtime.with_disk_manager_builder(disk.with_max_spill_merge_fan_in(MERGE_FAN_IN)).build_arc()?;
    Ok(TaskContext::default().with_session_config(SESSION.config().clone()).with_runtime(runtime).into())
}

/// Refuses only an operator that can spill, and that holds enough for that to help. So no query fails for memory.
#[derive(Debug)]
struct Pool {
    charge: Mutex<Charge>,
    /// What those that can spill hold.
    spillable: AtomicUsize,
    limit: usize,
}

impl fmt::Display for Pool {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "sponge"
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        if reservation.consumer().can_spill() {
            self.spillable.fetch_add(bytes, Ordering::Relaxed);
        }
        let mut charge = self.charge.lock();
        let total = charge.bytes() + bytes;
        charge.set(total);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        if reservation.consumer().can_spill() {
            self.spillable.fetch_sub(bytes, Ordering::Relaxed);
        }
        let mut charge = self.charge.lock();
        let total = charge.bytes() - bytes;
        charge.set(total);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let is_over = self.spillable.load(Ordering::Relaxed).saturating_add(bytes) > self.limit;
        if is_over && reservation.consumer().can_spill() && reservation.size() > self.limit / 4 {
            return resources_err!("{} holds its share of the memory", reservation.consumer().name());
        }
        self.grow(reservation, bytes);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.charge.lock().bytes()
    }
}
