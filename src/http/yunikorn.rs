//! YuniKorn's metric names, for its dashboards. They have no label for a shim or a
//! partition, so all of those are summed, and amounts are in wire units.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::engine::{ApplicationState, NodeView, PartitionView, QueueView};
use crate::resource::Name;
use crate::runtime::{Lane, Stats};
use crate::serving::exposition::{Kind, Labels, write_header};

/// For each resource, the nodes in each tenth of use.
#[derive(Default)]
pub struct NodeUsage(BTreeMap<Name, [u64; 10]>);

impl NodeUsage {
    pub fn count(&mut self, node: &NodeView) {
        for (name, capacity) in node.capacity.iter() {
            self.0.entry(name.clone()).or_default()[super::rest::decile(node, name, capacity)] += 1;
        }
    }
}

#[derive(Default)]
pub struct Sums(BTreeMap<String, (Kind, &'static str, BTreeMap<Labels, f64>)>);

fn label(key: &str, value: &str) -> Labels {
    Labels::default().with(key, value)
}

fn live_states() -> impl Iterator<Item = ApplicationState> {
    use ApplicationState::{Completed, Failed, Rejected};
    ApplicationState::ALL.iter().copied().filter(|it| !matches!(it, Completed | Failed | Rejected))
}

impl Sums {
    fn add(&mut self, kind: Kind, name: &str, help: &'static str, labels: Labels, value: f64) {
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != ':', "_");
        let family = self.0.entry(format!("yunikorn_{name}"));
        *family.or_insert((kind, help, BTreeMap::new())).2.entry(labels).or_default() += value;
    }

    fn applications(&mut self, state: ApplicationState, count: u64) {
        let labels = label("state", &state.as_str().to_lowercase());
        let help = "Applications by state.";
        self.add(Kind::Gauge, "scheduler_application_total", help, labels, count as f64);
    }

    fn nodes(&mut self, state: &str, count: u64) {
        let labels = label("state", state);
        self.add(Kind::Gauge, "scheduler_node", "Nodes by state.", labels, count as f64);
    }

    pub fn add_shim(&mut self, stats: &Stats) {
        let rejected = |lane: Lane| stats.rejections[lane as usize].iter().sum::<u64>();
        let attempts = [
            ("allocated", stats.waits.iter().sum()),
            ("released", stats.releases),
            ("rejected", rejected(Lane::Allocation)),
            ("error", stats.faults),
        ];
        for (state, count) in attempts {
            let (name, help) = ("scheduler_container_allocation_attempt_total", "Asks by outcome.");
            self.add(Kind::Counter, name, help, label("state", state), count as f64);
        }
        let (accepted, refused) = (stats.accepted_applications, rejected(Lane::Application));
        for (result, count) in
            [("new", accepted + refused), ("accepted", accepted), ("rejected", refused)]
        {
            let (name, help) =
                ("scheduler_application_submission_total", "Applications submitted.");
            self.add(Kind::Counter, name, help, label("result", result), count as f64);
        }
        for state in [ApplicationState::Completed, ApplicationState::Failed] {
            self.applications(state, stats.entered[state as usize]);
        }
        self.nodes("failed", rejected(Lane::Node));
    }

    pub fn add_partition(&mut self, partition: &PartitionView) {
        for state in live_states() {
            self.applications(
                state,
                partition.applications.get(&state).copied().unwrap_or_default(),
            );
        }
        self.nodes("active", partition.nodes.saturating_sub(partition.drained_nodes) as u64);
        self.nodes("draining", partition.drained_nodes as u64);
    }

    pub fn add_usage(&mut self, usage: &NodeUsage) {
        for (resource, counts) in &usage.0 {
            let name = format!("scheduler_{resource}_node_usage_total");
            for (tenth, count) in counts.iter().enumerate() {
                let range = match tenth {
                    0 => "[0,10%]".into(),
                    _ => format!("({}0%,{}0%]", tenth, tenth + 1),
                };
                let help = "Nodes by their use of the resource.";
                self.add(Kind::Gauge, &name, help, label("range", &range), *count as f64);
            }
        }
    }

    pub fn add_queue(&mut self, queue: &QueueView) {
        let state = |state: &str| label("queue", &queue.path).with("state", state);
        let counters = &queue.counters;
        let ended = [
            ("completed", counters.completed_applications),
            ("failed", counters.failed_applications),
        ];
        // YuniKorn counts an application only in the queue that holds it.
        if queue.is_leaf {
            let help = "The queue's applications by state.";
            for live in live_states() {
                let count = queue.applications.get(&live).copied().unwrap_or_default();
                let labels = state(&live.as_str().to_lowercase());
                self.add(Kind::Gauge, "queue_app", help, labels, count as f64);
            }
            for (name, count) in ended {
                self.add(Kind::Gauge, "queue_app", help, state(name), count as f64);
                let help = "The queue's applications that have ended.";
                self.add(Kind::Counter, "queue_app_total", help, state(name), count as f64);
            }
            let name = format!("{}_queue_container", queue.path);
            for (outcome, count) in
                [("allocated", counters.allocations), ("released", counters.releases)]
            {
                let help = "The queue's allocations by outcome.";
                self.add(Kind::Counter, &name, help, label("state", outcome), count as f64);
            }
        }
        let amounts = [
            ("guaranteed", &queue.guaranteed),
            ("max", &queue.max),
            ("allocated", &queue.allocated),
            ("pending", &queue.pending),
            ("preempting", &queue.releasing),
        ];
        let help = "The queue's resources, with vcore in thousandths of a core.";
        for (name, amounts) in amounts {
            for (resource, amount) in amounts.iter() {
                let labels = state(name).with("resource", resource);
                self.add(Kind::Gauge, "queue_resource", help, labels, amount as f64);
            }
        }
        let labels = state("maxRunningApps").with("resource", "apps");
        self.add(Kind::Gauge, "queue_resource", help, labels, queue.max_applications as f64);
    }

    pub fn write(&self, out: &mut String) -> std::fmt::Result {
        for (name, (kind, help, samples)) in &self.0 {
            write_header(out, name, *kind, help);
            for (labels, value) in samples {
                writeln!(out, "{name}{{{}}} {value}", labels.0)?;
            }
        }
        Ok(())
    }
}
