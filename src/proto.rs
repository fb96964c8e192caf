//! The messages, clients and servers that are generated from `proto/`.

pub mod si {
    tonic::include_proto!("si.v1");
}

/// The server's form of asks and allocations. Many have the same resources and constraints,
/// which it decodes or encodes once.
pub mod undecoded {
    tonic::include_proto!("undecoded");
}

pub mod admin {
    tonic::include_proto!("allot.v1");
    include!(concat!(env!("OUT_DIR"), "/allot.v1.serde.rs"));
}

/// Both protocols, for reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
