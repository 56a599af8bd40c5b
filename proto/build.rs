//! Compiles Beam's descriptor set and Sponge's own `.proto` files, so that a build needs no `protoc`.

use std::path::PathBuf;

use prost::Message;
use prost_types::FileDescriptorSet;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=beam.binpb");
    println!("cargo::rerun-if-changed=sponge");
    let mut files = FileDescriptorSet::decode(&*std::fs::read("beam.binpb")?)?;
    files.file.extend(protox::compile(["sponge/v1/admin.proto"], ["."])?.file);
    std::fs::write(PathBuf::from(std::env::var("OUT_DIR")?).join("all.binpb"), files.encode_to_vec())?;
    Ok(tonic_prost_build::configure().bytes(".").btree_map(".").generate_default_stubs(false).compile_fds(files)?)
}
