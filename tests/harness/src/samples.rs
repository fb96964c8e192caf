//! Rollouts to store. The benchmarks use them too.

use allot::proto::admin::{self as pb, RolloutState as State};
use allot::store::Change;

const START: i64 = 1_800_000_000_000_000_000;

pub fn summary(key: &str, state: State) -> pb::RolloutSummary {
    pb::RolloutSummary {
        key: key.into(),
        shim: "kubernetes".into(),
        partition: "default".into(),
        application: "web".into(),
        user: "ann".into(),
        state: state.into(),
        started_at: START,
        changed_at: START,
        ..Default::default()
    }
}

/// Two for each instance, as a rollout that goes well has: the instruction, and the verdict.
pub fn instance_event(index: usize) -> pb::InstanceEvent {
    let event = pb::InstanceEvent {
        at: START + index as i64,
        instance: index as u32 / 2,
        ..Default::default()
    };
    if index % 2 == 1 {
        return pb::InstanceEvent {
            action: pb::InstanceAction::Updated.into(),
            user: "allot".into(),
            ..event
        };
    }
    pb::InstanceEvent {
        action: pb::InstanceAction::Updating.into(),
        user: "ann".into(),
        replaces: format!("{index:08x}-0000-4000-8000-000000000000"),
        node: format!("node-{:04}", index % 500),
        ..event
    }
}

/// With one change of state.
pub fn change(summary: pb::RolloutSummary, instance_events: std::ops::Range<usize>) -> Change {
    let event = pb::RolloutEvent {
        at: summary.changed_at,
        state: summary.state,
        user: "ann".into(),
        message: String::new(),
    };
    Change {
        summary,
        events: vec![event],
        instance_events: instance_events.map(instance_event).collect(),
    }
}

pub fn layout(version: u32, overrides: u32) -> pb::InstanceLayout {
    let spec = |variant| {
        let resources = [("memory".into(), 4 << 30), ("vcore".into(), 2000)].into();
        Some(pb::InstanceSpec { resources, payload: format!("web:{version}.{variant}") })
    };
    let overriding = |first| pb::SpecOverride {
        instances: vec![pb::InstanceRange { first, last: first }],
        spec: spec(first + 1),
    };
    pb::InstanceLayout {
        count: Some(5000),
        spec: spec(0),
        overrides: (0..overrides).map(overriding).collect(),
        absent: Vec::new(),
    }
}

pub fn plan(overrides: u32, metadata: usize) -> pb::RolloutPlan {
    pb::RolloutPlan {
        application: "web".into(),
        target: Some(layout(2, overrides)),
        metadata: (0..metadata)
            .map(|index| (format!("key-{index}"), format!("value-{index}")))
            .collect(),
        ..Default::default()
    }
}
