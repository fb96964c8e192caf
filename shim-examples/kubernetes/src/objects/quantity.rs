//! Kubernetes quantities, parsed exactly.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

/// An amount in thousandths, rounded up. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(i128);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a quantity such as 2, 500m or 4Gi")]
pub struct BadQuantity(String);

impl Quantity {
    pub fn thousandths(self) -> i64 {
        saturate(self.0)
    }

    /// Rounded up.
    pub fn whole(self) -> i64 {
        saturate(self.0.saturating_add(999).div_euclid(1000))
    }

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    /// The least amount that is no smaller, and is some steps above `least`.
    pub fn raised_to_step(self, least: Self, step: Self) -> Self {
        let above = self.max(least).0.saturating_sub(least.0);
        let short = above.saturating_neg().checked_rem_euclid(step.0).unwrap_or(0);
        self.max(least).plus(Self(short))
    }

    pub fn is_negative(self) -> bool {
        self.0 < 0
    }
}

fn saturate(value: i128) -> i64 {
    i64::try_from(value).unwrap_or(if value < 0 { i64::MIN } else { i64::MAX })
}

impl FromStr for Quantity {
    type Err = BadQuantity;

    fn from_str(text: &str) -> Result<Self, BadQuantity> {
        thousandths(text.trim()).map(Self).ok_or_else(|| BadQuantity(text.to_owned()))
    }
}

fn thousandths(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.len() + fraction.len() == 0 || fraction.contains('.') {
        return None;
    }
    let (binary, decimal) = scale(suffix)?;

    // 20 digits times 2^60 still fit. Any beyond them only round up.
    let mut exponent = i64::from(decimal) + 3 - i64::try_from(fraction.len()).ok()?;
    let (mut digits, mut inexact) = (0_u128, false);
    for digit in whole.bytes().chain(fraction.bytes()).map(|byte| u128::from(byte - b'0')) {
        if digits < 10_u128.pow(19) {
            digits = digits * 10 + digit;
        } else {
            exponent += 1;
            inexact |= digit > 0;
        }
    }
    let digits = (digits + u128::from(inexact)) << binary;
    let power = 10_u128.saturating_pow(u32::try_from(exponent.abs()).unwrap_or(u32::MAX));
    let size = if exponent < 0 { digits.div_ceil(power) } else { digits.saturating_mul(power) };
    let size = i128::try_from(size).unwrap_or(i128::MAX);
    Some(if text.starts_with('-') { -size } else { size })
}

/// The powers of two and of ten that a suffix stands for.
fn scale(suffix: &str) -> Option<(u32, i32)> {
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    if let Some((_, step)) = BINARY.iter().zip(1..).find(|(name, _)| **name == suffix) {
        return Some((10 * step, 0));
    }
    if let Some((_, step)) = DECIMAL.iter().zip(-3..).find(|(name, _)| **name == suffix) {
        return Some((0, 3 * step));
    }
    Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?))
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Value::deserialize(from)? {
            Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
        .map_err(de::Error::custom)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let units = [(1000 << 30, "Gi"), (1000 << 20, "Mi"), (1000, "")];
        let (size, unit) = units.into_iter().find(|(it, _)| self.0 % it == 0).unwrap_or((1, "m"));
        to.collect_str(&format_args!("{}{unit}", self.0 / size))
    }
}

/// Quantities by Kubernetes resource name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "BTreeMap<String, Quantity>")]
pub struct Amounts(Vec<(String, Quantity)>);

impl From<BTreeMap<String, Quantity>> for Amounts {
    fn from(map: BTreeMap<String, Quantity>) -> Self {
        let mut entries = Vec::with_capacity(map.len());
        entries.extend(map);
        Self(entries)
    }
}

impl Amounts {
    pub fn get(&self, name: &str) -> Option<Quantity> {
        self.iter().find_map(|(known, amount)| (known == name).then_some(amount))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Quantity)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    pub fn set(&mut self, name: &str, amount: Quantity) {
        *self.slot(name) = amount;
    }

    pub fn add(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            let sum = self.slot(name);
            *sum = sum.plus(amount);
        }
    }

    /// Takes the larger of the two amounts of each resource.
    pub fn raise(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            let peak = self.slot(name);
            *peak = amount.max(*peak);
        }
    }

    fn slot(&mut self, name: &str) -> &mut Quantity {
        let index = self.0.iter().position(|(known, _)| known == name).unwrap_or_else(|| {
            self.0.push((name.to_owned(), Quantity::default()));
            self.0.len() - 1
        });
        &mut self.0[index].1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn every_notation_is_exact() {
        for (text, thousandths) in [
            ("2", 2000),
            ("+2.", 2000),
            (".5", 500),
            ("100m", 100),
            ("1n", 1),
            ("1500u", 2),
            ("1.5Ki", 1_536_000),
            ("12e3", 12_000_000),
            ("12E-3", 12),
            ("0e999", 0),
            ("1e-999", 1),
            ("-1", -1000),
            ("0.100000000000000000000000000000000000000000001", 101),
        ] {
            assert_eq!(quantity(text).thousandths(), thousandths, "{text}");
        }
        assert_eq!(quantity("9007199254740993").whole(), 9_007_199_254_740_993);
        assert_eq!(quantity("1E").whole(), 10_i64.pow(18));
        assert_eq!(quantity("7Ei").whole(), 7 << 60);
        assert_eq!(quantity("1001m").whole(), 2);
    }

    #[test]
    fn huge_amounts_saturate() {
        assert_eq!(quantity("1E").thousandths(), i64::MAX);
        for text in ["8Ei", "1e2000000000", &format!("{}Ei", "9".repeat(60))] {
            assert_eq!(quantity(text).whole(), i64::MAX, "{text}");
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "Gi", "--1", "1.2.3", "1 Gi", "1GB", "1e", ".", "1K", "١"] {
            assert_eq!(text.parse::<Quantity>(), Err(BadQuantity(text.into())));
        }
    }
}
