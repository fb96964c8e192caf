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
    // These also have protobuf's JSON form.
    let as_json = ["Route", "Weights", "Drain"]
        .map(|call| [format!("{call}Request"), format!("{call}Response")]);
    let as_json = as_json.into_iter().flatten().chain(["Verdict".into(), "Member".into()]);
    pbjson_build::Builder::new()
        .register_descriptors(&descriptors.encode_to_vec())?
        .btree_map(["."])
        .emit_fields()
        .build(&Vec::from_iter(as_json.map(|name| format!(".allot.v1.{name}"))))?;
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
