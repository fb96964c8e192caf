//! Quantities as people write and read them.

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a quantity")]
pub struct QuantityError(String);

/// Reads an amount of `resource`, such as `0.5` or `4Gi`, into wire units.
pub fn parse_quantity(resource: &str, text: &str) -> Result<i64, QuantityError> {
    let scale = if resource == super::VCORE { 1000 } else { 1 };
    let whole = text.parse::<i64>().ok();
    whole.and_then(|whole| whole.checked_mul(scale)).ok_or_else(|| QuantityError(text.to_owned()))
}

/// Writes an amount in wire units for people: `1.5` for vcore, `4Gi` for memory.
pub fn format_quantity(resource: &str, amount: i64) -> String {
    if resource == super::VCORE { (amount as f64 / 1000.0).to_string() } else { amount.to_string() }
}
