//! The core's protocol, compiled from `proto/`.
#![allow(clippy::all)]

pub use self::packages::allot::v1 as admin;
pub use self::packages::si::v1 as si;

mod packages {
    pub mod si {
        pub mod v1 {
            tonic::include_proto!("si.v1");
        }
    }

    pub mod allot {
        pub mod v1 {
            tonic::include_proto!("allot.v1");
        }
    }
}
