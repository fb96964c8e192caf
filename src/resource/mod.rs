//! Quantities, interned resource names and resource vectors.

mod quantities;
mod text;
mod vector;

pub use quantities::Quantities;
pub use text::{QuantityError, counts_bytes, format_quantity, parse_quantity};
pub use vector::{Kind, Kinds, Total, Vector};

/// An id, label or resource name: inline when short, shared when long.
pub type Name = smol_str::SmolStr;

/// Counted in thousandths of a core.
pub const VCORE: &str = "vcore";
/// Counted in bytes.
pub const MEMORY: &str = "memory";
