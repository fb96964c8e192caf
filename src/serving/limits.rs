//! The sizes that a request may have. `docs/server.md` states them.

use std::collections::BTreeMap;

use crate::config::bounds::MAX_FILE_BYTES;
use crate::engine::{Cause, Rejection};
use crate::resource::Name;

/// The size of one request on a shim's stream.
pub const REQUEST_BYTES: usize = 128 << 20;
/// The size of any other request. The largest configuration fits.
pub const CALL_BYTES: usize = MAX_FILE_BYTES + (4 << 20);
/// The largest request of each of a caller's open calls, summed.
pub const ARRIVING_BYTES: usize = 4 * REQUEST_BYTES;
/// The size of one encoded node, application, ask or release.
pub const ITEM_BYTES: usize = 4 << 20;
/// What a gRPC client accepts unless it is told otherwise.
pub const RESPONSE_BYTES: usize = 4 << 20;
/// The length of an id, a name, a key or a label's value.
pub const NAME_BYTES: usize = 1024;
/// So that the names of all of a node's devices fit one response.
pub const DEVICE_NAME_BYTES: usize = 253;
/// Kubernetes allows this much for all the annotations of an object.
pub const TAG_VALUE_BYTES: usize = 256 << 10;
/// The number of an item's tags, attributes, labels, taints, resources, groups or budgets.
pub const ENTRIES: usize = 1024;
/// The size of one ask's encoded constraints.
pub const CONSTRAINT_BYTES: usize = 1 << 20;
/// Free text is cut to this, and so is an id that is echoed in its own rejection.
pub const TEXT_BYTES: usize = 16 << 10;

pub type Checked<T> = Result<T, Rejection>;

pub fn at_most(what: &str, size: usize, limit: usize, unit: &str) -> Checked<()> {
    if size <= limit { Ok(()) } else { Err(exceeded(what, size, limit, unit)) }
}

#[cold]
fn exceeded(what: &str, size: usize, limit: usize, unit: &str) -> Rejection {
    Rejection::new(Cause::Limit, format!("{what} has {size} {unit}; the limit is {limit}"))
}

pub fn name(what: &str, text: &str) -> Checked<Name> {
    at_most(what, text.len(), NAME_BYTES, "bytes")?;
    Ok(Name::new(text))
}

pub fn names(what: &str, texts: &[String]) -> Checked<Vec<Name>> {
    at_most(what, texts.len(), ENTRIES, "entries")?;
    let entry = format!("an entry of {what}");
    texts.iter().map(|text| name(&entry, text)).collect()
}

pub fn map(
    what: &str,
    entries: &BTreeMap<String, String>,
    value_bytes: usize,
) -> Checked<BTreeMap<Name, Name>> {
    at_most(what, entries.len(), ENTRIES, "entries")?;
    let convert = |(key, value): (&String, &String)| {
        if key.len() > NAME_BYTES {
            return Err(exceeded(&format!("a key of {what}"), key.len(), NAME_BYTES, "bytes"));
        }
        if value.len() > value_bytes {
            return Err(exceeded(&format!("{what}[{key:?}]"), value.len(), value_bytes, "bytes"));
        }
        Ok((Name::new(key), Name::new(value)))
    };
    entries.iter().map(convert).collect()
}

pub fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(TEXT_BYTES)]
}
