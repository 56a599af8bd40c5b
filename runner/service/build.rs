//! Names this build by a hash of its source, so that machines can tell programs of one version apart.
//!
//! It is the same for every target and profile.

use std::io;
use std::path::Path;

use xxhash_rust::xxh3::Xxh3;

const SOURCES: [&str; 5] =
    ["../../Cargo.lock", "../../proto/sponge", "../../fn-harness/*/src", "../*/src", "../cloud/*/src"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut hash = Xxh3::new();
    for pattern in SOURCES {
        for path in glob::glob(pattern)? {
            let path = path?;
            println!("cargo::rerun-if-changed={}", path.display());
            add(&path, &mut hash)?;
        }
    }
    println!("cargo::rustc-env=SPONGE_SOURCE_HASH={:08x}", hash.digest() as u32);
    Ok(())
}

/// Hidden files, such as an editor's, are left out.
fn add(path: &Path, hash: &mut Xxh3) -> io::Result<()> {
    if path.is_file() {
        hash.update(&std::fs::read(path)?);
        return Ok(());
    }
    let mut entries = std::fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(std::fs::DirEntry::file_name);
    entries.iter().try_for_each(|entry| add(&entry.path(), hash))
}
