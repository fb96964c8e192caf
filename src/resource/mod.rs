//! Quantities, interned resource names and resource vectors.

mod gpu;
mod quantities;
mod text;
mod vector;

pub use gpu::{
    WHOLE_GPU, in_units, is_device, is_gpu, model_name, split_gpus, split_model, thousandths_of,
    whole_of,
};
pub use quantities::Quantities;
pub(crate) use text::{QuantityError, counts_bytes};
pub use text::{format_exact, format_quantity, parse_exact, parse_quantity};
pub(crate) use vector::{Kind, Kinds, Total, Vector};

/// An id, label or resource name: inline when short, shared when long.
pub type Name = smol_str::SmolStr;

/// Counted in thousandths of a core.
pub const VCORE: &str = "vcore";
/// Counted in bytes.
pub const MEMORY: &str = "memory";
