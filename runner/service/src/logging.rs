//! The log of a service or a worker, on standard error.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Level {
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Debug, clap::Args)]
pub struct LogArgs {
    /// The form of the program's log, on standard error
    #[arg(long, value_enum, value_name = "FORMAT", default_value = "text")]
    log_format: Format,
    /// The least that it logs. With debug, the time of every bundle, snapshot, checkpoint and migration too
    #[arg(long, value_enum, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
}

impl LogArgs {
    pub fn start(&self) {
        let level = match self.log_level {
            Level::Error => LevelFilter::ERROR,
            Level::Warn => LevelFilter::WARN,
            Level::Info => LevelFilter::INFO,
            Level::Debug => LevelFilter::DEBUG,
        };
        // Libraries log requests, with what is in them.
        let targets = Targets::new().with_targets([env!("CARGO_CRATE_NAME"), "sponge_"].map(|prefix| (prefix, level)));
        let ours = tracing_subscriber::registry().with(targets);
        let lines = tracing_subscriber::fmt::layer()
            .with_target(false)
            .with_span_events(FmtSpan::CLOSE)
            .with_writer(std::io::stderr)
            .log_internal_errors(false);
        match self.log_format {
            Format::Text => ours.with(lines).init(),
            Format::Json => ours.with(lines.json().flatten_event(true)).init(),
        }
    }
}
