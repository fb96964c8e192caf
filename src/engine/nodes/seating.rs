//! Gives an allocation its GPUs by name, once its node has been chosen.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashSet;
use smol_str::format_smolstr;

use super::capacity::Capacity;
use super::devices::{Devices, Health, Holder, Seat};
use super::node::Node;
use super::state::Nodes;
use crate::engine::api::Device;
use crate::engine::common::{AskId, Assignment, NodeId, ShapeId};
use crate::resource::{Kind, Name, WHOLE_GPU};

impl Nodes {
    /// The devices of one kind that take work.
    fn working<'a>(&'a self, node: &'a Node, kind: Kind) -> impl Iterator<Item = Name> + 'a {
        let resource = self.kinds.name(kind);
        let listed = node.traits.devices.iter().filter(move |it| it.resource == *resource);
        let count = node.capacity.get(kind).filter(|_| listed.clone().next().is_none());
        let numbered =
            (0..count.unwrap_or(0) / WHOLE_GPU).map(|number| format_smolstr!("{number}"));
        listed.filter(|it| !it.is_failed).map(|it| it.name.clone()).chain(numbered)
    }

    /// Seats a shape on the devices that are named, and on the tightest others for the rest.
    /// Returns false if there were too few, as only a replay may find.
    fn seat_among(
        &self,
        devices: &mut Devices,
        ((id, shape), holder): (Assignment, &Holder),
        mut named: &[Name],
        capacity: Capacity,
    ) -> bool {
        let (node, mut had_room) = (&self.nodes[id], true);
        for &(kind, amount) in &self.shapes[shape].gpus {
            let (count, thousandths) =
                ((amount / WHOLE_GPU).max(1) as usize, amount.min(WHOLE_GPU));
            let own = named.split_off(..count.min(named.len())).unwrap_or_default();
            let mut seen = HashSet::default();
            let mut chosen: Vec<Name> = own.iter().filter(|it| seen.insert(*it)).cloned().collect();
            let gap = |capacity| {
                let layout = devices.layout(kind, capacity, 0);
                layout.tightest(thousandths).and_then(|index| layout.gaps[index].1.cloned())
            };
            let unused = self.working(node, kind).filter(|it| devices.used(kind, it) == 0);
            let others = std::iter::once_with(|| gap(capacity)).flatten().chain(unused);
            let others = others.chain(std::iter::once_with(|| gap(Capacity::Free)).flatten());
            let missing = count - chosen.len();
            chosen.extend(others.filter(|it| !seen.contains(it)).take(missing));
            had_room &= chosen.len() == count;
            if chosen.is_empty() {
                chosen.extend(self.working(node, kind).min_by_key(|it| devices.used(kind, it)));
            }
            for device in chosen {
                let (holder, health, is_leaving, is_out) =
                    (holder.clone(), Health::Working, false, false);
                devices.add(Seat { kind, device, thousandths, holder, health, is_leaving, is_out });
            }
        }
        had_room
    }

    /// Replaces any seats that the holder has. Call it beside [`Self::count`].
    pub fn seat(&mut self, on: Assignment, holder: &Holder, named: &[Name]) {
        let mut devices = std::mem::take(&mut self.nodes[on.0].devices);
        devices.remove(holder);
        self.seat_among(&mut devices, (on, holder), named, Capacity::Unheld);
        self.nodes[on.0].devices = devices;
        if !named.is_empty() {
            self.review_devices(on.0);
        }
    }

    pub fn unseat(&mut self, node: NodeId, holder: &Holder) {
        self.nodes[node].devices.remove(holder);
    }

    pub fn set_leaving(&mut self, node: NodeId, ask: AskId, is_leaving: bool) {
        self.nodes[node].devices.change(&Holder::Ask(ask), |seat| seat.is_leaving = is_leaving);
    }

    /// The devices of each member, for members that share and so must be seated together.
    /// It is empty if they need not be, and `None` if they cannot be.
    pub fn seat_together(&self, members: &[Assignment]) -> Option<Vec<Vec<Name>>> {
        if members.len() < 2 || !members.iter().any(|(_, shape)| self.shapes[*shape].has_share()) {
            return Some(Vec::new());
        }
        let mut order: Vec<usize> = (0..members.len()).collect();
        order.sort_by_key(|index| {
            Reverse(self.shapes[members[*index].1].gpus.first().map(|it| it.1))
        });
        let (mut trials, mut names) = (BTreeMap::new(), vec![Vec::new(); members.len()]);
        for index in order {
            let (on, holder) = (members[index], Holder::Foreign(format_smolstr!("\0{index}")));
            let devices = trials.entry(on.0).or_insert_with(|| self.nodes[on.0].devices.clone());
            self.seat_among(devices, (on, &holder), &[], Capacity::Free).then_some(())?;
            names[index] = self.names_in(devices, &holder, on.1);
        }
        Some(names)
    }

    /// Whether these members' GPUs would fit a node that ran only foreign allocations.
    pub fn gpus_fit_when_empty(
        &self,
        node: NodeId,
        members: impl Iterator<Item = ShapeId>,
    ) -> bool {
        let mut wanted: Vec<_> =
            members.flat_map(|shape| self.shapes[shape].gpus.clone()).collect();
        wanted.sort_unstable_by(|a, b| b.cmp(a));
        wanted.chunk_by(|a, b| a.0 == b.0).all(|amounts| {
            let mut layout = self.nodes[node].layout(Capacity::WhenEmpty, amounts[0].0);
            amounts.iter().for_each(|(_, amount)| layout.take(*amount));
            layout.whole >= 0
        })
    }

    pub fn devices_of(&self, (node, shape): Assignment, holder: &Holder) -> Vec<Name> {
        self.names_in(&self.nodes[node].devices, holder, shape)
    }

    fn names_in(&self, devices: &Devices, holder: &Holder, shape: ShapeId) -> Vec<Name> {
        let of_kind =
            |kind| devices.seats().iter().filter(move |it| it.kind == kind && it.holder == *holder);
        self.shapes[shape]
            .gpus
            .iter()
            .flat_map(|(kind, _)| of_kind(*kind))
            .map(|it| it.device.clone())
            .collect()
    }

    /// Notes which seats are on devices that have failed or gone.
    pub(super) fn review_devices(&mut self, id: NodeId) {
        let node = &self.nodes[id];
        let kinds = node.capacity.kinds().filter(|kind| self.kinds.is_device(*kind));
        let working = kinds.flat_map(|kind| self.working(node, kind).map(move |it| (kind, it)));
        let working: HashSet<_> = working.collect();
        let listed: HashSet<_> =
            node.traits.devices.iter().filter_map(|it| self.kinds.find(&it.resource)).collect();
        self.nodes[id].devices.set_health(|seat| {
            match working.contains(&(seat.kind, seat.device.clone())) {
                true => Health::Working,
                false if listed.contains(&seat.kind) => Health::Failed,
                false => Health::Uncounted,
            }
        });
        self.mark_moved(id);
    }

    /// Every device, with the thousandths of it that are allocated.
    pub fn describe_devices(&self, id: NodeId) -> Vec<(Device, i64)> {
        let node = &self.nodes[id];
        let plain = |kind, name, is_failed| Device {
            name,
            resource: self.kinds.name(kind).clone(),
            is_failed,
            ..Device::default()
        };
        let mut all = node.traits.devices.clone();
        for kind in node.capacity.kinds().filter(|kind| self.kinds.is_device(*kind)) {
            if all.iter().all(|it| it.resource != *self.kinds.name(kind)) {
                all.extend(self.working(node, kind).map(|name| plain(kind, name, false)));
            }
        }
        for seat in node.devices.seats().iter().filter(|seat| seat.health != Health::Working) {
            if all
                .iter()
                .all(|it| (&it.resource, &it.name) != (self.kinds.name(seat.kind), &seat.device))
            {
                all.push(plain(seat.kind, seat.device.clone(), true));
            }
        }
        let used = |it: &Device| {
            self.kinds.find(&it.resource).map_or(0, |kind| node.devices.used(kind, &it.name))
        };
        all.into_iter().map(|it| (used(&it), it)).map(|(used, it)| (it, used)).collect()
    }
}
