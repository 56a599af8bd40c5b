//! Compiles the descriptor set in `beam.binpb`, so that a build needs no `protoc`.

use prost::Message;
use tonic_prost_build::manual::{Builder, Method, Service};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=beam.binpb");
    let files = prost_types::FileDescriptorSet::decode(&*std::fs::read("beam.binpb")?)?;
    tonic_prost_build::configure().bytes(".").btree_map(".").generate_default_stubs(false).compile_fds(files)?;

    let savepoint = Method::builder()
        .name("savepoint")
        .route_name("Savepoint")
        .input_type("crate::admin::SavepointRequest")
        .output_type("crate::admin::SavepointResponse")
        .codec_path("tonic_prost::ProstCodec");
    Builder::new().compile(&[Service::builder().package("sponge.v1").name("Admin").method(savepoint.build()).build()]);
    Ok(())
}
