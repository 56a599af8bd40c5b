//! `beam-sponge aws`, which is a part of the Python package: it needs pip, and the user's versions of Python and Beam.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use sponge_sdk_host::boot::python_program;

#[derive(Debug, clap::Args)]
#[command(disable_help_flag = true)]
pub struct AwsArgs {
    /// up, status, connect, doctor, down or release, and its flags
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// Returns only on failure.
pub fn aws(args: AwsArgs) -> Result<()> {
    let python = python_program();
    let error = Command::new(&python).args(["-m", "beam_sponge.aws"]).args(args.arguments).exec();
    Err(error).with_context(|| format!("cannot run {python:?}. Install Sponge with pip, or set SPONGE_PYTHON"))
}
