//! Applies a configuration. Only work whose rules have changed is looked at again.

use std::collections::BTreeSet;

use super::state::Partition;
use crate::config::PartitionConfig;
use crate::engine::common::{AppId, Change, Context, QueueId, Quotas, WakeCause};

/// With `None` the partition drains. No running work is lost.
pub(super) fn reconfigure(it: &mut Partition, cx: &mut Context, config: Option<&PartitionConfig>) {
    let Some(config) = config else { return it.ledger.drain(cx) };
    it.nodes.set_policy(config.node_policy, &config.resource_weights);
    let [changed, limited] = it.ledger.changed_by(it.nodes.kinds_mut(), config);

    // Holds and waits name the quotas of users and groups, which may be made anew.
    for hold in it.holds.all().ids() {
        match it.holds[hold].is_firm() {
            true => it.holds.set_quotas(hold, Quotas::new()),
            false => it.revoke(cx, hold),
        }
    }
    let relimited = apps_in(it, &limited);
    for &app in &relimited {
        it.agenda(cx).tickets_of(app).into_iter().for_each(|ticket| it.agenda.leave_lines(ticket));
        it.ledger.detach_limits(app, &it.view(cx).leaving_of(app));
    }
    it.ledger.configure(cx, it.nodes.kinds_mut(), config);
    for &app in &relimited {
        let leaving = it.view(cx).leaving_of(app);
        it.ledger.attach_limits(it.nodes.kinds_mut(), app, &leaving);
    }
    for hold in it.holds.all().ids() {
        let quotas = it.holds[hold].app.map(|app| it.ledger[app].quotas.clone());
        it.holds.set_quotas(hold, quotas.unwrap_or_default());
    }
    it.review_scheme(cx, config.limited_resources());

    let apps = apps_in(it, &changed);
    let waiting: u64 = apps.iter().map(|app| it.ledger[*app].pending_asks).sum();
    let are_few = waiting <= cx.limits.asks_at_once() as u64;
    for app in apps {
        it.ledger.drop_claims(cx, app);
        it.ledger.note_reconfigured(app);
        if are_few || limited.contains(&it.ledger[app].queue) {
            it.ledger.unsettle(app);
        }
    }
    for quota in changed.iter().map(|queue| it.ledger[*queue].quota) {
        cx.changes.extend([Change::QuotaEased(quota), Change::Signal(WakeCause::Slots(quota))]);
    }
    cx.changes.extend([Change::NodesChanged, Change::Signal(WakeCause::Shares), Change::Victims]);
    it.ledger.drop_drained_queues(cx);
    it.holds.places_mut().mark_where(|_| true);
}

/// Oldest first.
fn apps_in(it: &Partition, queues: &BTreeSet<QueueId>) -> Vec<AppId> {
    let mut apps: Vec<_> = queues.iter().flat_map(|id| &it.ledger[*id].apps).copied().collect();
    apps.sort_by_cached_key(|id| it.ledger[*id].sequence);
    apps
}
