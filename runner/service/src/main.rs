//! The `beam-sponge` program.

mod execution;
mod explain;
mod job;
mod journal;
mod options;
mod registry;
mod rpc;
mod serve;
mod staging;
mod test_stream;

use std::process::ExitCode;

use clap::Parser;
use sponge_sdk_host::boot::{self, BootArgs};

/// Sponge, an Apache Beam runner.
#[derive(Debug, Parser)]
#[command(name = "beam-sponge", version)]
enum Cli {
    /// Serve Beam's job and artifact APIs, and run the jobs on this machine
    Serve(serve::ServeArgs),
    /// Show how a pipeline would run
    Explain(explain::ExplainArgs),
    /// Start an SDK worker for a job; the command of a process environment
    Boot(BootArgs),
}

fn main() -> ExitCode {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    // A process environment names a program, and has no way to add a subcommand.
    if arguments.get(1).is_some_and(|first| first.as_encoded_bytes().starts_with(b"--id=")) {
        arguments.insert(1, "boot".into());
    }
    match run(Cli::parse_from(arguments)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("beam-sponge: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> anyhow::Result<()> {
    match cli {
        Cli::Serve(args) => {
            let runtime = tokio::runtime::Runtime::new()?;
            let served = runtime.block_on(serve::serve(args));
            // Dropping it would wait for a read of standard input.
            runtime.shutdown_background();
            served
        }
        Cli::Explain(args) => explain::explain(args),
        Cli::Boot(args) => {
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(boot::boot(args))
        }
    }
}
