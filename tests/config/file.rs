//! The file as a whole: YAML, partitions, messages, checksum and JSON.

use allot::config::{Config, NodePolicy};
use serde_json::{Value, json};

use crate::{EXAMPLE, assert_refused, assert_warns, clean, queue, with_queues};

fn partition(keys: &str) -> String {
    format!("partitions: [{{queues: [{{name: root, submitacl: '*'}}], {keys}}}]")
}

fn meaning(config: &Config) -> Value {
    config.to_json()["partitions"].take()
}

#[test]
fn an_empty_text_places_everyone_by_namespace() {
    for text in ["", " \n"] {
        let expected = json!([{
            "name": "default",
            "queues": [{
                "name": "root",
                "parent": true,
                "submitacl": "*",
                "childtemplate": {"properties": {"preemption.priority": "everywhere"}},
            }],
            "placementrules": [{"name": "tag", "value": "namespace", "create": true}],
            "preemption": {"enabled": true, "quotapreemptionenabled": false},
            "nodesortpolicy": {"type": "fair", "resourceweights": {"memory": 1.0, "vcore": 1.0}},
        }]);
        assert_eq!(meaning(&clean(text)), expected);
    }
}

#[test]
fn the_json_view_loads_as_the_same_configuration() {
    let config = clean(EXAMPLE);
    let json = config.to_json();
    assert_eq!(json["checksum"], config.checksum);
    let research = &json["partitions"][0]["queues"][0]["queues"][1];
    assert_eq!(research["resources"]["max"], json!({"vcore": "80", "memory": "320Gi"}));
    let again = clean(&json.to_string());
    assert_eq!(format!("{:?}", again.partitions), format!("{:?}", config.partitions));
}

#[test]
fn an_error_names_the_line_the_key_and_the_cause() {
    for (good, bad, message) in [
        (
            "maxapplications: 50",
            "maxapplications: [50]",
            "queue root.production.pipelines: maxapplications: expected a whole number of 0 or \
             more that fits 64 bits, found a list",
        ),
        (
            "maxapplications: 50",
            "maxaplications: 50",
            "queue root.production.pipelines: maxaplications: unknown key; did you mean \
             maxapplications?",
        ),
        (
            "- name: provided",
            "- name: recovery",
            "name: \"recovery\" is not one of provided, user, tag, fixed",
        ),
        (
            "vcore: 80",
            "vcore: 1E",
            "queue root.research: resources.max.vcore: \"1E\" is not a quantity: it is too large \
             for 64 bits",
        ),
        (
            "type: binpacking",
            "type: best",
            "nodesortpolicy.type: \"best\" is not one of fair, binpacking",
        ),
        ("- name: services", "- nmae: services", "nmae: unknown key; did you mean name?"),
    ] {
        let line = EXAMPLE.lines().position(|line| line.contains(good)).unwrap() + 1;
        for ending in ["\n", "\r\n"] {
            let text = EXAMPLE.replace(good, bad).replace('\n', ending);
            let error = Config::parse(&text).unwrap_err().to_string();
            assert!(error.starts_with(&format!("line {line}: ")), "{error}");
            assert!(error.ends_with(message), "{error}");
        }
    }
}

#[test]
fn a_malformed_file_is_refused() {
    for (text, message) in [
        ("# nothing", "partitions: at least one partition is required"),
        ("partitions: []", "at least one partition is required"),
        ("partition: []", "did you mean partitions?"),
        ("colour: red", "the keys here are partitions, checksum"),
        ("hello", "expected a map of keys and values, found \"hello\""),
        ("partitions: {name: a}", "partitions: expected a list, found a map"),
        ("partitions: [{name: a}]", "queues: a partition needs queues"),
        ("partitions: []\npartitions: []", "line 2: the key \"partitions\" is repeated"),
        ("partitions: []\nPartitions: []", "line 2: Partitions: the key is repeated"),
        ("a: 1\n---\nb: 2", "line 3: a second YAML document"),
        ("a:\n  submitacl: *\n", "write a wildcard in quotes"),
        ("a: [1\n", "is not valid YAML"),
        ("a: 1\nb:\u{a0}\n  c: 1", r"b:\u{a0}"),
        ("- a:\u{a0}1\n  b:\n    c: 1", "line 1 has a no-break space"),
        ("a: &x [*x]", "alias"),
        ("[a]: 1", "a key must be text"),
        ("<<: 1", "only maps can be merged"),
        ("apiVersion: v1\nkind: ConfigMap", "line 2: kind: this is a Kubernetes object"),
        ("partitions: [{name: A, queues: []}, {name: a, queues: []}]", "already a partition \"a\""),
        (&partition("preemption: {enabled: maybe}"), "expected true or false, found \"maybe\""),
        (&partition("nodesortpolicy: {resourceweights: {vcore: -1}}"), "not a number of 0 or more"),
        (&partition("nodesortpolicy: {resourceweights: {vcore: inf}}"), "not a number"),
        (&partition("nodesortpolicy: {resourceweights: {vcore: NaN}}"), "not a number"),
    ] {
        assert_refused(text, message);
    }
}

#[test]
fn partition_keys_are_read() {
    let config = clean(&partition(
        "name: GPU, preemption: {enabled: No, quotapreemptionenabled: 'true'},
         nodesortpolicy: {type: BinPacking, resourceweights: {gpu: 2.5}}",
    ));
    let read = &config.partitions[0];
    assert_eq!(read.name, "GPU");
    assert_eq!((read.preemption_enabled, read.quota_preemption_enabled), (false, true));
    assert_eq!(read.node_policy, Some(NodePolicy::Binpacking));
    assert_eq!(read.resource_weights, [("gpu".into(), 2.5)].into());
    assert_eq!(clean(&partition("name: DEFAULT")).partitions[0].name, "default");
}

#[test]
fn what_has_no_effect_loads_with_a_warning() {
    for (text, warning) in [
        (partition("usergroupresolver: {type: ldap}"), "groups are not looked up"),
        (partition("usergroupresolver: {type: os}"), "groups are not looked up"),
        (partition("nodesortpolicy: {resourceweights: {cpu: 1}}"), "did you mean vcore?"),
        (with_queues("{name: a, resources: {max: {cpu: 1}}}"), "resources.max.cpu: cpu is a"),
        (with_queues("{name: a, resources: {max: {Memory: 1}}}"), "did you mean memory?"),
        (with_queues("{name: a, childtemplate: {maxapplications: 1}}"), "ignored on a leaf"),
        (partition("placementrules: [{name: user, value: x}]"), "value: ignored by a user rule"),
        ("partitions: [{queues: [{name: a}]}]".to_owned(), "nobody can submit"),
    ] {
        assert_warns(&text, warning);
    }
}

#[test]
fn a_key_in_another_letter_case_is_read_with_a_warning() {
    let text = with_queues("{name: a, maxApplications: 3}");
    let config = assert_warns(&text, "read as maxapplications");
    assert_eq!(queue(&config, "root.a").max_applications, 3);
}

#[test]
fn anchors_and_merges_are_expanded() {
    let config = clean(&with_queues(
        "&a {name: a, maxapplications: 1, resources: &r {max: {vcore: 2}}},
         {name: b, resources: *r}, {<<: [{maxapplications: 7}, *a], name: c}",
    ));
    assert_eq!(queue(&config, "root.b").max.to_string(), "vcore=2");
    let merged = queue(&config, "root.c");
    assert_eq!((merged.max.get("vcore"), merged.max_applications), (Some(2000), 7));
}

#[test]
fn a_file_loads_however_it_was_saved() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("queues.yaml");
    let utf16 = format!("\u{feff}{EXAMPLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [
        format!("\u{feff}{EXAMPLE}").into_bytes(),
        EXAMPLE.replace('\n', "\r\n").into_bytes(),
        format!("---\n{EXAMPLE}---\n").into_bytes(),
        utf16,
    ] {
        std::fs::write(&path, bytes).unwrap();
        assert_eq!(meaning(&Config::load(&path).unwrap()), meaning(&clean(EXAMPLE)));
    }
    assert_eq!(meaning(&clean(&format!("\u{feff}{EXAMPLE}"))), meaning(&clean(EXAMPLE)));
    std::fs::write(&path, "\n").unwrap();
    let error = Config::load(&path).unwrap_err().to_string();
    assert!(error.ends_with("queues.yaml: the file is empty"), "{error}");
}

#[test]
fn a_name_in_another_encoding_is_refused_and_not_lost() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("queues.yaml");
    let text = "partitions:\n- queues:\n  - {name: root, submitacl: 'ann,jos\u{e9}'}\n";
    let latin_1: Vec<u8> = text.chars().map(|letter| letter as u8).collect();
    let marked = format!("\u{feff}{text}");
    let half_a_pair = marked.encode_utf16().map(|unit| if unit == 0xe9 { 0xd800 } else { unit });
    let utf16 = half_a_pair.flat_map(u16::to_le_bytes).collect();
    for (bytes, encoding) in [(latin_1, "UTF-8"), (utf16, "UTF-16LE")] {
        std::fs::write(&path, bytes).unwrap();
        let error = Config::load(&path).unwrap_err().to_string();
        let cause = format!("queues.yaml: line 3 is not valid {encoding}; save the file as UTF-8");
        assert!(error.ends_with(&cause), "{error}");
    }
    std::fs::write(&path, text).unwrap();
    assert_eq!(Config::load(&path).unwrap().warnings, Vec::<String>::new());
}

#[test]
fn the_checksum_is_sha256_without_the_stated_checksum() {
    let text = "partitions: [{queues: [{name: root, submitacl: '*'}]}]\n";
    assert_eq!(
        clean(text).checksum,
        "28053C2EF88EA6F6A4DCC40281D452506054EB6D335C390C1E111139733F021E"
    );
    assert_eq!(clean(&format!("{text}checksum: ABC")).checksum, clean(text).checksum);
}
