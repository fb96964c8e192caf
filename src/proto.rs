//! The messages, clients and servers that are generated from `proto/`.

pub mod si {
    tonic::include_proto!("si.v1");
}

/// What the server reads asks as. Many have the same constraints, which it decodes once.
pub mod undecoded {
    tonic::include_proto!("undecoded");
}

pub mod admin {
    tonic::include_proto!("allot.v1");
    include!(concat!(env!("OUT_DIR"), "/allot.v1.serde.rs"));
}

/// Both protocols, for reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
