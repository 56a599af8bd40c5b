//! Compiles the descriptor set in `beam.binpb`, so that a build needs no `protoc`.

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=beam.binpb");
    let files = prost_types::FileDescriptorSet::decode(&*std::fs::read("beam.binpb")?)?;
    tonic_prost_build::configure().bytes(".").btree_map(".").generate_default_stubs(false).compile_fds(files)?;
    Ok(())
}
