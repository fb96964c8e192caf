//! The stated limits: what is within them loads, and what is over is refused.

use allot::config::bounds::*;

use crate::{assert_refused, clean, load, with_queues, with_root};

fn repeat(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(",\n ")
}

#[test]
fn queues_nest_to_the_limit_in_both_styles() {
    let flow = |depth: usize| {
        let leaf = "{name: a, limits: [{users: [a], maxresources: {gpu: 1}}]}";
        let (open, close) = ("{name: a, queues: [".repeat(depth - 2), "]}".repeat(depth - 2));
        with_queues(&format!("{open}{leaf}{close}"))
    };
    let block = |depth: usize| {
        let level = |n| format!("{0}queues:\n{0}  - name: a\n", " ".repeat(4 * n));
        let below: String = (2..=depth).map(level).collect();
        format!("partitions:\n  - queues:\n      - name: root\n        submitacl: a\n{below}")
    };
    for file in [&flow as &dyn Fn(usize) -> String, &block] {
        let config = clean(&file(MAX_QUEUE_DEPTH));
        assert_eq!(config.partitions[0].root.subtree().count(), MAX_QUEUE_DEPTH);
        clean(&config.to_json().to_string());
        assert_refused(&file(MAX_QUEUE_DEPTH + 1), "over the limit of 128 levels of queues");
        assert_refused(&file(10 * MAX_QUEUE_DEPTH), "limit");
    }
}

#[test]
fn a_hundred_thousand_queues_load() {
    let queues = repeat(100_000, |n| format!("{{name: q{n}, resources: *r}}"));
    let first = "{name: first, resources: &r {guaranteed: {vcore: 1}, max: {memory: 4Gi}}}";
    let config = clean(&with_queues(&format!("{first}, {queues}")));
    assert_eq!(config.partitions[0].root.children.len(), 100_001);
}

#[test]
fn too_many_queues_are_refused() {
    let leaves = repeat(1000, |n| format!("{{name: q{n}}}"));
    let parents = repeat(MAX_QUEUES / 1000, |n| format!("{{name: p{n}, queues: *q}}"));
    let file = with_queues(&format!("{{name: first, queues: &q [{leaves}]}}, {parents}"));
    assert_refused(&file, "over the limit of 250000 queues");
}

#[test]
fn aliases_count_as_what_they_stand_for() {
    let tenfold = |n: usize| format!("&a{} [{}]", n + 1, repeat(10, |_| format!("*a{n}")));
    let deeper = |n: usize| format!("&a{} [*a{n}]", n + 1);
    let long = "x".repeat(1 << 16);
    for (first, rest, message) in [
        ("x", repeat(30, tenfold), "4000000 values"),
        (&format!("[{}]", "x,".repeat(3000)), "*a0,".repeat(3000), "4000000 values"),
        (&long, "*a0,".repeat(1000), "32 MiB"),
        ("x", repeat(1000, deeper), "levels of nesting"),
    ] {
        assert_refused(&format!("[&a0 {first}, {rest}]"), message);
    }
}

#[test]
fn other_excess_is_refused() {
    let resources = repeat(MAX_RESOURCES + 1, |n| format!("r{n}: 1"));
    let rules = |count, pattern: &str| {
        let rules = repeat(count, |_| format!("{{name: user, filter: {{users: ['{pattern}']}}}}"));
        format!("partitions: [{{queues: [], placementrules: [{rules}]}}]")
    };
    let heirs = repeat(5000, |n| format!("{{name: q{n}}}"));
    let long = "x".repeat(1 << 16);
    for (text, message) in [
        ("#".repeat(MAX_FILE_BYTES + 1), "over the limit of 32 MiB"),
        (format!("partitions: [{}]", "{},".repeat(MAX_PARTITIONS + 1)), "1000 partitions"),
        (
            with_queues(&format!("{{name: a, resources: {{max: {{{resources}}}}}}}")),
            "256 resources",
        ),
        (rules(MAX_PATTERNS + 1, "^a"), "1000 regular expressions"),
        (rules(1, "(a{1000}){1000}"), "size limit"),
        (with_root(&format!("properties: {{note: {long}}}, queues: [{heirs}]")), "256 MiB"),
    ] {
        assert_refused(&text, message);
    }
}

#[test]
fn warnings_past_the_limit_are_counted() {
    let properties = repeat(MAX_WARNINGS + 5, |n| format!("p{n}: 1"));
    let warnings = load(&with_root(&format!("properties: {{{properties}}}"))).warnings;
    assert_eq!(warnings[MAX_WARNINGS..], ["5 more warnings are not listed"]);
}
