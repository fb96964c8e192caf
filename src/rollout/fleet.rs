//! The instances of one application, as its shim reports them.

use std::collections::BTreeMap;

use crate::engine::Time;
use crate::proto::admin as pb;

#[derive(Debug, Default)]
pub struct Fleet {
    instances: BTreeMap<u32, Instance>,
    healthy: usize,
    bytes: usize,
}

#[derive(Debug)]
pub struct Instance {
    pub key: String,
    pub spec: pb::InstanceSpec,
    pub healthy_since: Option<Time>,
    /// When it last stopped being healthy.
    pub relapsed: Option<Time>,
    pub failed: bool,
    pub message: String,
}

impl Fleet {
    pub fn report(&mut self, now: Time, report: pb::InstanceReport) {
        let before = self.instances.remove(&report.instance);
        self.healthy -= usize::from(before.as_ref().is_some_and(Instance::is_healthy));
        self.bytes -= before.as_ref().map_or(0, Instance::bytes);
        if report.allocation_key.is_empty() {
            return;
        }
        let before = before.filter(|before| before.key == report.allocation_key);
        let (since, relapsed) = before.map_or((None, None), |it| (it.healthy_since, it.relapsed));
        let is_healthy = report.healthy && !report.failed;
        let instance = Instance {
            key: report.allocation_key,
            spec: report.spec.unwrap_or_default(),
            healthy_since: is_healthy.then(|| since.unwrap_or(now)),
            relapsed: (since.is_some() && !is_healthy).then_some(now).or(relapsed),
            failed: report.failed,
            message: report.message,
        };
        self.healthy += usize::from(is_healthy);
        self.bytes += instance.bytes();
        self.instances.insert(report.instance, instance);
    }

    pub fn get(&self, instance: u32) -> Option<&Instance> {
        self.instances.get(&instance)
    }

    pub fn is_healthy(&self, instance: u32) -> bool {
        self.get(instance).is_some_and(Instance::is_healthy)
    }

    pub fn healthy(&self) -> usize {
        self.healthy
    }

    pub fn is_empty(&self) -> bool {
        self.instances.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &Instance)> {
        self.instances.iter().map(|(number, instance)| (*number, instance))
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Instance {
    fn bytes(&self) -> usize {
        let resources: usize = self.spec.resources.keys().map(|name| name.len() + 64).sum();
        1024 + self.key.len() + self.spec.payload.len() + self.message.len() + resources
    }

    pub fn is_healthy(&self) -> bool {
        self.healthy_since.is_some()
    }
}
