//! Queue properties, their inheritance and the gate's factors.

use std::time::Duration;

use allot::config::{Config, PreemptionPolicy, PriorityReach, QueueSettings, SortPolicy};

use crate::{assert_warns, clean, queue, with_root};

fn file(root: &str, child: &str) -> String {
    with_root(&format!(
        "properties: {{{root}}},
         queues: [{{name: a, resources: {{max: {{gpu: 1}}}}, properties: {{{child}}}}}]"
    ))
}

/// The settings of `root.a`, without their text.
fn child(config: &Config) -> QueueSettings {
    QueueSettings { properties: [].into(), ..queue(config, "root.a").settings.clone() }
}

type Change = fn(&mut QueueSettings);

/// A property, whether it is inherited, and what it changes.
const CASES: [(&str, bool, Change); 15] = [
    ("application.sort.policy: FAIR", true, |s| s.sort_policy = SortPolicy::Fair),
    ("application.sort.policy: stateaware", true, |_| ()),
    ("application.sort.priority: Disabled", true, |s| s.sort_by_priority = false),
    ("priority.policy: fence", false, |s| s.priority_fence = true),
    ("priority.offset: -2147483648", false, |s| s.priority_offset = i32::MIN),
    ("preemption.policy: fence", false, |s| s.preemption_policy = PreemptionPolicy::Fence),
    ("preemption.policy: disabled", true, |s| s.preemption_policy = PreemptionPolicy::Disabled),
    ("preemption.delay: 1.5s", true, |s| s.preemption_delay = Duration::from_millis(1500)),
    ("quota.preemption.delay: 1h30m", true, |s| {
        s.quota_preemption_delay = Some(Duration::from_mins(90))
    }),
    ("preemption.priority: enabled", true, |s| s.preempt_by_priority = PriorityReach::OwnLeaf),
    ("preemption.min.runtime: 5M", true, |s| s.preemption_min_runtime = Duration::from_mins(5)),
    ("reservation.delay: 0", true, |s| s.reservation_delay = Some(Duration::ZERO)),
    ("reservation.delay: Off", true, |s| s.reservation_delay = None),
    ("admission.timeout: 250ms", true, |s| s.admission_timeout = Duration::from_millis(250)),
    ("application.unschedasks.backoff: 9", true, |_| ()),
];

#[test]
fn each_property_is_read_and_some_are_inherited() {
    for (property, inherited, change) in CASES {
        let mut changed = QueueSettings::default();
        change(&mut changed);
        assert_eq!(child(&clean(&file("", property))), changed, "{property}");

        let config = clean(&file(property, ""));
        let expected = if inherited { changed } else { QueueSettings::default() };
        assert_eq!(child(&config), expected, "{property} on the parent");
        assert_eq!(queue(&config, "root.a").settings.properties.len(), usize::from(inherited));
    }
}

#[test]
fn a_bad_value_warns_and_gives_the_default_not_the_inherited_value() {
    for (property, ..) in &CASES[..14] {
        let (key, _) = property.split_once(':').unwrap();
        let text = file(property, &format!("{key}: soon"));
        let config = assert_warns(&text, &format!("root.a: properties.{key}: \"soon\" is not"));
        assert_eq!(child(&config), QueueSettings::default(), "{key}");
    }
    for (property, warning) in [
        ("preemption.delay: 0s", "must be above 0; using 30s"),
        ("preemption.delay: 10", "not a duration"),
        ("preemption.delay: -1s", "not a duration"),
        ("preemption.delay: 9999999h", "not a duration"),
        ("admission.timeout: 0s", "must be above 0"),
        ("priority.offset: 2147483648", "32 bits; using 0"),
        ("premption.delay: 1s", "did you mean preemption.delay?"),
        ("overcommit_factor: 2", "did you mean overcommit-factor?"),
    ] {
        let config = assert_warns(&file("", property), warning);
        assert_eq!(child(&config), QueueSettings::default(), "{property}");
    }
}

#[test]
fn an_unknown_property_is_kept_as_it_was_typed() {
    let config = assert_warns(&file("team.id: 1.10", ""), "unknown property");
    assert_eq!(queue(&config, "root.a").settings.properties["team.id"], "1.10");
}

/// The factors for vcore and for a GPU.
fn factors(config: &Config, path: &str) -> String {
    let overcommit = &queue(config, path).settings.overcommit;
    let text = |name| overcommit.factor_for(name).map_or("off".to_owned(), |f| f.to_string());
    format!("{} {}", text("vcore"), text("nvidia.com/gpu"))
}

#[test]
fn factors_are_exact_and_never_inherited() {
    for (properties, on_root, on_child) in [
        ("", "1.2 1.2", "1 1"),
        ("overcommit-factor: 2", "2 2", "2 2"),
        ("overcommit-factor: 1.000000001", "1.000000001 1.000000001", "1.000000001 1.000000001"),
        ("overcommit-factor: OFF", "off off", "off off"),
        ("overcommit-factor.cpu: '10.50'", "10.5 1.2", "10.5 1"),
        ("overcommit-factor.nvidia.com/gpu: 1, overcommit-factor: off", "off 1", "off 1"),
        ("overcommit-factor.vcore: off", "off 1.2", "off 1"),
    ] {
        let config = clean(&file(properties, ""));
        assert_eq!([factors(&config, "root"), factors(&config, "root.a")], [on_root, "1 1"]);
        assert_eq!(factors(&clean(&file("", properties)), "root.a"), on_child);
    }
    let root = clean(&file("", "")).partitions.remove(0).root;
    assert_eq!(root.settings.overcommit.factor.unwrap().scale(6000), 7200);
}

#[test]
fn a_bad_factor_warns_and_falls_back() {
    for bad in ["0.8", "0", "-2", "1.0000000001", "'1,5'", "''", "99999999999999"] {
        let factor = format!("overcommit-factor: {bad}");
        assert_eq!(factors(&assert_warns(&file(&factor, ""), "using 1.2"), "root"), "1.2 1.2");
        assert_eq!(factors(&assert_warns(&file("", &factor), "using 1"), "root.a"), "1 1");
        let factor = format!("overcommit-factor: 3, overcommit-factor.cpu: {bad}");
        assert_eq!(factors(&assert_warns(&file(&factor, ""), "the queue's"), "root"), "3 3");
    }
    assert_warns(&file("overcommit-factor.cpu: 2, overcommit-factor.vcore: 3", ""), "the same");
    let no_max = with_root("queues: [{name: a, properties: {overcommit-factor: 2}}]");
    assert_warns(&no_max, "no effect on a queue without a max");
}
