//! Quantities as people write and read them. All arithmetic is on integers.

use super::{MEMORY, Name, VCORE, is_gpu, split_gpus};

const SUFFIXES: [(&str, u128); 13] = [
    ("", 1),
    ("Ki", 1 << 10),
    ("Mi", 1 << 20),
    ("Gi", 1 << 30),
    ("Ti", 1 << 40),
    ("Pi", 1 << 50),
    ("Ei", 1 << 60),
    ("k", 1000),
    ("M", 1000_u128.pow(2)),
    ("G", 1000_u128.pow(3)),
    ("T", 1000_u128.pow(4)),
    ("P", 1000_u128.pow(5)),
    ("E", 1000_u128.pow(6)),
];
const MILLIS: u128 = 1000;
const MAX_DECIMALS: usize = 18;

#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not a quantity: {cause}")]
pub struct QuantityError {
    text: String,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("write a number with an optional suffix, such as 2, 0.5 or 4Gi")]
    Malformed,
    #[error("it must not be negative")]
    Negative,
    #[error("the suffixes are k, M, G, T, P, E and Ki, Mi, Gi, Ti, Pi, Ei, in that letter case")]
    Suffix,
    #[error("the suffix m is only for the resource vcore; for millions, write M or Mi")]
    Millis,
    #[error("it is too large for 64 bits")]
    Overflow,
    #[error("it has more than {MAX_DECIMALS} decimals")]
    TooPrecise,
    #[error("the smallest step is 0.001 cores")]
    PartOfMillicore,
    #[error("it must come to a whole number; only vcore has fractions")]
    Fraction,
}

/// Reads an amount of `resource`, such as `0.5` or `4Gi`, into wire units.
///
/// A fraction of a binary unit, such as `1.1Gi`, is rounded up as Kubernetes does.
pub fn parse_quantity(resource: &str, text: &str) -> Result<i64, QuantityError> {
    parse(resource == VCORE, text.trim())
        .map_err(|cause| QuantityError { text: text.chars().take(64).collect(), cause })
}

/// Like [`parse_quantity`], but a GPU may have decimals, which come under a name of their own.
pub fn parse_exact(resource: &str, text: &str) -> Result<Vec<(Name, i64)>, QuantityError> {
    let in_thousandths = is_gpu(resource).then(|| parse(true, text.trim()).ok()).flatten();
    Ok(match in_thousandths {
        Some(thousandths) => split_gpus(resource, thousandths).collect(),
        None => vec![(resource.into(), parse_quantity(resource, text)?)],
    })
}

fn parse(is_vcore: bool, text: &str) -> Result<i64, Cause> {
    if text.starts_with('-') {
        return Err(Cause::Negative);
    }
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, suffix) = (&text[..end], text[end..].trim_start());
    let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
    if whole.len() + decimals.len() == 0
        || decimals.contains('.')
        || !suffix.chars().all(char::is_alphabetic)
    {
        return Err(Cause::Malformed);
    }
    let unit = match SUFFIXES.iter().find(|(name, _)| *name == suffix) {
        Some((_, unit)) if is_vcore => unit * MILLIS,
        Some((_, unit)) => *unit,
        None if suffix == "m" && is_vcore => 1,
        None if suffix == "m" => return Err(Cause::Millis),
        None => return Err(Cause::Suffix),
    };
    let decimals = decimals.trim_end_matches('0');
    if decimals.len() > MAX_DECIMALS {
        return Err(Cause::TooPrecise);
    }
    let scaled = |digits: &str| {
        let push = |sum: u128, digit| sum.checked_mul(10)?.checked_add(u128::from(digit - b'0'));
        digits.bytes().try_fold(0, push).and_then(|n| n.checked_mul(unit)).ok_or(Cause::Overflow)
    };
    let (fraction, divisor) = (scaled(decimals)?, 10_u128.pow(decimals.len() as u32));
    if !fraction.is_multiple_of(divisor) && !suffix.ends_with('i') {
        return Err(if is_vcore { Cause::PartOfMillicore } else { Cause::Fraction });
    }
    let amount = scaled(whole)?.checked_add(fraction.div_ceil(divisor));
    amount.and_then(|amount| amount.try_into().ok()).ok_or(Cause::Overflow)
}

/// Writes an amount in wire units for people: `1.5` for vcore, `4Gi` for memory.
/// The text is exact, so an amount that is not negative parses back to itself.
pub fn format_quantity(resource: &str, amount: i64) -> String {
    let size = u128::from(amount.unsigned_abs());
    let text = if resource == VCORE {
        thousandths(size, "")
    } else if counts_bytes(resource) {
        SUFFIXES
            .iter()
            .filter(|(_, unit)| size >= *unit && (size * MILLIS).is_multiple_of(*unit))
            .map(|(suffix, unit)| thousandths(size * MILLIS / unit, suffix))
            .min_by_key(String::len)
            .unwrap_or_else(|| size.to_string())
    } else {
        size.to_string()
    };
    if amount < 0 { format!("-{text}") } else { text }
}

/// Like [`format_quantity`], but a GPU is given in thousandths.
pub fn format_exact(resource: &str, amount: i64) -> String {
    format_quantity(if is_gpu(resource) { VCORE } else { resource }, amount)
}

/// Other resources are counts, and 1024 GPUs should not read `1Ki`.
pub fn counts_bytes(resource: &str) -> bool {
    resource.ends_with(MEMORY)
        || resource.ends_with("storage")
        || resource.starts_with("hugepages-")
}

fn thousandths(amount: u128, suffix: &str) -> String {
    let number = format!("{}.{:03}", amount / MILLIS, amount % MILLIS);
    format!("{}{suffix}", number.trim_end_matches('0').trim_end_matches('.'))
}
