//! Maxima, limits, application counts and the overcommit gate.

use allot::config::Limit;
use allot::engine::ReasonKind;

use super::{Amounts, App, Gate, Owner, RESOURCES, World, bound, total};

/// A cap on those below one queue who are charged alike.
struct Cap<'a> {
    kind: ReasonKind,
    queue: usize,
    owner: &'a Owner,
    resources: super::Bound,
    applications: u64,
}

impl Cap<'_> {
    fn covers(&self, other: &Owner) -> bool {
        other.path.contains(&self.queue)
            && match self.kind {
                ReasonKind::UserLimit => other.user == self.owner.user,
                ReasonKind::GroupLimit => other.group == self.owner.group,
                _ => true,
            }
    }
}

impl World {
    fn caps<'a>(&'a self, owner: &'a Owner) -> impl Iterator<Item = Cap<'a>> {
        owner.path.iter().flat_map(move |&queue| {
            let config = &self.queues[queue].config;
            let for_user = |name: &str| {
                config.limits.iter().find(|limit| limit.users.iter().any(|user| user == name))
            };
            let group = owner.group.as_ref();
            let for_group =
                config.limits.iter().find(|it| group.is_some_and(|g| it.groups.contains(g)));
            let cap =
                |kind, resources, applications| Cap { kind, queue, owner, resources, applications };
            let limit = |kind, it: &Limit| cap(kind, bound(&it.max_resources), it.max_applications);
            [
                Some(cap(ReasonKind::QueueMax, self.queues[queue].max, config.max_applications)),
                for_user(&owner.user).or(for_user("*")).map(|it| limit(ReasonKind::UserLimit, it)),
                for_group.map(|it| limit(ReasonKind::GroupLimit, it)),
            ]
            .into_iter()
            .flatten()
        })
    }

    /// Every kind of quota that keeps this much more from an application.
    pub fn quota_bars(&self, app: &App, size: Amounts) -> Vec<ReasonKind> {
        let mut bars = Vec::new();
        for cap in self.caps(&app.owner) {
            let used = || total(self.placed().filter(|ask| cap.covers(&ask.owner)));
            if size.overlaps(cap.resources) && !size.fits_under(cap.resources, used()) {
                bars.push(cap.kind);
            }
            let running = self.apps.values().filter(|it| it.has_slot && cap.covers(&it.owner));
            if !app.has_slot && cap.applications > 0 && running.count() as u64 >= cap.applications {
                bars.push(ReasonKind::MaxApplications);
            }
        }
        bars
    }

    pub fn is_above_a_max(&self, app: &App, size: Amounts) -> bool {
        self.caps(&app.owner).any(|cap| !size.fits_under(cap.resources, Amounts::ZERO))
    }

    /// Whether it needs a slot under a count of applications that has no more than `few` left.
    pub fn has_few_slots(&self, app: &App, few: usize) -> bool {
        let is_nearly_full = |cap: Cap| {
            let running = self.apps.values().filter(|it| it.has_slot && cap.covers(&it.owner));
            cap.applications > 0 && (running.count() + few) as u64 >= cap.applications
        };
        !app.has_slot && self.caps(&app.owner).any(is_nearly_full)
    }

    /// The part of its minimum that an application has yet to get.
    pub fn missing(&self, app: &App) -> Amounts {
        if app.met_minimum { Amounts::ZERO } else { app.minimum.beyond(total(self.placed_of(app))) }
    }

    /// The capacity of schedulable nodes, and what runs on them.
    fn schedulable(&self) -> (Amounts, Amounts) {
        let nodes = || self.nodes.values().filter(|node| node.schedulable);
        (nodes().map(|it| it.capacity).sum(), nodes().map(|it| total(self.placed_on(it))).sum())
    }

    fn gate_limit(&self, queue: usize) -> super::Bound {
        let limit =
            if queue == 0 { self.schedulable().0.0.map(Some) } else { self.queues[queue].max };
        let overcommit = &self.queues[queue].config.settings.overcommit;
        std::array::from_fn(|index| {
            let billionths = overcommit.factor_for(RESOURCES[index])?.billionths;
            Some((i128::from(limit[index]?) * i128::from(billionths) / 1_000_000_000) as i64)
        })
    }

    pub fn could_pass(&self, app: &App, gate: usize) -> bool {
        self.missing(app).fits_under(self.gate_limit(gate), Amounts::ZERO)
    }

    pub fn never_admissible(&self, app: &App) -> bool {
        !app.owner.path.iter().all(|&queue| self.could_pass(app, queue))
    }

    /// The gate's rule, with the minimums of those admitted applications that `counts` picks.
    pub fn passes_gate(&self, app: &App, counts: impl Fn(&App) -> bool) -> bool {
        let missing = self.missing(app);
        let mut within_guarantee = None;
        app.owner.path.iter().all(|&queue| {
            let admitted = self.apps.values().filter(|other| {
                other.gate == Gate::Admitted && other.owner.path.contains(&queue) && counts(other)
            });
            let allocated = if queue == 0 { self.schedulable().1 } else { self.allocated(queue) };
            let taken = allocated + admitted.map(|other| self.missing(other)).sum();
            let the_less = taken - taken.beyond(within_guarantee.unwrap_or(taken));
            let passes = missing.fits_under(self.gate_limit(queue), the_less);
            let guaranteed = self.queues[queue].guaranteed;
            if missing.overlaps(guaranteed) && missing.fits_under(guaranteed, taken) {
                within_guarantee.get_or_insert(taken);
            }
            passes
        })
    }
}
