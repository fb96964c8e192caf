//! Keeps a gang's members close: in the tightest domain of each level, or else in the fewest.

use super::packing::Members;
use super::sites;
use crate::engine::api::Domain;
use crate::engine::common::Assignment;
use crate::engine::nodes::{Capacity, Search, Trial};
use crate::resource::Name;

/// In the order of the runs.
pub(super) fn assign(
    nodes: &mut Trial,
    runs: &[Members],
    within: Option<&Domain>,
    levels: &[Name],
) -> Option<Vec<Assignment>> {
    let (mut left, mut found) = (runs.to_vec(), Vec::new());
    fill(&mut nodes.nested(), &mut left, &mut found, within, levels);
    found.sort_by_cached_key(|(_, shape)| runs.iter().position(|(it, ..)| it == shape));
    left.is_empty().then_some(found)
}

/// Takes from `left` all that fits a domain.
fn fill(
    nodes: &mut Trial,
    left: &mut Vec<Members>,
    found: &mut Vec<Assignment>,
    within: Option<&Domain>,
    levels: &[Name],
) {
    if let Some((key, lower)) = levels.split_first() {
        let mut inner = nodes.domains((key, within), &sites::size_of(nodes, left), None);
        while !left.is_empty() {
            let size = sites::size_of(nodes, left);
            let roomy = nodes.domains((key, within), &size, Some(Capacity::Unheld));
            let holds_all = |it: &Domain| assign(nodes, left, Some(it), &[]).is_some();
            let tightest = roomy.into_iter().find(holds_all);
            let Some(next) = tightest.clone().or_else(|| inner.pop()) else { break };
            fill(nodes, left, found, Some(&next), lower);
            if tightest.is_some() {
                break;
            }
        }
    }
    let (search, mut rest) = (Search { within, pack: false }, Vec::new());
    for part in sites::by_part(nodes, left) {
        match part {
            &[(shape, count, first)] if nodes.part_key(shape).is_none() => {
                let before = found.len();
                found.extend((0..count).map_while(|_| nodes.assign(shape, search)));
                let missing = count - (found.len() - before) as u32;
                rest.extend((missing > 0).then_some((shape, missing, first)));
            }
            _ => match sites::assign_part(nodes, part, search) {
                Some(members) => found.extend(members),
                None => rest.extend(part),
            },
        }
    }
    *left = rest;
}
