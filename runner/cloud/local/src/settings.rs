//! The stand-in's flags.

use std::ops::RangeInclusive;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, ensure};

/// The longest wait that a flag or a fault may ask for.
pub(crate) const MAX_SECONDS: f64 = 1e6;

/// The function's configuration and the account's limits.
#[derive(clap::Args, Clone, Debug)]
#[group(skip)]
pub struct Settings {
    /// The program that a sandbox runs [default: this program, with the argument `function`]
    #[arg(long, value_name = "PATH")]
    pub bootstrap: Option<PathBuf>,
    /// The memory of a sandbox; one that takes more is killed
    #[arg(long, value_name = "MB", default_value_t = Self::default().memory_mb)]
    pub memory_mb: u32,
    /// The size of a sandbox's /tmp
    #[arg(long, value_name = "MB", default_value_t = Self::default().tmp_mb)]
    pub tmp_mb: u32,
    /// A folder of this machine that sandboxes may write to; with /, they have no disk of their own. $SPONGE_CLOUD_SHARE lists more
    #[arg(long, value_name = "PATH")]
    pub share: Vec<PathBuf>,
    /// How long an invocation may run
    #[arg(long, value_name = "SECONDS", default_value_t = Self::default().time_limit)]
    pub time_limit: f64,
    /// The most invocations at once
    #[arg(long, value_name = "N", default_value_t = Self::default().concurrency)]
    pub concurrency: usize,
    /// The wait before a new sandbox runs its program
    #[arg(long, value_name = "SECONDS", default_value_t = Self::default().cold_start)]
    pub cold_start: f64,
    /// How long an unused sandbox is kept
    #[arg(long, value_name = "SECONDS", default_value_t = Self::default().idle_reclaim)]
    pub idle_reclaim: f64,
    /// Each sandbox's bandwidth, each way; 0 for no limit
    #[arg(long, value_name = "MBPS", default_value_t = Self::default().bandwidth_mbps)]
    pub bandwidth_mbps: f64,
    /// The wait before a new VM runs its worker
    #[arg(long, value_name = "SECONDS", default_value_t = Self::default().boot_time)]
    pub boot_time: f64,
    /// The program that a VM runs, with the arguments of a worker [default: this program]
    #[arg(long, value_name = "PATH")]
    pub vm_program: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            bootstrap: None,
            memory_mb: 1769,
            tmp_mb: 512,
            share: Vec::new(),
            time_limit: 900.0,
            concurrency: 1000,
            cold_start: 0.3,
            idle_reclaim: 600.0,
            bandwidth_mbps: 625.0,
            boot_time: 25.0,
            vm_program: None,
        }
    }
}

impl Settings {
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        within("--memory-mb", self.memory_mb.into(), 128.0..=10_240.0)?;
        within("--tmp-mb", self.tmp_mb.into(), 1.0..=10_240.0)?;
        within("--time-limit", self.time_limit, 0.001..=1800.0)?;
        within("--cold-start", self.cold_start, 0.0..=MAX_SECONDS)?;
        within("--boot-time", self.boot_time, 0.0..=MAX_SECONDS)?;
        within("--idle-reclaim", self.idle_reclaim, 0.0..=MAX_SECONDS)?;
        if self.bandwidth_mbps != 0.0 {
            within("--bandwidth-mbps, unless 0,", self.bandwidth_mbps, 0.001..=1e6)?;
        }
        for (flag, path) in [("--bootstrap", &self.bootstrap), ("--vm-program", &self.vm_program)] {
            let Some(path) = path else { continue };
            let file = path.metadata().with_context(|| format!("Cannot read {flag} {}", path.display()))?;
            let executable = file.is_file() && file.permissions().mode() & 0o111 != 0;
            ensure!(executable, "{flag} {} is not an executable file", path.display());
        }
        Ok(())
    }
}

pub(crate) fn within(name: &str, value: f64, range: RangeInclusive<f64>) -> anyhow::Result<()> {
    ensure!(range.contains(&value), "{name} must be from {} to {}, not {value}", range.start(), range.end());
    Ok(())
}
