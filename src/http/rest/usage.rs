//! What each user and group has in each queue, summed from the applications.

use std::collections::{BTreeMap, BTreeSet};

use axum::extract::Path;
use foldhash::HashMap;
use serde_json::{Value, json};

use super::{Named, cluster, queues, sparse};
use crate::config::{Config, Limit};
use crate::engine::{ApplicationView, Engine};
use crate::http::request::{Answer, Refusal, Scope, reply};
use crate::resource::{Name, Quantities};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    User,
    Group,
}

struct Running {
    id: Name,
    queue: Name,
    group: Option<Name>,
    allocated: Quantities,
}

#[derive(Default)]
struct Usage<'a> {
    amounts: BTreeMap<&'a Name, i64>,
    applications: Vec<&'a Name>,
    children: BTreeSet<&'a str>,
}

/// By queue and name.
type Limits<'a> = HashMap<(&'a str, &'a str), &'a Limit>;

pub async fn users(scope: Scope, Path(named): Path<Named>) -> Answer {
    answer(scope, Kind::User, named.name).await
}

pub async fn groups(scope: Scope, Path(named): Path<Named>) -> Answer {
    answer(scope, Kind::Group, named.name).await
}

async fn answer(scope: Scope, kind: Kind, wanted: Option<Name>) -> Answer {
    let mut owners = BTreeMap::<Name, Vec<Running>>::new();
    let add = |view: ApplicationView| {
        let ApplicationView { id, queue, charged_group: group, allocated, .. } = view;
        let owner = if kind == Kind::User { Some(view.user.name) } else { group.clone() };
        let counts = view.allocations > 0 && (wanted.is_none() || wanted == owner);
        if let Some(owner) = owner.filter(|_| counts) {
            owners.entry(owner).or_default().push(Running { id, queue, group, allocated });
        }
    };
    scope.pages(Engine::applications).for_each(add).await?;
    if let Some(name) = wanted.as_ref().filter(|_| owners.is_empty()) {
        let what = if kind == Kind::User { "usage by the user" } else { "usage by the group" };
        return Err(Refusal::not_found(what, name));
    }
    reply(move || {
        let config = scope.shim.config();
        let limits = limits(config.current(), &scope.partition, kind);
        let mut all = owners.iter().map(|(name, running)| owner(kind, name, running, &limits));
        if wanted.is_some() { all.next().into() } else { all.collect() }
    })
    .await
}

fn limits<'a>(config: &'a Config, partition: &str, kind: Kind) -> Limits<'a> {
    let mut limits = Limits::default();
    for queue in cluster::settings(config, partition).into_iter().flat_map(|it| it.root.subtree()) {
        for limit in &queue.limits {
            let names = if kind == Kind::User { &limit.users } else { &limit.groups };
            limits.extend(names.iter().map(|name| ((queue.path.as_str(), name.as_str()), limit)));
        }
    }
    limits
}

fn owner(kind: Kind, name: &str, running: &[Running], limits: &Limits<'_>) -> Value {
    let mut usage = BTreeMap::<&str, Usage<'_>>::new();
    for application in running {
        let (mut path, mut child) = (application.queue.as_str(), None);
        while !path.is_empty() {
            let usage = usage.entry(path).or_default();
            usage.applications.push(&application.id);
            usage.children.extend(child);
            for (resource, amount) in application.allocated.iter() {
                let sum = usage.amounts.entry(resource).or_default();
                *sum = sum.saturating_add(amount);
            }
            (path, child) = (queues::parent(path), Some(path));
        }
    }
    // Each user has the wildcard's limit to themselves, while groups are charged as `*`.
    let limit = |path| {
        let wildcard = limits.get(&(path, "*")).filter(|_| kind == Kind::User);
        limits.get(&(path, name)).or(wildcard).copied()
    };
    let mut owner = match kind {
        Kind::User => {
            let charged =
                running.iter().filter_map(|it| Some((it.id.as_str(), it.group.as_deref()?)));
            json!({"userName": name, "groups": charged.collect::<Value>()})
        }
        Kind::Group => {
            json!({"groupName": name, "applications": running.iter().map(|it| &it.id).collect::<Vec<_>>()})
        }
    };
    owner["queues"] = tree("root", &usage, &limit);
    sparse(owner)
}

fn tree<'a>(
    path: &'a str,
    all: &BTreeMap<&str, Usage<'a>>,
    limit_at: &impl Fn(&'a str) -> Option<&'a Limit>,
) -> Value {
    let Some(usage) = all.get(path) else { return Value::Null };
    let limit = limit_at(path);
    let mut queue = json!({
        "queuePath": path,
        "resourceUsage": usage.amounts,
        "runningApplications": usage.applications,
        "maxResources": limit.map(|limit| &limit.max_resources),
        "maxApplications": limit.map(|limit| limit.max_applications).filter(|most| *most > 0),
    });
    queue["children"] = usage.children.iter().map(|child| tree(child, all, limit_at)).collect();
    sparse(queue)
}
