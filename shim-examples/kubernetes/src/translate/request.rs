//! What the kubelet will charge for a pod.

use crate::objects::{Amounts, Container, ContainerStatus, POD_RESIZE_PENDING, Pod, Requests};
use crate::proto::si;

/// Positive amounts in the core's names and units, ordered by name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resources(Box<[(String, i64)]>);

impl Resources {
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    pub fn add(&mut self, name: &str, amount: i64) {
        let sum = total(self.iter().chain([(name, amount)])).resources;
        *self = Self::new(sum.iter().map(|(name, it)| (name.as_str(), it.value)));
    }

    #[cfg(test)]
    pub fn get(&self, name: &str) -> i64 {
        self.iter().find(|(known, _)| *known == name).map_or(0, |(_, amount)| amount)
    }

    /// As one pod's worth: with one of the node's `pods`.
    pub fn of_pod(amounts: &Amounts) -> Self {
        let others = converted(amounts).filter(|(name, _)| *name != "pods");
        Self::new(others.chain([("pods", 1)]))
    }

    pub fn of(amounts: &Amounts) -> Self {
        Self::new(converted(amounts))
    }

    fn new<'a>(amounts: impl Iterator<Item = (&'a str, i64)>) -> Self {
        let positive = amounts.filter(|(_, amount)| *amount > 0);
        let mut amounts: Box<[_]> = positive.map(|(name, n)| (name.to_owned(), n)).collect();
        amounts.sort();
        Self(amounts)
    }
}

/// In the core's names and units, zeros included.
pub fn converted(amounts: &Amounts) -> impl Iterator<Item = (&str, i64)> {
    amounts.iter().map(|(name, amount)| match name {
        "cpu" => ("vcore", amount.thousandths()),
        _ => (name, amount.whole()),
    })
}

/// The sum of the amounts, for the wire.
pub fn total(amounts: impl IntoIterator<Item = (impl Into<String>, i64)>) -> si::Resource {
    let mut total = si::Resource::default();
    for (name, amount) in amounts {
        let sum = total.resources.entry(name.into()).or_default();
        sum.value = sum.value.saturating_add(amount);
    }
    total
}

/// What an ask adds to a total, in which a share of a GPU has a name of its own.
pub fn of_ask(ask: &si::Allocation) -> impl Iterator<Item = (String, i64)> {
    let whole = ask.resource_per_alloc.iter().flat_map(|it| &it.resources);
    let share = ask.device_share.iter();
    let share = share.map(|it| (format!("{}.thousandths", it.resource), it.thousandths.into()));
    whole.map(|(name, it)| (name.clone(), it.value)).chain(share)
}

pub fn of(pod: &Pod) -> Resources {
    let infeasible = pod.status.resize == "Infeasible"
        || pod.condition(POD_RESIZE_PENDING).is_some_and(|it| it.reason == "Infeasible");
    let figure = |container: &Container, statuses: &[ContainerStatus]| {
        let wanted = &container.resources.requests;
        match statuses.iter().find(|status| status.name == container.name) {
            Some(it) => resized(wanted, &it.allocated_resources, &it.resources, infeasible),
            None => wanted.clone(),
        }
    };

    let (mut running, mut peak) = (Amounts::default(), Amounts::default());
    for container in &pod.spec.init_containers {
        let mut own = figure(container, &pod.status.init_container_statuses);
        if container.is_sidecar() {
            running.add(&own);
        } else {
            own.add(&running);
            peak.raise(&own);
        }
    }
    for container in &pod.spec.containers {
        running.add(&figure(container, &pod.status.container_statuses));
    }
    peak.raise(&running);

    let (wanted, status) = (&pod.spec.resources.requests, &pod.status);
    let pod_level = resized(wanted, &status.allocated_resources, &status.resources, infeasible);
    for (name, amount) in wanted.iter() {
        if ["cpu", "memory"].contains(&name) || name.starts_with("hugepages-") {
            peak.set(name, pod_level.get(name).unwrap_or(amount));
        }
    }
    peak.add(&pod.spec.overhead);
    Resources::of_pod(&peak)
}

/// During a resize the most counts, but for a wish that will never be granted.
fn resized(
    wanted: &Amounts,
    allocated: &Amounts,
    actual: &Option<Requests>,
    infeasible: bool,
) -> Amounts {
    let mut most = allocated.clone();
    if let Some(actual) = actual {
        most.raise(&actual.requests);
    }
    if !infeasible || most == Amounts::default() {
        most.raise(wanted);
    }
    most
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::objects::parse;

    fn cpu(amount: &str) -> Value {
        json!({"name": "c", "resources": {"requests": {"cpu": amount}}})
    }

    fn sidecar(amount: &str) -> Value {
        json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": amount}}})
    }

    fn charged(spec: Value) -> Resources {
        of(&parse(json!({"spec": spec})))
    }

    #[test]
    fn an_init_container_counts_with_the_sidecars_before_it() {
        let vcore = |init: Value| {
            charged(json!({"containers": [cpu("4")], "initContainers": init})).get("vcore")
        };
        assert_eq!(vcore(json!([sidecar("250m")])), 4250);
        assert_eq!(vcore(json!([sidecar("250m"), cpu("5")])), 5250);
        assert_eq!(vcore(json!([cpu("5"), sidecar("250m")])), 5000);
    }

    #[test]
    fn pod_level_requests_replace_the_sum_and_overhead_adds_to_it() {
        let requests = json!({"cpu": "1", "memory": "1Ki", "nvidia.com/gpu": "2", "x.io/y": "0"});
        let charged = charged(json!({
            "containers": [{"resources": {"requests": requests}}],
            "resources": {"requests": {"cpu": "3"}},
            "overhead": {"cpu": "50m"},
        }));
        assert_eq!(
            charged.iter().collect::<Vec<_>>(),
            [("memory", 1024), ("nvidia.com/gpu", 2), ("pods", 1), ("vcore", 3050)]
        );
    }

    #[test]
    fn a_resize_is_charged_at_its_largest_unless_it_is_infeasible() {
        let vcore = |wanted: &str, actual: &str, reason: &str| {
            let status = json!({
                "containerStatuses": [cpu(actual)],
                "conditions": [{"type": "PodResizePending", "reason": reason}],
            });
            of(&parse(json!({"spec": {"containers": [cpu(wanted)]}, "status": status})))
                .get("vcore")
        };
        assert_eq!(vcore("8", "16", ""), 16_000);
        assert_eq!(vcore("16", "8", "Deferred"), 16_000);
        assert_eq!(vcore("16", "8", "Infeasible"), 8000);
    }

    #[test]
    fn huge_sums_saturate() {
        assert_eq!(charged(json!({"containers": [cpu("1E"), cpu("1E")]})).get("vcore"), i64::MAX);
    }
}
