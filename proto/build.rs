//! Compiles Beam's descriptor set and Sponge's own `.proto` files, so that a build needs no `protoc`.

use std::path::PathBuf;

use prost::Message;
use prost_types::FileDescriptorSet;
use protox::Compiler;
use protox::file::{ChainFileResolver, DescriptorSetFileResolver, GoogleFileResolver, IncludeFileResolver};

/// What the job service offers to its clients, and so lists in its reflection.
const PUBLIC: [&str; 1] = ["sponge/v1/admin.proto"];
const INTERNAL: [&str; 3] =
    ["sponge/control/v1/control.proto", "sponge/exchange/v1/exchange.proto", "sponge/function/v1/function.proto"];

/// The large messages in a `oneof`.
const BOXED: [&str; 4] = [
    ".sponge.control.v1.Event.kind.log",
    ".sponge.function.v1.Frame.body.log",
    ".sponge.function.v1.Frame.body.setup",
    ".sponge.function.v1.Frame.body.state_request",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=beam.binpb");
    println!("cargo::rerun-if-changed=sponge");
    let mut files = FileDescriptorSet::decode(&*std::fs::read("beam.binpb")?)?;
    add(&mut files, &PUBLIC)?;
    std::fs::write(PathBuf::from(std::env::var("OUT_DIR")?).join("all.binpb"), files.encode_to_vec())?;
    add(&mut files, &INTERNAL)?;
    let mut builder = tonic_prost_build::configure().bytes(".").btree_map(".").generate_default_stubs(false);
    for path in BOXED {
        builder = builder.boxed(path);
    }
    Ok(builder.compile_fds(files)?)
}

/// Compiles `paths`, which may import what is in `files`, and adds them there.
fn add(files: &mut FileDescriptorSet, paths: &[&str]) -> Result<(), protox::Error> {
    let mut resolver = ChainFileResolver::new();
    resolver.add(IncludeFileResolver::new(".".into()));
    resolver.add(GoogleFileResolver::new());
    resolver.add(DescriptorSetFileResolver::new(files.clone()));
    let mut compiler = Compiler::with_file_resolver(resolver);
    compiler.include_source_info(true).open_files(paths)?;
    files.file.extend(compiler.file_descriptor_set().file);
    Ok(())
}
