//! The flags that say how much of this machine a service or a worker may use.

use std::num::NonZeroU16;
use std::sync::Arc;

use sponge_sdk_host::installed_memory;
use sponge_state::Memory;
use sponge_worker::{Policy, SharedSlots};

const LEAST_MEMORY: f64 = (16 << 20) as f64;
/// For a system that does not tell.
const USUAL_MEMORY: usize = 8 << 30;

#[derive(Debug, clap::Args)]
pub struct MachineArgs {
    /// The number of cores that a job uses [default: all]
    #[arg(long, value_name = "N")]
    slots: Option<NonZeroU16>,
    /// The memory for the data of all jobs, such as 512M or 4G; more goes to disk. SDKs take theirs besides
    /// [default: half of the machine's or the container's]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<usize>,
    /// How jobs share the cores
    #[arg(long, value_enum, value_name = "POLICY", default_value = "utility")]
    scheduler: Scheduler,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Scheduler {
    /// Streams by their latency targets, and then batch jobs
    Utility,
    /// All in turn
    RoundRobin,
}

impl MachineArgs {
    pub fn slots(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        self.slots.map_or_else(cores, |slots| slots.get().into())
    }

    pub fn shared_slots(&self) -> Arc<SharedSlots> {
        let policy = match self.scheduler {
            Scheduler::Utility => Policy::Utility,
            Scheduler::RoundRobin => Policy::RoundRobin,
        };
        SharedSlots::new(self.slots(), policy)
    }

    pub fn memory(&self) -> Arc<Memory> {
        Memory::new(self.memory.unwrap_or_else(|| installed_memory().unwrap_or(USUAL_MEMORY) / 2))
    }
}

pub fn size(text: &str) -> Result<usize, &'static str> {
    let text = text.to_ascii_uppercase();
    let text = text.strip_suffix("IB").or(text.strip_suffix('B')).unwrap_or(&text);
    let scaled = |(unit, shift): (char, u32)| {
        Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * (1u64 << shift) as f64)
    };
    let bytes = [('M', 20), ('G', 30), ('T', 40)].into_iter().find_map(scaled);
    bytes
        .filter(|bytes| bytes.is_finite() && *bytes >= LEAST_MEMORY)
        .map(|bytes| bytes as usize)
        .ok_or("a size is like 512M or 4G, and at least 16M")
}

#[cfg(test)]
mod tests {
    use super::size;

    #[test]
    fn a_size_has_a_unit() {
        assert_eq!(["512M", "0.5g", "512 MiB", "512mb"].map(size), [Ok(512 << 20); 4]);
        assert!(["512", "", "G", "-1G", "1M", "infG", "nanG", "4X"].map(size).iter().all(Result::is_err));
    }
}
