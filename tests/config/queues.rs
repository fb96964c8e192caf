//! The queue tree: names, resources, templates, ACLs and limits.

use allot::config::{Limit, SortPolicy, User};

use crate::{assert_refused, assert_warns, clean, load, queue, with_queues, with_root};

/// `root.a` with the first keys, above `root.a.b` with the second.
fn nested(upper: &str, lower: &str) -> String {
    with_queues(&format!("{{name: a, queues: [{{name: b, {lower}}}], {upper}}}"))
}

#[test]
fn root_is_found_or_inserted() {
    for (queues, paths) in [
        ("{name: ROOT}", "root/"),
        ("{name: Root, queues: [{name: A}, {name: b, parent: true}]}", "root/ root.a root.b/"),
        ("{name: a, parent: false, queues: [{name: 1}]}", "root/ root.a/ root.a.1"),
        ("{name: root}, {name: 'x_:#/@-'}", "root/ root.root root.x_:#/@-"),
    ] {
        let config = load(&format!("partitions: [{{queues: [{queues}]}}]"));
        let read = config.partitions[0].root.subtree();
        let read = read.map(|q| format!("{}{}", q.path, if q.is_parent { "/" } else { "" }));
        assert_eq!(read.collect::<Vec<_>>().join(" "), paths);
    }
    let beside = "partitions: [{queues: [{name: root, submitacl: '*'}, {name: a}]}]";
    assert!(assert_warns(beside, "becomes root.root").partitions[0].root.submit_acl.is_empty());
}

#[test]
fn a_bad_tree_is_refused() {
    let guarantee = |name, n| format!("{{name: {name}, resources: {{guaranteed: {{gpu: {n}}}}}}}");
    let two = format!("queues: [{}, {}]", guarantee("x", "2"), guarantee("y", "2"));
    for (text, message) in [
        (with_queues("{parent: true}"), "a queue needs a name"),
        (with_queues("{name: a.b}"), "\"a.b\" is not a queue name"),
        (with_queues(&format!("{{name: {}}}", "a".repeat(65))), "is not a queue name"),
        (with_queues("{name: a}, {name: A}"), "already a queue named \"a\""),
        (with_queues("{name: '@recovery@'}"), "is reserved"),
        (with_root("resources: {max: {vcore: 1}}"), "takes no guaranteed or max"),
        (with_root("resources: {guaranteed: {vcore: 1}}"), "takes no guaranteed or max"),
        (
            nested("resources: {guaranteed: {vcore: 2}, max: {vcore: 1.5}}", ""),
            "root.a: resources.guaranteed: vcore 2 is above the 1.5 of its own max",
        ),
        (
            nested("resources: {max: {gpu: 1}}", "queues: [{name: c, resources: {max: {gpu: 2}}}]"),
            "root.a.b.c: resources.max: gpu 2 is above the 1 max of root.a",
        ),
        (
            nested("", &format!("resources: {{guaranteed: {{gpu: 3}}}}, {two}")),
            "gpu 4 is above the 3 guaranteed to root.a.b",
        ),
        (
            nested("resources: {guaranteed: {gpu: 3}}", &two),
            "gpu 4 is above the 3 guaranteed to root.a",
        ),
        (
            nested("resources: {max: {gpu: 3}}", &format!("resources: {{max: {{x: 1}}}}, {two}")),
            "gpu 4 is above the 3 max of root.a",
        ),
        (with_queues(&[guarantee("x", "7Ei"), guarantee("y", "7Ei")].join(",")), "overflow"),
        (nested("maxapplications: 5", ""), "root.a.b: maxapplications: must be from 1 to 5"),
        (nested("maxapplications: 5", "maxapplications: 6"), "must be from 1 to 5"),
        (nested("maxapplications: -1", ""), "expected a whole number"),
        (nested("childtemplate: {resources: {max: {gpu: x}}}", ""), "childtemplate.resources.max"),
        (nested("submitacl: 'ann ops ml'", ""), "submitacl: \"ann ops ml\" has a second space"),
    ] {
        assert_refused(&text, message);
    }
}

#[test]
fn only_resources_that_both_sides_name_are_compared() {
    clean(&with_queues(
        "{name: a, resources: {guaranteed: {vcore: 1}, max: {vcore: 2}}, queues: [
            {name: x, resources: {guaranteed: {gpu: 9, vcore: 1}, max: {vcore: 2}}},
            {name: y, resources: {max: {vcore: 2, memory: 1Ti}}}]}",
    ));
}

#[test]
fn a_max_of_zero_forbids_and_a_guarantee_of_zero_is_none() {
    let config = clean(&nested("resources: {max: {gpu: 0}, guaranteed: {vcore: 0}}", ""));
    assert_eq!(queue(&config, "root.a").max.get("gpu"), Some(0));
    assert!(queue(&config, "root.a").guaranteed.is_empty());
}

#[test]
fn a_parent_takes_the_nearest_template_whole() {
    let config = clean(&with_root(
        "properties: {preemption.delay: 1s},
         childtemplate: {maxapplications: 3, properties: {application.sort.policy: fair}},
         queues: [{name: leaf}, {name: heir, parent: true, childtemplate: {}},
                  {name: own, parent: true, childtemplate: {resources: {max: {gpu: 1}}}}]",
    ));
    assert!(queue(&config, "root.leaf").template.is_none());
    let heir = queue(&config, "root.heir").template.as_ref().unwrap();
    assert_eq!((heir.max_applications, heir.settings.sort_policy), (3, SortPolicy::Fair));
    assert_eq!(heir.settings.preemption_delay.as_secs(), 30);
    let own = queue(&config, "root.own").template.as_ref().unwrap();
    assert_eq!((own.max_applications, own.max.get("gpu")), (0, Some(1)));
    assert_eq!(own.settings, Default::default());
}

#[test]
fn an_acl_admits_its_users_and_groups() {
    let users = [
        ("ann", "staff"),
        ("Ann", "staff"),
        ("raj", "ops"),
        ("system:serviceaccount:ml:spark", "system:masters"),
        ("1a.b@example.com", "staff"),
    ]
    .map(|(name, group)| User { name: name.into(), groups: vec![group.into()] });
    for (acl, admitted) in [
        ("*", "11111"),
        (" *", "11111"),
        ("* ops", "11111"),
        ("ann *", "11111"),
        ("", "00000"),
        (" ", "00000"),
        ("ann,raj", "10100"),
        ("ann ops,ml", "10100"),
        (" ops", "00100"),
        ("ops", "00000"),
        ("system:serviceaccount:ml:spark", "00010"),
        ("1a.b@example.com system:masters", "00011"),
    ] {
        let config = clean(&nested(&format!("submitacl: '{acl}', adminacl: '{acl}'"), ""));
        for read in [&queue(&config, "root.a").submit_acl, &queue(&config, "root.a").admin_acl] {
            let verdicts = users.iter().map(|user| if read.admits(user) { '1' } else { '0' });
            assert_eq!(verdicts.collect::<String>(), admitted, "{acl:?}");
        }
    }
    assert_warns(&nested("submitacl: 'ann, raj'", ""), "names groups, not users");
    assert_warns(&nested("submitacl: 'ann,*'", ""), "ignored: \"*\"");
}

#[test]
fn a_bad_list_of_limits_is_refused() {
    for (limits, message) in [
        ("{maxapplications: 1}", "needs users or groups"),
        ("{users: [a]}", "needs maxresources or maxapplications"),
        ("{users: [a], maxresources: {gpu: 0}}", "at least one amount must be above 0"),
        ("{users: [a], maxresources: {gpu: 5}}", "gpu 5 is above the 4 max of the queue"),
        ("{users: [a], maxapplications: 5}", "5 is above the queue's maxapplications of 4"),
        ("{users: ['a,b'], maxapplications: 1}", "is not a user or group name"),
        ("{users: [a], maxapplications: 1}, {users: [a]}", "\"a\" already has a limit"),
        ("{users: ['*'], maxapplications: 1}, {users: ['*']}", "\"*\" already has a limit"),
        ("{users: ['*'], maxapplications: 1}, {users: [a]}", "\"a\" must come before \"*\""),
        ("{groups: [a, '*', b], maxapplications: 1}", "\"b\" must come before \"*\""),
        ("{groups: ['*'], maxapplications: 1}", "needs a limit for a named group before it"),
    ] {
        let keys = "name: a, maxapplications: 4, resources: {max: {gpu: 4}}";
        assert_refused(&with_queues(&format!("{{{keys}, limits: [{limits}]}}")), message);
    }
}

#[test]
fn a_limit_stays_within_those_above() {
    let above = "limits: [{users: [ann], groups: [ops], maxresources: {gpu: 8}},
                          {users: ['*'], groups: ['*'], maxresources: {gpu: 2}, maxapplications: 2}]";
    for (limit, refusal) in [
        ("users: [ann], maxresources: {gpu: 8, vcore: 99}", None),
        ("groups: [ops], maxapplications: 99", None),
        ("users: [raj], maxresources: {gpu: 2}, maxapplications: 2", None),
        ("users: [ann], maxresources: {gpu: 9}", Some("above the 8 that root.a allows \"ann\"")),
        ("groups: [ann], maxresources: {gpu: 3}", Some("above the 2 that root.a allows \"*\"")),
        ("users: ['*'], maxapplications: 3", Some("must be from 1 to the 2")),
        ("users: [raj], maxresources: {gpu: 1}", Some("must be from 1 to the 2")),
    ] {
        let text = nested(above, &format!("queues: [{{name: c, limits: [{{{limit}}}]}}]"));
        match refusal {
            Some(message) => assert_refused(&text, message),
            None => drop(clean(&text)),
        }
    }
}

#[test]
fn the_limits_of_a_partition_are_those_of_root() {
    let file = |root: &str| {
        format!(
            "partitions: [{{limits: [{{limit: note, users: [7@x.org], maxapplications: 2}}],
                queues: [{{name: root, submitacl: '*', {root}}}]}}]"
        )
    };
    let limit = Limit { users: vec!["7@x.org".into()], max_applications: 2, ..Limit::default() };
    for root in ["", "limits: [{users: [7@x.org], maxapplications: 2}]"] {
        assert_eq!(clean(&file(root)).partitions[0].root.limits, std::slice::from_ref(&limit));
    }
    let other = "limits: [{users: [7@x.org], maxapplications: 3}]";
    assert_refused(&file(other), "differ from the limits of root");
    assert_refused(&file(&format!("queues: [{{name: a, {other}}}]")), "that root allows");
}
