//! The nodes on which room comes free when the shim confirms, by how much is then unheld.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::{Capacity, Nodes};
use crate::engine::collections::{MarkedIds, SideTable, count_step};
use crate::engine::common::{NodeId, ShapeId};
use crate::resource::{Kind, Total};

/// It is brought up to date only when a search for victims needs it.
#[derive(Clone, Default)]
pub(super) struct Vacating {
    pub changed: MarkedIds<NodeId>,
    filed: SideTable<NodeId, SmallVec<[(Kind, i64); 3]>>,
    by_room: BTreeSet<(Kind, i64, NodeId)>,
}

impl Nodes {
    /// Some that may have room for a shape, with all that do, unless there are `most`. No trial may
    /// have changed a node.
    pub(super) fn vacating_for(&mut self, shape: ShapeId, most: usize) -> Vec<NodeId> {
        let Vacating { changed, filed, by_room } = &mut self.vacating;
        while let Some(id) = changed.pop() {
            filed[id].drain(..).for_each(|(kind, room)| _ = by_room.remove(&(kind, room, id)));
            if let Some(node) = self.nodes.get(id).filter(|node| !node.releasing.is_zero()) {
                let room = |kind| (kind, Total::clamp(node.unused(Capacity::AfterReleases, kind)));
                filed[id] = node.capacity.kinds().map(room).collect();
                by_room.extend(filed[id].iter().map(|&(kind, room)| (kind, room, id)));
            }
        }
        let enough = |(kind, amount): (Kind, i128)| {
            let from = by_room.range((kind, Total::clamp(amount), NodeId::default())..);
            from.take_while(move |(of, ..)| *of == kind).map(|(.., node)| *node)
        };
        // The lists of all kinds are read in step, until the shortest ends.
        let mut lists: Vec<_> =
            self.shapes[shape].size.iter().map(|it| (enough(it), Vec::new())).collect();
        while !lists.is_empty() {
            for (unread, read) in &mut lists {
                count_step();
                let Some(node) = unread.next().filter(|_| read.len() < most) else {
                    return std::mem::take(read);
                };
                read.push(node);
            }
        }
        Vec::new()
    }
}
