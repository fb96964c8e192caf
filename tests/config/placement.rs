//! Placement rules against a tree of configured queues.

use std::collections::BTreeMap;

use allot::config::{QueueConfig, QueueFacts, QueueLookup, Submission, User};
use allot::resource::Name;
use serde_json::json;

use crate::{assert_refused, assert_warns, clean, load};

const QUEUES: &str = "
    {name: leaf}, {name: rooted}, {name: teams, queues: [{name: ml}]},
    {name: draining-leaf}, {name: draining-parent, parent: true}";

/// Root admits the group `staff`, which every user but `guest` is in.
fn file(rules: &str, more_queues: &str) -> String {
    format!(
        "partitions: [{{placementrules: [{rules}],
            queues: [{{name: root, submitacl: ' staff', queues: [{QUEUES}, {more_queues}]}}]}}]"
    )
}

pub struct Tree<'a>(pub &'a QueueConfig);

impl QueueLookup for Tree<'_> {
    fn find(&self, path: &str) -> Option<QueueFacts> {
        let queue = self.0.subtree().find(|queue| queue.path == path)?;
        Some(QueueFacts { is_parent: queue.is_parent, draining: path.contains("draining") })
    }

    fn may_submit(&self, path: &str, user: &User) -> bool {
        assert!(self.find(path).is_some(), "{path} does not exist");
        self.0.subtree().any(|queue| {
            format!("{path}.").starts_with(&format!("{}.", queue.path))
                && (queue.submit_acl.admits(user) || queue.admin_acl.admits(user))
        })
    }
}

/// `application` is words such as `user=ann queue=leaf`. Other keys are tags.
pub fn place(file: &str, application: &str) -> String {
    let partition = load(file).partitions.remove(0);
    let pairs = application.split_whitespace().map(|word| word.split_once('=').unwrap());
    let mut tags: BTreeMap<Name, Name> =
        pairs.map(|(key, value)| (key.into(), value.into())).collect();
    let name = tags.remove("user").unwrap_or("ann".into());
    let mut groups: Vec<_> = tags.remove("group").into_iter().collect();
    groups.extend((name != "guest").then(|| "staff".into()));
    let queue = tags.remove("queue").unwrap_or_default();
    let submission = Submission { queue: &queue, user: &User { name, groups }, tags: &tags };
    match partition.placement.place(&submission, &Tree(&partition.root)) {
        Ok(path) => path.to_string(),
        Err(error) => error.to_string(),
    }
}

const PROVIDED: &str = "{name: provided, create: true}";
const USER: &str = "{name: User, create: true}";
const TAG: &str = "{name: tag, value: Namespace, create: true}";
const IN_TEAMS: &str = "{name: provided, create: true, parent: {name: fixed, value: teams}}";
const BY_TAG: &str = "{name: user, create: true, parent: {name: tag, value: team}}";
const FORCE: &str = "application.create.force=true";

#[test]
fn each_rule_yields_its_queue() {
    for (rules, application, path) in [
        ("", "queue=root.teams.ml", "root.teams.ml"),
        ("", "queue=ROOT.Leaf", "root.leaf"),
        ("", "queue=leaf", "root.leaf"),
        (PROVIDED, "queue=x.y", "root.x_dot_y"),
        (PROVIDED, "queue=root.x.y", "root.x.y"),
        (USER, "user=a.b@example.com", "root.a_dot_b@example_dot_com"),
        (USER, "user=root.leaf", "root.root_dot_leaf"),
        (USER, "user=system:serviceaccount:ml:spark", "root.system:serviceaccount:ml:spark"),
        (TAG, "NAMESPACE=Dev", "root.dev"),
        (TAG, "namespace=root.teams.ml", "root.teams.ml"),
        ("{name: fixed, value: Teams.ML}", "", "root.teams.ml"),
        ("{name: fixed, value: rooted}", "", "root.rooted"),
        ("{name: fixed, value: ml, parent: {name: fixed, value: root.teams}}", "", "root.teams.ml"),
        (IN_TEAMS, "queue=x", "root.teams.x"),
        (IN_TEAMS, "queue=root.leaf", "root.leaf"),
        (BY_TAG, "team=teams", "root.teams.ann"),
        (
            "{name: user, create: true, parent: {name: tag, value: team, create: true,
                parent: {name: fixed, value: new, create: true}}}",
            "team=x",
            "root.new.x.ann",
        ),
    ] {
        assert_eq!(place(&file(rules, ""), application), path, "{rules} {application}");
    }
}

#[test]
fn an_unusable_result_passes_to_the_next_rule() {
    for (rule, application) in [
        (PROVIDED, ""),
        (TAG, "namespace="),
        ("{name: provided}", "queue=missing"),
        (PROVIDED, "queue=teams"),
        (PROVIDED, "queue=draining-leaf"),
        (PROVIDED, "user=guest queue=leaf"),
        (PROVIDED, "user=guest queue=root.leaf.new"),
        (PROVIDED, "queue=root.@recovery@"),
        (PROVIDED, "queue=root.@recovery@.below"),
        (BY_TAG, ""),
        (BY_TAG, "team=missing"),
        (
            "{name: user, create: true, parent: {name: fixed, value: teams, filter: {type: deny}}}",
            "",
        ),
    ] {
        let rules = format!("{rule}, {{name: fixed, value: next}}");
        let file = file(&rules, "{name: next, adminacl: '*'}");
        assert_eq!(place(&file, application), "root.next", "{rule} {application}");
    }
}

#[test]
fn an_impossible_result_rejects_at_once() {
    let levels = |depth: usize| format!("queue=root{}", ".a".repeat(depth - 1));
    assert_eq!(place(&file(PROVIDED, ""), &levels(128)), levels(128)["queue=".len()..]);
    for (rule, application, reason) in [
        (PROVIDED, "queue=a!b", "\"a!b\" is not a queue name"),
        (PROVIDED, "queue=root..a", "\"\" is not a queue name"),
        (PROVIDED, &levels(129), "over the limit of 128 levels"),
        (USER, &format!("user={}", "a".repeat(65)), "is not a queue name"),
        (PROVIDED, "queue=root.leaf.x.y", "because root.leaf is a leaf"),
        (PROVIDED, "queue=root.draining-parent.x", "because root.draining-parent is draining"),
        (BY_TAG, "team=leaf", "a parent rule gave root.leaf, which is a leaf"),
    ] {
        let outcome = place(&file(rule, "{name: default}"), application);
        assert!(outcome.starts_with("application rejected: "), "{outcome}");
        assert!(outcome.contains(reason), "{outcome}");
    }
}

#[test]
fn after_the_last_rule_come_the_default_queue_and_recovery() {
    let unmatched = "application rejected: no placement rule matched";
    for (default, application, outcome) in [
        ("{name: default}", "queue=missing", "root.default"),
        ("{name: default}", &format!("queue=missing {FORCE}"), "root.default"),
        ("{name: default}", &format!("user=guest {FORCE}"), "root.@recovery@"),
        ("{name: default}", &format!("queue=root.@recovery@ {FORCE}"), "root.@recovery@"),
        ("{name: default}", &format!("queue=leaf {FORCE}"), "root.leaf"),
        ("{name: default}", "user=guest", unmatched),
        ("{name: default, parent: true}", "", unmatched),
        ("", "queue=missing", &format!("{unmatched}; root.missing does not exist")),
    ] {
        assert_eq!(place(&file("", default), application), outcome);
    }
}

#[test]
fn a_rejection_names_the_tag_that_a_rule_wanted() {
    let outcome = place(&file("{name: tag, value: namespace}", ""), "queue=leaf");
    assert!(outcome.ends_with("matched; the tag \"namespace\" is not set"), "{outcome}");
}

#[test]
fn a_filter_selects_users_and_groups() {
    let spark = "user=system:serviceaccount:ml:spark";
    for (filter, application, passes) in [
        ("type: allow", "", true),
        ("type: deny", "", false),
        ("users: [ann]", "", true),
        ("users: [an]", "", false),
        ("users: [raj], groups: [ops, ml]", "group=ml", true),
        ("type: Deny, users: [ann]", "", false),
        ("type: deny, users: [ann]", "user=raj", true),
        ("users: ['n+']", "", true),
        ("users: ['^n+']", "", false),
        (r"groups: ['^\w{1,64}-ops$']", "group=ml-ops", true),
        ("users: ['a.*', raj]", "", false),
        ("users: ['a b']", "", false),
        ("users: ['system:serviceaccount:ml:spark', raj]", spark, true),
        ("users: ['^system:serviceaccount:ml:']", spark, true),
    ] {
        let rule = format!("{{name: fixed, value: leaf, filter: {{{filter}}}}}");
        let expected = if passes { "root.leaf" } else { "root.default" };
        assert_eq!(place(&file(&rule, "{name: default}"), application), expected, "{filter}");
    }
    assert_warns(&file("{name: user, filter: {users: ['a.*', raj]}}", ""), "compared as one name");
}

#[test]
fn a_rule_that_cannot_work_is_refused() {
    for (rule, message) in [
        ("{create: true}", "a rule needs a name"),
        ("{name: group}", "placementrules.name: \"group\" is not one of"),
        ("{name: user, parent: {name: tag}}", "parent.value: a tag rule needs a value"),
        ("{name: fixed}", "a fixed rule needs a value"),
        ("{name: fixed, value: 'a b', create: true}", "is not a queue name"),
        ("{name: fixed, value: root.leaf, parent: {name: user}}", "takes no parent"),
        ("{name: fixed, value: teams}", "root.teams is a parent queue"),
        ("{name: fixed, value: missing}", "root.missing does not exist"),
        ("{name: fixed, value: leaf.x, create: true}", "below the leaf root.leaf"),
        ("{name: fixed, value: '@recovery@', create: true}", "is reserved"),
        ("{name: user, parent: {name: fixed, value: leaf}}", "root.leaf is a leaf"),
        ("{name: user, parent: {name: fixed, value: missing}}", "root.missing does not exist"),
        ("{name: user, filter: {type: block}}", "not one of allow, deny"),
        ("{name: user, filter: {users: ['(']}}", "not a regular expression: unclosed group"),
    ] {
        assert_refused(&file(rule, ""), message);
    }
}

#[test]
fn the_description_lists_the_rules_and_then_recovery() {
    let rule = "{name: tag, value: ns, filter: {users: ['^a'], groups: [ml]},
                 parent: {name: fixed, value: root.teams}}";
    let expected = json!([
        {
            "name": "tag",
            "parameters": {"create": "false", "tagName": "ns"},
            "filter": {"type": "allow", "userExp": "^a", "groupList": ["ml"]},
            "parentRule": {
                "name": "fixed",
                "parameters": {"create": "false", "queue": "root.teams", "qualified": "true"},
            },
        },
        {"name": "recovery", "parameters": {"queue": "root.@recovery@"}},
    ]);
    assert_eq!(clean(&file(rule, "")).partitions[0].placement.describe(), expected);
}
