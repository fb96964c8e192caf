//! Keeps the keys that queues and applications are sorted by up to date.

use super::state::Partition;
use crate::engine::common::{Context, QueueId};
use crate::engine::plan::{Scene, keys, models, stuck};

impl Partition {
    pub fn refresh_keys(&mut self, cx: &Context) {
        self.find_stuck_work(cx);
        self.ledger.tick_usage(cx.now);
        self.ledger.review_order(cx);
        while let Some(id) = self.ledger.next_stale_app() {
            let priority = stuck::priority_to_lend(self.view(cx), id);
            let Self { nodes, ledger, agenda, .. } = self;
            ledger.lend_priority(id, priority);
            ledger.charge_user(cx.now, id, |it| {
                f64::from_bits(nodes.share_of(it[id].allocated.iter()))
            });
            agenda.set_key(
                agenda[id].rank,
                keys::of_app(nodes, ledger, &ledger[id], &ledger[id].allocated),
            );
        }
        let Self { nodes, ledger, agenda, .. } = self;
        while let Some(id) = ledger.next_stale_queue() {
            ledger.charge_queue(cx.now, id, |it| {
                let used = &it.quota_of(id).used;
                keys::share_above_guarantee(nodes, &it[id], used, used)
            });
            let totals = [&ledger.quota_of(id).used, &ledger[id].pending];
            agenda.set_key(agenda[id].rank, keys::of_queue(nodes, ledger, &ledger[id], totals));
        }
    }

    /// Makes the keys for a turn of a leaf's applications again. Returns the cost.
    pub(super) fn go_on_sorting(&mut self, cx: &Context, leaf: QueueId) -> usize {
        let apps = self.ledger.take_unsorted(cx, leaf);
        self.refresh_keys(cx);
        apps.into_iter().for_each(|app| self.agenda.catch_up(app));
        cx.limits.turn
    }

    fn find_stuck_work(&mut self, cx: &Context) {
        let mut changed = self.agenda.take_doubtful_demands(cx);
        changed.retain(|&id| {
            let Some(known) = self.agenda.fits_empty(id) else { return false };
            let fits = stuck::fits_empty_cluster(&mut self.scene(cx), id);
            self.agenda.set_fits_empty(id, fits);
            known != fits
        });
        if !changed.is_empty() {
            self.agenda.forget_fits_empty(&changed);
        }
        while let Some(id) = self.agenda.next_unchecked() {
            let (app, mut is_stuck) = (self.agenda[id].app, true);
            for demand in self.agenda[id].demands.clone() {
                let known = self.agenda.fits_empty(demand);
                let fits =
                    known.unwrap_or_else(|| stuck::fits_empty_cluster(&mut self.scene(cx), demand));
                self.agenda.set_fits_empty(demand, fits);
                let judge = |scene: &mut Scene| stuck::is_stuck(scene.view(), id, fits);
                is_stuck &= models::with(&mut self.scene(cx), (id, demand), judge);
            }
            if self.agenda.set_stuck(id, is_stuck) {
                self.ledger.touch_key(app);
            }
        }
    }
}
