//! Queue names and paths.

use super::bounds::{MAX_QUEUE_DEPTH, MAX_QUEUE_NAME_BYTES};
use super::field::quoted;

pub const ROOT: &str = "root";

pub fn check_name(name: &str) -> Result<(), String> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_:#/@-".contains(&byte);
    if (1..=MAX_QUEUE_NAME_BYTES).contains(&name.len()) && name.bytes().all(allowed) {
        return Ok(());
    }
    Err(format!(
        "{} is not a queue name: use 1 to {MAX_QUEUE_NAME_BYTES} of a-z, 0-9 and _:#/@-",
        quoted(name)
    ))
}

pub fn check_depth(depth: usize) -> Result<(), String> {
    if depth > MAX_QUEUE_DEPTH {
        return Err(format!("the path is over the limit of {MAX_QUEUE_DEPTH} levels of queues"));
    }
    Ok(())
}

pub fn check_path(path: &str) -> Result<(), String> {
    path.split('.').zip(1..).try_for_each(|(name, depth)| check_depth(depth).and(check_name(name)))
}

/// Whether the text starts with `root.`, in any letter case.
pub fn is_full(text: &str) -> bool {
    text.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("root."))
}

/// The paths above this one, nearest first.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('.').map(|(dot, _)| &path[..dot])
}

pub fn is_within(path: &str, queue: &str) -> bool {
    path.strip_prefix(queue).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
