//! Compiles the protocols in pure Rust, so that building needs no protoc.

use std::path::PathBuf;

use prost::Message;
use protox::prost_reflect::prost_types::FileDescriptorSet;
use protox::prost_reflect::prost_types::field_descriptor_proto::Type;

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
    compile_undecoded(&descriptors)?;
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

/// A second form of the allocation stream's messages, with resources and constraints as bytes.
fn compile_undecoded(all: &FileDescriptorSet) -> std::io::Result<()> {
    let si = all.file.iter().find(|file| file.package() == "si.v1").cloned().unwrap_or_default();
    let mut file = si.clone();
    file.package = Some("undecoded".into());
    (file.service, file.enum_type, file.source_code_info) = Default::default();
    let copied = ["AllocationRequest", "AllocationResponse", "Allocation"];
    file.message_type.retain(|message| copied.contains(&message.name()));
    for field in file.message_type.iter_mut().flat_map(|message| &mut message.field) {
        match field.type_name() {
            // The ask itself, or an entry of one of its maps.
            name if name.split('.').nth(3) == Some("Allocation") => {
                field.type_name = Some(name.replacen("si.v1", "undecoded", 1))
            }
            ".si.v1.Constraints" | ".si.v1.Resource" => {
                (field.r#type, field.type_name) = (Some(Type::Bytes.into()), None);
                field.proto3_optional = Some(true);
            }
            _ => {}
        }
    }
    tonic_prost_build::configure()
        .build_client(false)
        .build_server(false)
        .btree_map(".")
        .extern_path(".si.v1", "crate::proto::si")
        .compile_fds(FileDescriptorSet { file: vec![si, file] })
}
