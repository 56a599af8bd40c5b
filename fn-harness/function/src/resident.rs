//! The SDKs that live in a sandbox from one invocation to the next.

use std::collections::{HashMap, VecDeque};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use prost::Message;
use sponge_link::{Body, Receiver, Sender, function_of};
use sponge_plan::{Environment, Function, Plan};
use sponge_proto::function::Setup;
use sponge_proto::pipeline::ArtifactFilePayload;
use sponge_sdk_host::{Bundle, Event, Executor, Host, HostConfig, boot};
use sponge_state::{Memory, Space};
use tempfile::TempDir;

use crate::serving::SILENCE;

/// Jobs that share a function share its sandboxes. The SDK that was used longest ago makes room.
const MOST_RESIDENTS: usize = 3;
/// With this much free disk, none has to make room.
const AMPLE_BYTES: u64 = 4 << 30;
/// The budget of native transforms. A function has no other data of its own.
const MEMORY_BYTES: usize = 512 << 20;

/// One environment of one job.
pub(crate) struct Resident {
    workload: String,
    host: Host,
    pub executor: Arc<dyn Executor>,
    /// By the id of their descriptor.
    pub functions: HashMap<String, Arc<Function>>,
    to_prime: Vec<Arc<Function>>,
    is_primed: bool,
    /// Where its logs go during an invocation.
    pub link: Arc<Mutex<Option<Sender>>>,
    _directory: TempDir,
}

pub(crate) struct Residents {
    directory: PathBuf,
    /// The most recently used is last.
    kept: VecDeque<Resident>,
}

impl Residents {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, kept: VecDeque::new() }
    }

    pub fn has(&self, workload: &str) -> bool {
        self.kept.iter().any(|resident| resident.workload == workload)
    }

    /// Takes out the resident for `workload`. If there is none, the worker is about to send what makes one.
    pub async fn take(&mut self, workload: &str, receiver: &mut Receiver) -> Result<Option<Resident>> {
        if let Some(position) = self.kept.iter().position(|resident| resident.workload == workload) {
            return Ok(self.kept.remove(position));
        }
        let Some((_, Body::Setup(setup))) = receiver.next(SILENCE).await.unwrap_or(None) else { return Ok(None) };
        while (self.kept.len() >= MOST_RESIDENTS || self.is_half_full())
            && let Some(oldest) = self.kept.pop_front()
        {
            oldest.stop().await;
        }
        Resident::start(workload, *setup, receiver, tempfile::tempdir_in(&self.directory)?).await.map(Some)
    }

    /// A job can count on half of the disk, whatever earlier ones have left there.
    fn is_half_full(&self) -> bool {
        let disk = rustix::fs::statvfs(&self.directory);
        disk.is_ok_and(|disk| 2 * disk.f_bavail < disk.f_blocks && disk.f_bavail * disk.f_frsize < AMPLE_BYTES)
    }

    pub fn keep(&mut self, resident: Resident) {
        self.kept.push_back(resident);
    }
}

impl Resident {
    async fn start(workload: &str, setup: Setup, receiver: &mut Receiver, directory: TempDir) -> Result<Self> {
        let mut environment = setup.environment.unwrap_or_default();
        for (index, dependency) in environment.dependencies.iter_mut().enumerate() {
            // Its SDK finds the file there, and so fetches no second copy.
            let path = boot::staged_path(directory.path(), index, dependency)?;
            receive_file(receiver, &path).await.context("The function cannot store the job's staged files")?;
            let file = ArtifactFilePayload { path: path.to_string_lossy().into(), sha256: String::new() };
            dependency.type_payload = file.encode_to_vec().into();
        }
        let (mut functions, mut to_prime) = (Vec::new(), Vec::new());
        for sent in setup.functions {
            let (prime, function) = (sent.prime, Arc::new(function_of(sent)));
            to_prime.extend(prime.then(|| function.clone()));
            functions.push(function);
        }
        let environments = vec![Environment { id: workload.into(), choices: vec![environment] }];
        let plan = Plan { environments, functions, ..Plan::default() };

        let link = Arc::<Mutex<Option<Sender>>>::default();
        let logs = link.clone();
        let config = HostConfig {
            job_id: "function".into(),
            options: setup.options.unwrap_or_default(),
            slots: 1,
            start_timeout: Duration::from_millis(setup.start_timeout_millis),
            directory: directory.path().into(),
            space: Space::new(Memory::new(MEMORY_BYTES), directory.path())?,
            log: Arc::new(move |entry| {
                if let Some(link) = &*logs.lock() {
                    link.send(0, Body::Log(Box::new(entry)));
                }
            }),
        };
        let host = Host::start(&plan, config).await.context("The function cannot serve the Fn API")?;
        Ok(Self {
            workload: workload.into(),
            executor: host.executors()[0][0].clone(),
            host,
            functions: plan.functions.into_iter().map(|each| (each.descriptor.id.clone(), each)).collect(),
            to_prime,
            is_primed: false,
            link,
            _directory: directory,
        })
    }

    /// Has the SDK set up its DoFns, by running an empty bundle of each stage and dropping what that emits.
    pub async fn prime(&mut self) -> Result<()> {
        if self.is_primed && self.executor.is_warm() {
            return Ok(());
        }
        self.host.ready().await.context("The function cannot set up the job's code")?;
        for function in self.to_prime.iter().cloned() {
            let (input, timers, state, cache_tokens) = Default::default();
            let mut session =
                self.executor.start(Bundle { function, input, columnar: Vec::new(), timers, state, cache_tokens });
            while let Some(event) = session.events.recv().await {
                if let Event::Finished(outcome) = event {
                    outcome.context("The function cannot set up the job's code")?;
                    break;
                }
            }
        }
        self.is_primed = true;
        Ok(())
    }

    /// Ends its SDK, and removes its files.
    pub async fn stop(self) {
        self.host.stop().await;
    }
}

async fn receive_file(receiver: &mut Receiver, path: &Path) -> Result<()> {
    path.parent().map(std::fs::create_dir_all).transpose()?;
    let mut file = std::fs::File::create(path)?;
    loop {
        match receiver.next(SILENCE).await.map_err(anyhow::Error::msg)? {
            Some((_, Body::File(chunk))) if chunk.is_empty() => return Ok(()),
            Some((_, Body::File(chunk))) => file.write_all(&chunk)?,
            _ => bail!("the worker stopped sending them"),
        }
    }
}
