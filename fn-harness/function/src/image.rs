//! Finds out which SDKs this function can start.

use std::ffi::OsString;
use std::process::Stdio;

use sponge_link::{Image, Python, VERSION};
use sponge_sdk_host::boot;
use tokio::process::Command;

/// Importing Beam would take seconds.
const PYTHON_VERSIONS: &str =
    "import sys, importlib.metadata as m; print('%d.%d' % sys.version_info[:2], m.version('apache-beam'))";

pub(crate) async fn describe(build: &str, memory_mb: u32) -> Image {
    let (python, java) = tokio::join!(
        output(boot::python_program(), &["-c", PYTHON_VERSIONS]),
        output(boot::java_program(), &["--version"])
    );
    let python = python.as_deref().and_then(|line| line.trim().split_once(' '));
    Image {
        version: VERSION,
        sponge: build.into(),
        memory_mb,
        architecture: std::env::consts::ARCH.into(),
        python: python.map(|(version, beam)| Python { version: version.into(), beam: beam.into() }),
        java: java.as_deref().and_then(java_major),
    }
}

async fn output(program: OsString, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output().await.ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into())
}

fn java_major(banner: &str) -> Option<u32> {
    banner.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_major_version_of_java_is_the_first_number() {
        assert_eq!(super::java_major("openjdk 17.0.15 2025-04-15\nOpenJDK 64-Bit Server VM"), Some(17));
        assert_eq!(super::java_major("java 25-ea 2025-09-16"), Some(25));
        assert_eq!(super::java_major(""), None);
    }
}
