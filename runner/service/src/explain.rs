//! `beam-sponge explain`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use prost::Message;
use sponge_proto::pipeline::Pipeline;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Format {
    /// One line for each vertex and collection
    Text,
    /// Graphviz
    Dot,
}

#[derive(Debug, clap::Args)]
pub struct ExplainArgs {
    /// A serialized Pipeline message
    pipeline: PathBuf,
    /// Stop after this step of the planner [default: the last]
    #[arg(long, value_name = "PASS", value_parser = PossibleValuesParser::new(sponge_dag::step_names()))]
    after: Option<String>,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

pub fn explain(args: ExplainArgs) -> Result<()> {
    let path = args.pipeline.display();
    let bytes = std::fs::read(&args.pipeline).with_context(|| format!("cannot read {path}"))?;
    let pipeline = Pipeline::decode(&*bytes).with_context(|| format!("{path} is not a serialized Beam pipeline"))?;
    let dag = sponge_dag::dag_after(&pipeline, args.after.as_deref())?;
    let text = match args.format {
        Format::Text => dag.to_string(),
        Format::Dot => dag.to_dot(),
    };
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
