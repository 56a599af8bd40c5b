//! Prepares a Python harness: installs the job's packages into its own folder, never into the interpreter.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use sponge_proto::urns::artifact;

use super::STAGED;
use super::fetch::{Staged, inside};

const STOCK_MAIN: &str = "apache_beam.runners.worker.sdk_worker_main";

pub(super) fn harness(directory: &Path, staged: &[Staged]) -> Result<Command> {
    let python = python_program();
    let (packages, done) = (directory.join("packages"), directory.join("installed"));
    let wanted = pip_arguments(&directory.join(STAGED), staged)?;
    if !wanted.is_empty() && !done.exists() {
        install(&python, directory, &packages, &wanted)?;
        fs::write(done, "")?;
    }
    let mut harness = Command::new(&python);
    harness.arg("-m").arg(env::var_os("SPONGE_PYTHON_MAIN").unwrap_or(STOCK_MAIN.into()));
    if !wanted.is_empty() {
        let inherited = env::var_os("PYTHONPATH").unwrap_or_default();
        let inherited = env::split_paths(&inherited).filter(|entry| !entry.as_os_str().is_empty());
        harness.env("PYTHONPATH", env::join_paths([packages].into_iter().chain(inherited))?);
    }
    Ok(harness)
}

/// The interpreter that runs a harness. In an installed package, it lies beside the program.
pub fn python_program() -> OsString {
    let beside = || Some(env::current_exe().ok()?.with_file_name("python")).filter(|python| python.exists());
    env::var_os("SPONGE_PYTHON").or_else(|| beside().map(Into::into)).unwrap_or("python3".into())
}

/// What `--requirements_file`, `--extra_package` and `--setup_file` have staged.
fn pip_arguments(folder: &Path, staged: &[Staged]) -> Result<Vec<OsString>> {
    let mut arguments = Vec::new();
    for file in staged {
        if file.role == artifact::PIP_REQUIREMENTS || file.path == folder.join("requirements.txt") {
            arguments.extend(["--requirement".into(), file.path.clone().into()]);
        } else if file.path == folder.join("workflow.tar.gz") {
            arguments.push(file.path.clone().into());
        } else if file.path == folder.join("extra_packages.txt") {
            for name in fs::read_to_string(&file.path)?.lines().filter(|name| !name.is_empty()) {
                arguments.push(inside(folder, name)?.into());
            }
        }
    }
    Ok(arguments)
}

/// With `--target` alone, pip would install again what the interpreter has already, such as Beam. So it first only
/// resolves, and then installs exactly what is missing.
fn install(python: &OsString, directory: &Path, packages: &Path, wanted: &[OsString]) -> Result<()> {
    let pip = |arguments: &[OsString]| -> Result<()> {
        let mut pip = Command::new(python);
        pip.args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-warn-script-location"]);
        let output =
            pip.arg("--find-links").arg(directory.join(STAGED)).args(arguments).output().context("cannot run pip")?;
        ensure!(
            output.status.success(),
            "pip cannot install the job's packages:\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(())
    };
    let report = directory.join("pip-report.json");
    pip(&[&["--dry-run".into(), "--report".into(), report.clone().into()], wanted].concat())?;
    let report: serde_json::Value = serde_json::from_slice(&fs::read(report)?)?;
    let missing: Vec<_> = report["install"].as_array().into_iter().flatten().filter_map(requirement).collect();
    if missing.is_empty() {
        return Ok(());
    }
    pip(&[&["--no-deps".into(), "--ignore-installed".into(), "--target".into(), packages.into()], &missing[..]]
        .concat())
}

/// The requirement that gives exactly one entry of pip's report.
fn requirement(entry: &serde_json::Value) -> Option<OsString> {
    let (source, text) = (&entry["download_info"], |value: &serde_json::Value| value.as_str().map(String::from));
    let mut url = text(&source["url"])?;
    if let Some(vcs) = text(&source["vcs_info"]["vcs"]) {
        url = format!("{vcs}+{url}@{}", text(&source["vcs_info"]["commit_id"])?);
    }
    if let Some(subdirectory) = text(&source["subdirectory"]) {
        url = format!("{url}#subdirectory={subdirectory}");
    }
    Some(url.into())
}
