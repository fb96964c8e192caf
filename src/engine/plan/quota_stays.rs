//! The applications under a quota that are in an owner's way. Of many, only those that bear on its
//! outlook are looked at, and they are picked out again after a second.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use super::outlook::{Owner, Stay, count_to_cover};
use crate::engine::common::{AppId, QuotaId};
use crate::resource::Total;

const PICK_LASTS: Duration = Duration::from_secs(1);

impl Owner<'_> {
    /// Enough for its need and what the quota is `short` of, if there are so many.
    pub fn stays_in(&self, quota: QuotaId, short: &Total) -> Vec<Stay> {
        let (view, key) = (self.view, (self.view[self.id].number, quota));
        let mut enough = view.need(self.id);
        enough.add(short.iter());
        let is_charged = |app: &&AppId| {
            let app = view.ledger.apps().get(**app);
            app.is_some_and(|it| it.allocations > 0 && it.quotas.contains(&quota))
        };
        let with_stay = |app: &AppId| (*app, self.stay_of_application(*app));
        let (until, picked) = &mut *view.agenda.in_the_way.borrow_mut();
        let known = picked.get(&key).filter(|_| view.cx.now < *until);
        let mut stays: Vec<_> =
            known.into_iter().flatten().filter(is_charged).map(with_stay).collect();
        if known.is_none() || count_to_cover(stays.iter().map(|it| &it.1), short).is_none() {
            let queues = view.ledger.subtree(view[quota].queue);
            let running = queues.iter().flat_map(|it| &view[*it].running_apps);
            stays = running.filter(is_charged).map(with_stay).collect();
            view.agenda.count_looks(stays.len());
            // A query must change no decision.
            if view.cx.is_scheduling && stays.len() > 2 * view.cx.limits.turn {
                if view.cx.now >= *until {
                    (*until, *picked) = (view.cx.now + PICK_LASTS, Default::default());
                }
                picked.insert(key, self.pick(&mut stays, &enough));
            }
        }
        stays.into_iter().map(|(_, stay)| stay).collect()
    }

    /// Those that may end first, that should, and that are newest, with some to spare.
    fn pick(&self, stays: &mut [(AppId, Stay)], enough: &Total) -> Vec<AppId> {
        let mut picked = BTreeSet::new();
        let mut take_first = |stays: &[(AppId, Stay)]| {
            let count = count_to_cover(stays.iter().map(|it| &it.1), enough).unwrap_or(stays.len());
            picked.extend(stays.iter().take(count + self.view.cx.limits.turn / 4).map(|it| it.0));
        };
        stays.sort_unstable_by_key(|(app, _)| self.view[*app].sequence);
        stays.sort_by_key(|(_, it)| self.earliest(it));
        take_first(stays);
        stays.sort_by_key(|(_, it)| self.expected(it));
        take_first(stays);
        stays.sort_by_key(|(_, it)| Reverse(it.since));
        take_first(stays);
        picked.into_iter().collect()
    }
}
