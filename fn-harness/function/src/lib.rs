//! What runs inside a Lambda sandbox: a custom runtime that lends an SDK to the worker that invoked it.
//!
//! It keeps nothing that a job needs. What it keeps between invocations, an SDK with its DoFns set up, only saves time.

mod bundle;
mod image;
mod invocation;
mod reach;
mod resident;
mod serving;

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use lambda_runtime::{LambdaEvent, service_fn};
use serde_json::{Value, json};
use sponge_link::{Order, Request};
use tokio::sync::Mutex;

use crate::resident::Residents;
pub use crate::serving::{Deadlines, serve_bundles};

const RUNTIME_API: &str = "AWS_LAMBDA_RUNTIME_API";
const MEMORY: &str = "AWS_LAMBDA_FUNCTION_MEMORY_SIZE";

/// Serves invocations until the sandbox ends. `build` names this program.
///
/// # Safety
///
/// It sets environment variables, so the process must have no other thread yet.
pub unsafe fn run(build: &str) -> Result<()> {
    for name in [RUNTIME_API, MEMORY, "AWS_LAMBDA_FUNCTION_NAME", "AWS_LAMBDA_FUNCTION_VERSION"] {
        ensure!(std::env::var(name).is_ok(), "{name} is not set: this runs only in Lambda, or in `local-cloud`");
    }
    let memory_mb = std::env::var(MEMORY)?.parse::<u16>().with_context(|| format!("{MEMORY} is not a size in MB"))?;
    let directory = fresh_directory()?;
    // A function may have no route to a package index. To pip, 0 means that there is no isolation.
    for (name, value) in [("PIP_NO_INDEX", "1"), ("PIP_NO_BUILD_ISOLATION", "0"), ("PIP_NO_CACHE_DIR", "1")] {
        // SAFETY: the caller has promised that this is the only thread.
        unsafe { std::env::set_var(name, value) };
    }

    let residents = &Mutex::new(Residents::new(directory));
    let handler = service_fn(move |event: LambdaEvent<Value>| async move {
        match Request::parse(event.payload)?.order {
            Order::Describe => Ok::<_, String>(json!(image::describe(build, memory_mb.into()).await)),
            Order::Reach { addresses } => Ok(json!(reach::failures(&addresses).await)),
            Order::Join(invitation) => {
                let ending =
                    invocation::work(&mut *residents.lock().await, &invitation, event.context.deadline()).await;
                Ok(json!({ "ended": ending.map_err(|error| format!("{error:#}"))? }))
            }
        }
    });
    // One thread leaves the sandbox's one core to the SDK.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(lambda_runtime::run(handler)).map_err(|error| anyhow!("Lambda's runtime API failed: {error}"))
}

/// Lambda keeps the temporary folder when it restarts a runtime, so what an earlier one left is removed.
fn fresh_directory() -> Result<PathBuf> {
    let api = std::env::var(RUNTIME_API)?.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let directory = std::env::temp_dir().join(format!("sponge-function-{api}"));
    let _ = std::fs::remove_dir_all(&directory);
    std::fs::create_dir_all(&directory).with_context(|| format!("cannot create {}", directory.display()))?;
    Ok(directory)
}
