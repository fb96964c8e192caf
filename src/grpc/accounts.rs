//! `Admin.GetUsage`

use std::collections::BTreeMap;

use tonic::Status;

use super::views::nanos;
use crate::engine::{Account, Seconds, Time};
use crate::proto::admin as pb;
use crate::records::Keeper;
use crate::resource::{Name, counts_bytes};
use crate::runtime::{LookupError, Registry};
use crate::store::start_of_day;

const GIB: f64 = (1_u64 << 30) as f64;

/// A shim that has gone still has its accounts.
pub async fn shim_named(registry: &Registry, keeper: &Keeper, id: &str) -> Result<Name, Status> {
    match (registry.choose(id), &keeper.shims().await[..]) {
        (Ok(shim), _) => Ok(shim.id.clone()),
        (Err(LookupError::NoShims), [only]) => Ok(only.clone()),
        (Err(LookupError::NoShims), [first, second, ..]) => {
            Err(LookupError::Ambiguous(first.clone(), second.clone()).into())
        }
        (Err(LookupError::Unknown(id)), stored) if stored.contains(&id) => Ok(id),
        (Err(error), _) => Err(error.into()),
    }
}

pub async fn usage(
    keeper: &Keeper,
    (shim, partition): (&Name, &str),
    request: &pb::GetUsageRequest,
    now: Time,
) -> Result<pb::GetUsageResponse, Status> {
    let since = start_of_day(Time(request.since.try_into().unwrap_or(0)));
    let mut sums = BTreeMap::<Name, Account>::new();
    let add = |it: &Account| {
        if it.partition.eq_ignore_ascii_case(partition) {
            sums.entry(if request.by_user { &it.user } else { &it.queue }.clone())
                .or_default()
                .add(it);
        }
    };
    keeper.visit_accounts(shim, since, add).await?;
    let entries = sums.into_iter().map(|(name, sum)| pb::Usage {
        name: name.into(),
        hours: hours(sum.used),
        lost_hours: hours(sum.lost),
        idle_hours: hours(sum.idle),
        starts: sum.starts,
        mean_wait_seconds: sum.waited_seconds / sum.starts.max(1) as f64,
        longest_wait_seconds: sum.longest_wait_seconds,
    });
    Ok(pb::GetUsageResponse { since: nanos(since), until: nanos(now), entries: entries.collect() })
}

fn hours(seconds: Seconds) -> BTreeMap<String, f64> {
    let unit = |name: &str| if counts_bytes(name) { GIB } else { 1.0 };
    seconds.into_iter().map(|(name, it)| (name.to_string(), it / 3600.0 / unit(&name))).collect()
}
