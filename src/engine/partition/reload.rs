//! Applies a configuration. Only work whose rules have changed is looked at again.

use std::collections::BTreeSet;

use super::state::Partition;
use crate::config::PartitionConfig;
use crate::engine::common::{AppId, Change, Context, QueueId, QuotaId, Quotas, WakeCause};

/// With `None` the partition drains. No running work is lost.
pub(super) fn reconfigure(it: &mut Partition, cx: &mut Context, config: Option<&PartitionConfig>) {
    let Some(config) = config else { return it.ledger.drain(cx) };
    it.nodes.set_policy(config.node_policy, &config.resource_weights);
    let [changed, limited] = it.ledger.changed_by(it.nodes.kinds_mut(), config);

    // Holds name the quotas of users and groups, which may come and go.
    for hold in it.holds.all().ids() {
        match it.holds[hold].is_firm() {
            true => it.holds.set_quotas(hold, Quotas::new()),
            false => it.revoke(cx, hold),
        }
    }
    it.ledger.configure(cx, it.nodes.kinds_mut(), config);
    limit_again(it, cx, &limited);
    for hold in it.holds.all().ids() {
        let quotas = it.holds[hold].app.map(|app| it.ledger[app].quotas.clone());
        it.holds.set_quotas(hold, quotas.unwrap_or_default());
    }
    it.review_scheme(cx, config.limited_resources());

    it.reconsider_soon(cx, &apps_in(it, &changed));
    for quota in changed.iter().map(|queue| it.ledger[*queue].quota) {
        report_changed(cx, quota);
    }
    cx.changes.extend([Change::NodesChanged, Change::Signal(WakeCause::Shares), Change::Victims]);
    it.ledger.drop_drained_queues(cx);
    it.holds.places_mut().mark_where(|_| true);
}

/// The new charges come first, so a quota that stays keeps its id, and those who wait for it.
fn limit_again(it: &mut Partition, cx: &mut Context, queues: &BTreeSet<QueueId>) {
    let mut old = Vec::new();
    for app in apps_in(it, queues) {
        let leaving = it.view(cx).leaving_of(app);
        old.push((app, it.ledger.attach_limits(it.nodes.kinds_mut(), app, &leaving), leaving));
    }
    for (app, quotas, leaving) in old {
        for quota in quotas {
            it.ledger.discharge(app, quota, &leaving);
            match it.ledger[app].quotas.contains(&quota) {
                true => report_changed(cx, quota),
                false => cx.report(Change::QuotaLeft(quota)),
            }
        }
    }
}

fn report_changed(cx: &mut Context, quota: QuotaId) {
    cx.changes.extend([Change::QuotaEased(quota), Change::Signal(WakeCause::Slots(quota))]);
}

/// Oldest first.
fn apps_in(it: &Partition, queues: &BTreeSet<QueueId>) -> Vec<AppId> {
    let mut apps: Vec<_> = queues.iter().flat_map(|id| &it.ledger[*id].apps).copied().collect();
    apps.sort_by_cached_key(|id| it.ledger[*id].sequence);
    apps
}
