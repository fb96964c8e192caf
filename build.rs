//! Compiles the protocols in pure Rust, so that building needs no protoc.

use std::path::PathBuf;

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let files = [
        "si/v1/si.proto",
        "allot/v1/admin.proto",
        "allot/v1/rollouts.proto",
        "allot/v1/federation.proto",
    ];
    let descriptors = protox::compile(files, ["proto"])?;
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    // Ours also have protobuf's JSON form.
    pbjson_build::Builder::new()
        .register_descriptors(&descriptors.encode_to_vec())?
        .btree_map(["."])
        .emit_fields()
        .build(&[".allot.v1"])?;
    tonic_prost_build::configure()
        // These maps hold a few entries: a tree is cheaper than hashing, and has an order.
        .btree_map(".")
        // Most asks have no constraints, and should not pay for their size.
        .boxed(".si.v1.Allocation.constraints")
        .compile_fds(descriptors)?;
    // Apart from the others, so that reflection does not offer it.
    tonic_prost_build::configure()
        .build_server(false)
        .compile_fds(protox::compile(["etcd/etcd.proto"], ["proto"])?)?;
    Ok(())
}
