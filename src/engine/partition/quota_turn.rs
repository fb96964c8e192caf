//! Whether waiting work would have quota if nodes were no object.
//!
//! It hands out the quota that is left in scheduling order, on paper, until it reaches that work.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::{HashMap, HashSet};

use super::meters::MeterId;
use super::tickets::Work;
use super::{AppId, AskId, Partition, QueueId};
use crate::engine::order::Key;
use crate::resource::Total;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Child {
    Queue(QueueId),
    Application(AppId),
}

/// One ask, or with `None` all that must start together.
type Piece = (Option<AskId>, Total);

#[derive(Default)]
struct Paper<'a> {
    lines: HashMap<QueueId, BinaryHeap<Reverse<(Key, Child)>>>,
    pieces: HashMap<AppId, Box<dyn Iterator<Item = Piece> + 'a>>,
    given: HashMap<AppId, Total>,
    used: HashMap<MeterId, (Total, u64)>,
}

impl Partition {
    /// `ask` is `None` for the application's minimum.
    pub(super) fn has_quota_in_turn(&self, app: AppId, ask: Option<AskId>) -> bool {
        let tight = self.apps[app].meters.iter().map(|id| &self.meters[*id]).filter(|meter| {
            let queue = &self.queues[meter.queue];
            let wanted = |kind| queue.pending.get(kind) + queue.gate.promised.get(kind);
            let applications = meter.running + queue.waiting_apps + queue.gate.gated;
            meter.max.iter().any(|(kind, max)| {
                queue.gate.gated > 0 || meter.used.get(kind) + wanted(kind) > max
            }) || (meter.max_applications != 0 && applications > meter.max_applications)
        });
        let Some(top) = tight.map(|meter| meter.queue).min_by_key(|id| self.queues[*id].depth)
        else {
            return true;
        };
        let Some(own) = self.pieces(app).find(|(piece, _)| *piece == ask) else { return false };
        let mut paper = Paper::default();
        while self.has_quota_on(&paper, app, &own.1) {
            match self.hand_out(&mut paper, top) {
                Some(served) if served != (app, ask) => {}
                served => return served.is_some(),
            }
        }
        false
    }

    fn pieces(&self, id: AppId) -> impl Iterator<Item = Piece> {
        let app = &self.apps[id];
        let mut members = HashSet::<AskId>::default();
        let mut minimum = app.is_gated().then(|| app.lacking().iter().collect());
        if let Some(whole) = app.whole
            && let Work::Whole { members: asks, .. } = &self.tickets[whole].work
        {
            members.extend(asks);
            minimum = Some(self.need_of(self.demand_of(whole)));
        }
        let is_ready = minimum.is_some() || app.open;
        let asks = self.queued_asks(id).filter(move |ask| is_ready && !members.contains(ask));
        let size = |ask: AskId| self.cluster.shapes[self.asks[ask].shape].size.iter().collect();
        minimum.map(|need| (None, need)).into_iter().chain(asks.map(move |it| (Some(it), size(it))))
    }

    fn has_quota_on(&self, paper: &Paper<'_>, id: AppId, need: &Total) -> bool {
        let (app, nothing) = (&self.apps[id], Default::default());
        let has_slot = app.has_slot || paper.given.contains_key(&id);
        app.meters.iter().all(|id| {
            let (meter, (used, started)) =
                (&self.meters[*id], paper.used.get(id).unwrap_or(&nothing));
            let fits = |(kind, amount)| {
                meter.room(kind).is_none_or(|room| used.get(kind) + amount <= room)
            };
            need.iter().all(fits)
                && (has_slot
                    || meter.max_applications == 0
                    || meter.running + started < meter.max_applications)
        })
    }

    /// Gives quota to the first piece of work below a queue that has enough.
    fn hand_out<'a>(
        &'a self,
        paper: &mut Paper<'a>,
        id: QueueId,
    ) -> Option<(AppId, Option<AskId>)> {
        let queue = &self.queues[id];
        let mut line = paper.lines.remove(&id).unwrap_or_else(|| {
            let queues = queue.children.iter().map(|id| Child::Queue(*id));
            let children = queues.chain(queue.apps.iter().map(|id| Child::Application(*id)));
            children.map(|child| Reverse((self.key_on(paper, child), child))).collect()
        });
        let mut served = None;
        while served.is_none()
            && let Some(Reverse((_, child))) = line.pop()
        {
            served = match child {
                Child::Queue(queue) => self.hand_out(paper, queue),
                Child::Application(app) => self.hand_to(paper, app).map(|ask| (app, ask)),
            };
            line.extend(served.map(|_| Reverse((self.key_on(paper, child), child))));
        }
        paper.lines.insert(id, line);
        served
    }

    fn hand_to<'a>(&'a self, paper: &mut Paper<'a>, id: AppId) -> Option<Option<AskId>> {
        let mut pieces = paper.pieces.remove(&id).unwrap_or_else(|| Box::new(self.pieces(id)));
        let (ask, need) =
            pieces.find(|(ask, need)| ask.is_none() || self.has_quota_on(paper, id, need))?;
        if !self.has_quota_on(paper, id, &need) {
            return None;
        }
        let takes_slot = !self.apps[id].has_slot && !paper.given.contains_key(&id);
        for meter in &self.apps[id].meters {
            let (used, started) = paper.used.entry(*meter).or_default();
            used.add(need.iter());
            *started += u64::from(takes_slot);
        }
        paper.given.entry(id).or_default().add(need.iter());
        paper.pieces.insert(id, pieces);
        Some(ask)
    }

    fn key_on(&self, paper: &Paper<'_>, child: Child) -> Key {
        match child {
            Child::Queue(id) => {
                let queue = &self.queues[id];
                self.queue_key(queue, paper.used.get(&queue.meter).map(|(used, _)| used))
            }
            Child::Application(id) => self.app_key(&self.apps[id], paper.given.get(&id)),
        }
    }
}
