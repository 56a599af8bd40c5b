//! Gives a sandbox a disk of its own, and cuts it off from the network, where the system allows namespaces.

#[cfg(target_os = "linux")]
mod disk;
mod door;
#[cfg(target_os = "linux")]
mod namespaces;
#[cfg(target_os = "linux")]
mod network;

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::process::Command;

pub(crate) use self::door::Doors;
use crate::Settings;

/// Has the same paths as `--share`, for a stand-in that a service runs itself.
const SHARE_VARIABLE: &str = "SPONGE_CLOUD_SHARE";

/// What this system lets the stand-in do.
pub(crate) struct Isolation {
    /// The folders that sandboxes may write to. `None` if they have the machine's disk.
    shared: Option<Vec<PathBuf>>,
    tmp_mb: u32,
    /// Why a sandbox cannot be cut off from the network.
    pub network_obstacle: Option<String>,
}

impl Isolation {
    /// Tries both. Says so on standard error if sandboxes cannot have disks.
    pub async fn probe(settings: &Settings) -> anyhow::Result<Self> {
        let listed = std::env::var_os(SHARE_VARIABLE).unwrap_or_default();
        let mut shared = Vec::new();
        for path in settings.share.iter().cloned().chain(std::env::split_paths(&listed)) {
            if !path.as_os_str().is_empty() {
                let cause = |error| anyhow::anyhow!("Cannot share {} with sandboxes: {error}", path.display());
                shared.push(path.canonicalize().map_err(cause)?);
            }
        }
        let shared = Some(shared).filter(|shared| !shared.iter().any(|path| path == Path::new("/")));
        let mut isolation = Self { shared, tmp_mb: settings.tmp_mb, network_obstacle: None };
        if let Err(cause) = isolation.try_out(None).await {
            eprintln!(
                "Sandboxes have this machine's disk, unlike Lambda's, since the system refuses them one: {cause}"
            );
            isolation.shared = None;
        }
        let unused = SocketAddr::from(([127, 0, 0, 1], 9001));
        isolation.network_obstacle = isolation.try_out(Some(unused)).await.err().map(|cause| cause.to_string());
        Ok(isolation)
    }

    async fn try_out(&self, api: Option<SocketAddr>) -> io::Result<()> {
        let mut command = Command::new("/bin/sh");
        let _doors = self.confine(command.args(["-c", ":"]).stdin(Stdio::null()), api)?;
        command.status().await.map(drop)
    }

    pub fn has_own_disk(&self) -> bool {
        self.shared.is_some()
    }

    /// With the address of a Runtime `api`, the process reaches nothing but that, and where its doors lead.
    ///
    /// The result opens those, once the process has started.
    #[cfg(target_os = "linux")]
    pub fn confine(&self, command: &mut Command, api: Option<SocketAddr>) -> io::Result<Option<Unopened>> {
        let program = PathBuf::from(command.as_std().get_program());
        let mut disk = self.shared.as_ref().map(|shared| disk::Disk::new(shared, &program, self.tmp_mb)).transpose()?;
        let (network, unopened) = api.map(network::Network::new).transpose()?.unzip();
        if disk.is_none() && network.is_none() {
            return Ok(None);
        }
        let user = namespaces::User::current();
        let enter = move || {
            user.enter()?;
            disk.as_mut().map_or(Ok(()), disk::Disk::enter)?;
            network.as_ref().map_or(Ok(()), network::Network::enter)
        };
        // SAFETY: these only make system calls, on memory that was allocated before the fork.
        unsafe { command.pre_exec(enter) };
        Ok(unopened.map(|it| Box::new(move || it.open()) as Unopened))
    }

    #[cfg(not(target_os = "linux"))]
    pub fn confine(&self, _: &mut Command, api: Option<SocketAddr>) -> io::Result<Option<Unopened>> {
        let _ = self.tmp_mb;
        if self.has_own_disk() || api.is_some() { Err(io::Error::other("that needs Linux")) } else { Ok(None) }
    }
}

type Unopened = Box<dyn FnOnce() -> io::Result<Doors> + Send>;
