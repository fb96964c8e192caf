//! Whether waiting work would have quota if nodes were no object.
//!
//! It hands out the quota that is left in scheduling order, on paper, until it reaches that work.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::{HashMap, HashSet};

use crate::engine::agenda::Work;
use crate::engine::collections::Key;
use crate::engine::common::{AppId, AskId, QueueId, QuotaId};
use crate::engine::plan::{View, keys};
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
    used: HashMap<QuotaId, (Total, u64)>,
}

/// The quota that would hold an ask once the work before it had started. `ask` is `None` for the minimum.
pub(super) fn lacks_quota_in_turn(view: View, app: AppId, ask: Option<AskId>) -> Option<QuotaId> {
    let tight =
        view[app].quotas.iter().map(|id| &view[*id]).filter(|quota| {
            let queue = &view[quota.queue];
            let wanted = |kind| queue.pending.get(kind) + queue.gate.promised.get(kind);
            let applications = quota.running + queue.waiting_apps + queue.gate.gated;
            quota.max.iter().any(|(kind, max)| {
                queue.gate.gated > 0 || quota.used.get(kind) + wanted(kind) > max
            }) || (quota.max_applications != 0 && applications > quota.max_applications)
        });
    let top = tight.map(|quota| quota.queue).min_by_key(|id| view[*id].depth)?;
    let (_, need) = pieces(view, app).find(|(piece, _)| *piece == ask)?;
    let mut paper = Paper::default();
    loop {
        if let Some(quota) = lacks_quota_on(view, &paper, app, &need) {
            return Some(quota);
        }
        hand_out(view, &mut paper, top).filter(|served| *served != (app, ask))?;
    }
}

fn pieces(view: View<'_>, id: AppId) -> impl Iterator<Item = Piece> {
    let app = &view[id];
    let mut members = HashSet::<AskId>::default();
    let mut minimum = app.is_gated().then(|| app.lacking().iter().collect());
    if let Some(ticket) = view.agenda[id].all_at_once
        && let Work::AllAtOnce { members: asks, .. } = &view[ticket].work
    {
        members.extend(asks);
        minimum = Some(view.need(ticket));
    }
    let is_ready = minimum.is_some() || view.agenda[id].open;
    let asks = view.agenda.queued_asks(id).filter(move |ask| is_ready && !members.contains(ask));
    let size = move |ask: AskId| view.size(ask).iter().collect();
    minimum.map(|need| (None, need)).into_iter().chain(asks.map(move |it| (Some(it), size(it))))
}

fn lacks_quota_on(view: View, paper: &Paper<'_>, id: AppId, need: &Total) -> Option<QuotaId> {
    let (app, nothing) = (&view[id], Default::default());
    let has_slot = app.has_slot || paper.given.contains_key(&id);
    app.quotas.iter().copied().find(|id| {
        let (quota, (used, started)) = (&view[*id], paper.used.get(id).unwrap_or(&nothing));
        let fits =
            |(kind, amount)| quota.room(kind).is_none_or(|room| used.get(kind) + amount <= room);
        let has_slot = has_slot
            || quota.max_applications == 0
            || quota.running + started < quota.max_applications;
        !has_slot || !need.iter().all(fits)
    })
}

/// Gives quota to the first piece of work below a queue that has enough.
fn hand_out<'a>(
    view: View<'a>,
    paper: &mut Paper<'a>,
    id: QueueId,
) -> Option<(AppId, Option<AskId>)> {
    let queue = &view[id];
    let mut line = paper.lines.remove(&id).unwrap_or_else(|| {
        let queues = queue.children.iter().map(|id| Child::Queue(*id));
        let children = queues.chain(queue.apps.iter().map(|id| Child::Application(*id)));
        children.map(|child| Reverse((key_on(view, paper, child), child))).collect()
    });
    let mut served = None;
    while served.is_none()
        && let Some(Reverse((_, child))) = line.pop()
    {
        served = match child {
            Child::Queue(queue) => hand_out(view, paper, queue),
            Child::Application(app) => hand_to(view, paper, app).map(|ask| (app, ask)),
        };
        line.extend(served.map(|_| Reverse((key_on(view, paper, child), child))));
    }
    paper.lines.insert(id, line);
    served
}

fn hand_to<'a>(view: View<'a>, paper: &mut Paper<'a>, id: AppId) -> Option<Option<AskId>> {
    let mut pieces = paper.pieces.remove(&id).unwrap_or_else(|| Box::new(pieces(view, id)));
    let (ask, need) = pieces
        .find(|(ask, need)| ask.is_none() || lacks_quota_on(view, paper, id, need).is_none())?;
    if lacks_quota_on(view, paper, id, &need).is_some() {
        return None;
    }
    let takes_slot = !view[id].has_slot && !paper.given.contains_key(&id);
    for quota in &view[id].quotas {
        let (used, started) = paper.used.entry(*quota).or_default();
        used.add(need.iter());
        *started += u64::from(takes_slot);
    }
    paper.given.entry(id).or_default().add(need.iter());
    paper.pieces.insert(id, pieces);
    Some(ask)
}

fn key_on(view: View, paper: &Paper<'_>, child: Child) -> Key {
    let more = |total: &Total, given: Option<&Total>, times| {
        let mut total = total.clone();
        total.add_times(given.into_iter().flat_map(Total::iter), times);
        total
    };
    match child {
        Child::Queue(id) => {
            let given = paper.used.get(&view[id].quota).map(|(used, _)| used);
            let (used, pending) = (&view.ledger.quota_of(id).used, &view[id].pending);
            keys::of_queue(
                view.nodes,
                view.ledger,
                &view[id],
                [&more(used, given, 1), &more(pending, given, -1)],
            )
        }
        Child::Application(id) => {
            let allocated = more(&view[id].allocated, paper.given.get(&id), 1);
            keys::of_app(view.nodes, view.ledger, &view[id], &allocated)
        }
    }
}
