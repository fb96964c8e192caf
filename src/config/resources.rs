//! Maps of resources.

use super::ConfigError;
use super::bounds::MAX_RESOURCES;
use super::field::{Field, Reading};
use crate::resource::{MEMORY, Quantities, VCORE, format_quantity, parse_quantity};

/// The entries of a map by resource name.
pub fn entries<'a>(
    field: &Field<'a>,
    reading: &mut Reading,
) -> Result<Vec<(&'a str, Field<'a>)>, ConfigError> {
    let entries = field.entries()?;
    field.require(entries.len() <= MAX_RESOURCES, || {
        format!("over the limit of {MAX_RESOURCES} resources")
    })?;
    for (resource, field) in &entries {
        field.require(!resource.is_empty(), || "a resource needs a name")?;
        if let Some(warning) = warning(resource) {
            reading.warn(field, warning);
        }
    }
    Ok(entries)
}

/// For a name that looks like a standard resource but is not it.
pub fn warning(resource: &str) -> Option<String> {
    let among = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(resource));
    let meant = match resource {
        VCORE | MEMORY => return None,
        _ if among(&[VCORE, "vcores", "cpu", "cpus", "vcpu", "core", "cores"]) => VCORE,
        _ if among(&[MEMORY, "mem", "ram"]) => MEMORY,
        _ => return None,
    };
    Some(format!("{resource} is a resource of its own; did you mean {meant}?"))
}

pub fn read(field: &Field<'_>, reading: &mut Reading) -> Result<Quantities, ConfigError> {
    entries(field, reading)?
        .into_iter()
        .map(|(resource, field)| {
            let amount = parse_quantity(resource, field.text()?);
            Ok((resource, amount.map_err(|error| field.error(error))?))
        })
        .collect()
}

/// A guarantee of nothing is no guarantee.
pub fn read_guarantee(field: &Field<'_>, reading: &mut Reading) -> Result<Quantities, ConfigError> {
    Ok(Some(read(field, reading)?).filter(any_positive).unwrap_or_default())
}

pub fn any_positive(amounts: &Quantities) -> bool {
    amounts.iter().any(|(_, amount)| amount > 0)
}

/// Words the first amount that is above `most`. Only resources that both name are compared.
pub fn excess(amounts: &Quantities, most: &Quantities) -> Option<String> {
    amounts.iter().find_map(|(resource, amount)| {
        let most = most.get(resource).filter(|most| amount > *most)?;
        Some(above(resource, amount, most))
    })
}

pub fn above(resource: &str, amount: i64, most: i64) -> String {
    let [amount, most] = [amount, most].map(|amount| format_quantity(resource, amount));
    format!("{} {amount} is above the {most}", resource.escape_debug())
}
