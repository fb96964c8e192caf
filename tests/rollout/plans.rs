//! Plans: short ways to write them, which instances they change, and which are refused.

use std::collections::BTreeMap;

use allot::proto::admin as pb;
use allot::rollout::{Plan, layout_of};

pub fn spec(payload: &str, cores: i64) -> pb::InstanceSpec {
    let resources = (cores != 0).then(|| ("vcore".into(), cores * 1000)).into_iter().collect();
    pb::InstanceSpec { payload: payload.into(), resources }
}

pub fn range(first: u32, last: u32) -> pb::InstanceRange {
    pb::InstanceRange { first, last }
}

/// Takes `web` to a payload, one at a time, and counts an instance as soon as it is healthy.
pub fn plan(payload: &str, change: impl FnOnce(&mut pb::RolloutSettings)) -> pb::RolloutPlan {
    let mut settings = pb::RolloutSettings { healthy_for_ms: Some(0), ..Default::default() };
    change(&mut settings);
    let target = pb::InstanceLayout { spec: Some(spec(payload, 0)), ..Default::default() };
    pb::RolloutPlan {
        application: "web".into(),
        target: Some(target),
        settings: Some(settings),
        ..Default::default()
    }
}

pub fn retargeted(
    mut plan: pb::RolloutPlan,
    change: impl FnOnce(&mut pb::InstanceLayout),
) -> pb::RolloutPlan {
    change(plan.target.as_mut().unwrap());
    plan
}

pub fn batches(settings: &mut pb::RolloutSettings, sizes: &[u32]) {
    settings.set_strategy(pb::RolloutStrategy::Batches);
    settings.sizes = sizes.into();
}

fn old(payloads: &[&str]) -> pb::InstanceLayout {
    let present = (0..).zip(payloads).filter(|(_, payload)| !payload.is_empty());
    layout_of(
        &present.map(|(number, payload)| (number, spec(payload, 1))).collect::<BTreeMap<_, _>>(),
    )
}

fn overriding(first: u32, last: u32, spec: pb::InstanceSpec) -> pb::SpecOverride {
    pb::SpecOverride { instances: vec![range(first, last)], spec: Some(spec) }
}

#[test]
fn only_instances_that_differ_are_touched_and_each_keeps_its_own_past() {
    let checked = Plan::new(&plan("v2", |_| ()), &old(&["v1", "v2", "", "v0", "v1"])).unwrap();
    assert_eq!(checked.work, [0, 2, 3, 4]);
    let back = checked.work.iter().map(|number| checked.spec(*number, true));
    assert!(back.eq([Some(spec("v1", 1)), None, Some(spec("v0", 1)), Some(spec("v1", 1))]));
    assert_eq!(checked.spec(2, false), Some(spec("v2", 1)));
}

#[test]
fn what_a_target_leaves_empty_stays() {
    let overrides = vec![overriding(1, 1, spec("", 4)), overriding(2, 2, spec("special", 0))];
    let resized =
        retargeted(plan("", |_| ()), |it| (it.spec, it.overrides) = (Some(spec("", 2)), overrides));
    let checked = Plan::new(&resized, &old(&["a", "b", "a"])).unwrap();
    let specs = checked.work.iter().map(|number| checked.spec(*number, false).unwrap());
    assert!(specs.eq([spec("a", 2), spec("b", 4), spec("special", 2)]));
}

#[test]
fn a_subset_limits_additions_and_removals_too() {
    let previous = old(&["v1"; 6]);
    let only = vec![range(4, 6), range(1, 1), range(5, 6)];
    let grown = pb::RolloutPlan { only, ..retargeted(plan("v2", |_| ()), |it| it.count = Some(9)) };
    assert_eq!(Plan::new(&grown, &previous).unwrap().work, [1, 4, 5, 6]);
    let shrunk = retargeted(plan("", |it| it.highest_first = true), |it| it.count = Some(4));
    assert_eq!(Plan::new(&shrunk, &previous).unwrap().work, [5, 4]);
}

#[test]
fn a_bad_plan_is_refused_with_its_cause() {
    let target = |change: fn(&mut pb::InstanceLayout)| retargeted(plan("v2", |_| ()), change);
    let cases = [
        (pb::RolloutPlan::default(), "has no target"),
        (target(|it| it.count = Some(u32::MAX)), "the limit is 100000"),
        (target(|it| it.spec = Some(spec("v2", -1))), "negative amount of \"vcore\""),
        (
            target(|it| it.spec = Some(spec(&"x".repeat(300_000), 1))),
            "payload of the target has 300000 bytes",
        ),
        (
            target(|it| (it.spec, it.count) = (Some(spec(&"x".repeat(200_000), 1)), Some(9000))),
            "specs of all",
        ),
        (
            target(|it| it.overrides = vec![overriding(2, 1, spec("x", 0))]),
            "2-1 in an override of the target runs backwards",
        ),
        (
            target(|it| it.overrides = vec![overriding(2, u32::MAX, spec("x", 0))]),
            "there are only 3",
        ),
        (
            target(|it| {
                it.overrides = vec![overriding(0, 2, spec("x", 0)), overriding(1, 1, spec("y", 0))]
            }),
            "instance 1 twice",
        ),
        (
            pb::RolloutPlan { only: vec![range(0, u32::MAX)], ..plan("v2", |_| ()) },
            "there are only 3",
        ),
        (plan("v2", |it| it.sizes = vec![0]), "size 0"),
        (plan("v2", |it| it.sizes = vec![1, 2]), "only batches can grow"),
        (plan("v2", |it| it.pause_after_batch = true), "no batches to pause after"),
        (plan("v2", |it| it.strategy = 7), "no strategy 7"),
        (plan("v2", |it| it.min_healthy = 3), "none of the 3 instances could be stopped"),
        (
            retargeted(plan("v2", |it| it.min_healthy = 2), |it| it.count = Some(1)),
            "1 would be left",
        ),
    ];
    for (bad, cause) in cases {
        let refusal = Plan::new(&bad, &old(&["v1"; 3])).err().expect(cause).to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
