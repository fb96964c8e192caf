//! Quantities, interned resource names and resource vectors.

mod quantities;
mod text;
mod vector;

pub use quantities::Quantities;
pub(crate) use text::{QuantityError, counts_bytes};
pub use text::{format_quantity, parse_quantity};
pub(crate) use vector::{Kind, Kinds, Total, Vector};

/// An id, label or resource name: inline when short, shared when long.
pub type Name = smol_str::SmolStr;

/// Counted in thousandths of a core.
pub const VCORE: &str = "vcore";
/// Counted in bytes.
pub const MEMORY: &str = "memory";
