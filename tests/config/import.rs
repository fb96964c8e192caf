//! `allot config import`, from what kubectl prints to a file that loads.

use std::process::Command;

use serde_json::{Value, json};

use crate::placement::place;
use crate::{clean, queue};

const VOLCANO: &str = include_str!("volcano-queues.yaml");
const KUEUE: &str = include_str!("kueue-queues.yaml");

struct Imported {
    file: String,
    notes: String,
    succeeded: bool,
}

fn import(text: &str) -> Imported {
    let source = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&source, text).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_allot"));
    let output = command.env_clear().args(["config", "import"]).arg(source.path());
    let output = output.output().unwrap();
    let [file, notes] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Imported { file, notes, succeeded: output.status.success() }
}

/// The queue's guarantee, its `max` and its own properties, in wire units.
fn settings(file: &str, path: &str) -> Value {
    let config = clean(file);
    let queue = queue(&config, path);
    let [guaranteed, max] = [&queue.guaranteed, &queue.max]
        .map(|it| it.iter().map(|(name, amount)| (name.to_string(), amount)).collect::<Value>());
    json!([guaranteed, max, queue.settings.properties])
}

fn volcano_queue(name: &str, spec: Value) -> String {
    let api = "scheduling.volcano.sh/v1beta1";
    let queue =
        json!({"apiVersion": api, "kind": "Queue", "metadata": {"name": name}, "spec": spec});
    format!("---\n{queue}\n")
}

#[test]
fn volcanos_queues_keep_their_quotas_and_their_names() {
    let Imported { file, notes, succeeded } = import(VOLCANO);
    assert!(succeeded, "{notes}");
    assert_eq!(
        settings(&file, "root.research.ml"),
        json!([
            {"vcore": 16_000, "nvidia.com/gpu": 8},
            {"vcore": 64_000, "memory": 1_181_116_007},
            {"share.weight": "3", "priority.offset": "10", "preemption.policy": "disabled"},
        ])
    );
    assert_eq!(settings(&file, "root.web_dot_eu")[1], json!({"nvidia.com/gpu": 0}));
    for (name, path) in [("ml", "research.ml"), ("web.eu", "web_dot_eu"), ("", "default")] {
        for replayed in ["", "application.create.force=true"] {
            assert_eq!(place(&file, &format!("queue={name} {replayed}")), format!("root.{path}"));
        }
    }
    let expected = r#"warning: Queue "ml": its guarantee is lent while it is idle, and taken back by preemption
warning: Queue "web.eu": affinity is not carried over
warning: Queue "web.eu": dequeueStrategy: fifo is not carried over
warning: Queue "web.eu": it is closed, and will be open
"#;
    assert_eq!(notes, expected);
}

#[test]
fn kueues_cohorts_become_parents_that_pool_their_quotas() {
    let Imported { file, notes, succeeded } = import(KUEUE);
    assert!(succeeded, "{notes}");
    let cores = |count: i64| json!({"vcore": count * 1000});
    let fence = json!({"preemption.policy": "fence"});
    for (path, expected) in [
        ("company", json!([cores(50), cores(50), {}])),
        ("company.ml-cohort", json!([cores(40), cores(45), {"share.weight": "0.5"}])),
        ("company.ml-cohort.ml", json!([cores(30), cores(36), {"preemption.priority": "enabled"}])),
        ("company.ml-cohort.eval", json!([cores(10), {}, fence])),
        ("alone", json!([cores(4), cores(4), fence])),
    ] {
        assert_eq!(settings(&file, &format!("root.{path}")), expected, "{path}");
    }
    assert_eq!(place(&file, "queue=eval"), "root.company.ml-cohort.eval");
    let expected = r#"warning: ClusterQueue "ml": lendingLimit: 5 is not carried over
warning: ClusterQueue "ml": the quotas of the flavors spot, reserved are added up
warning: ClusterQueue "eval": namespaceSelector is not carried over, so every namespace may submit
warning: ClusterQueue "eval": queueingStrategy: StrictFIFO is not carried over
warning: LocalQueue "main": without Kueue, give its pods the label queue: "ml"
"#;
    assert_eq!(notes, expected);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let expected = import(VOLCANO).file;
    for text in [
        format!("\u{feff}{}", VOLCANO.replace('\n', "\r\n")),
        format!("# queues\n---\n{VOLCANO}--- # no more\n"),
        VOLCANO.replace('\n', "\r"),
        VOLCANO.replace("weight: 3", "Weight: \"3\"").replace("kind: Queue", "kind: queue"),
    ] {
        assert_eq!(import(&text).file, expected);
    }
}

#[test]
fn a_fault_is_named_and_fails_the_command() {
    let good = volcano_queue("good", json!({}));
    let below = |name, parent| volcano_queue(name, json!({"parent": parent}));
    let chain = |n| volcano_queue(&format!("q{}", n + 1), json!({"parent": format!("q{n}")}));
    let crowded = json!({"deserved": {"cpu": 2}, "capability": {"cpu": 1}});
    for (rest, words, has_file) in [
        (volcano_queue("a", json!({"capability": {"cpu": "4x"}})), "line 4: queue a: spec.", true),
        (volcano_queue("a", crowded), "needs mending by hand", true),
        (below("a", "b"), "its parent \"b\" is missing", false),
        (below("a", "b") + &below("b", "a"), "does not lead to the root", false),
        (below("q0", "") + &(0..200).map(chain).collect::<String>(), "128 levels", false),
        (good.clone(), "two queues named \"good\"", false),
        ("---\n{".to_owned(), "not valid YAML", false),
    ] {
        let Imported { file, notes, succeeded } = import(&format!("{good}{rest}"));
        assert!(!succeeded && notes.contains(words), "{notes}");
        assert_eq!(file.contains("name: good"), has_file, "{notes}");
    }
    assert!(import("items: []").notes.contains("it has no Queue"));
}

#[test]
fn five_thousand_queues_are_imported() {
    let queues: String = (0..5000).map(|n| volcano_queue(&format!("q{n}"), json!({}))).collect();
    assert_eq!(clean(&import(&queues).file).partitions[0].root.children.len(), 5001);
}
