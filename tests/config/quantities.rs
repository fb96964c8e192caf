//! Quantities in the file and in tags.

use allot::config::ApplicationTags;
use allot::resource::{format_quantity, parse_quantity};

#[test]
fn quantities_are_read_exactly() {
    for (resource, text, amount) in [
        ("vcore", "2", 2000),
        ("vcore", "500m", 500),
        ("vcore", "0.5", 500),
        ("vcore", ".5", 500),
        ("vcore", "7.201", 7201),
        ("vcore", "1k", 1_000_000),
        ("vcore", "1.50000000000000000000000", 1500),
        ("vcore", "9223372036854775.807", i64::MAX),
        ("cpu", "2", 2),
        ("memory", " 4 Gi ", 4 << 30),
        ("memory", "1.5Gi", 3 << 29),
        ("memory", "1.1Gi", 1_181_116_007),
        ("memory", "2G", 2_000_000_000),
        ("memory", "1E", 1_000_000_000_000_000_000),
        ("memory", "7Ei", 7 << 60),
        ("memory", "9007199254740993", (1 << 53) + 1),
        ("gpu", "010", 10),
        ("gpu", "0", 0),
    ] {
        assert_eq!(parse_quantity(resource, text).unwrap(), amount, "{text}");
    }
}

#[test]
fn a_bad_quantity_is_refused_with_its_cause() {
    for (resource, texts, cause) in [
        ("memory", &["", "Gi", ".", "1.2.3", "+1", "1e3", "1,5", "1 000"][..], "write a number"),
        ("memory", &["-1", "--1"], "negative"),
        ("memory", &["1K", "1ki", "1mi", "4GB"], "the suffixes are"),
        ("memory", &["512m"], "only for the resource vcore"),
        ("cpu", &["500m", "0.5"], "vcore"),
        ("memory", &["8Ei", "9223372036854775808", &"9".repeat(99)], "too large"),
        ("vcore", &["1E", "9223372036854776"], "too large"),
        ("vcore", &["0.0001", "1.5m"], "smallest step"),
        ("gpu", &["0.5"], "whole number"),
        ("memory", &["0.1234567890123456789Ei"], "decimals"),
    ] {
        for text in texts {
            let error = parse_quantity(resource, text).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}

#[test]
fn quantities_are_written_for_people() {
    for (resource, amount, text) in [
        ("vcore", 0, "0"),
        ("vcore", 1, "0.001"),
        ("vcore", 1500, "1.5"),
        ("vcore", 7201, "7.201"),
        ("vcore", 20_000, "20"),
        ("vcore", -500, "-0.5"),
        ("memory", 0, "0"),
        ("memory", 4 << 30, "4Gi"),
        ("memory", 3 << 29, "1.5Gi"),
        ("memory", 512 << 20, "512Mi"),
        ("memory", 20_000_000_000, "20G"),
        ("memory", 1_234_567, "1234567"),
        ("memory", i64::MIN, "-8Ei"),
        ("ephemeral-storage", 1 << 40, "1Ti"),
        ("gpu", 1024, "1024"),
    ] {
        assert_eq!(format_quantity(resource, amount), text);
    }
}

fn tags(pairs: &[(&str, &str)]) -> ApplicationTags {
    ApplicationTags::read(&pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect())
}

#[test]
fn tag_names_ignore_case() {
    let read = tags(&[
        ("Application.Create.Force", "True"),
        ("yunikorn.apache.org/creationtime", "1700000000"),
        ("NAMESPACE.resourcemaxapps", "3"),
        ("namespace.resourceGuaranteed", r#"{"resources":{"gpu":{"value":1}}}"#),
    ]);
    assert!(read.forced);
    assert_eq!((read.created, read.max_applications), (Some(1_700_000_000), Some(3)));
    assert_eq!((read.guaranteed, read.max), ("gpu=1".parse().ok(), None));
    let read = tags(&[("application.create.force", "false"), ("namespace.resourcemaxapps", "0")]);
    assert_eq!((read.forced, read.max_applications), (false, None));
}

#[test]
fn a_quota_tag_counts_only_if_it_is_valid() {
    for (json, max) in [
        (r#"{"resources":{"vcore":{"value":2000}}}"#, Some("vcore=2")),
        (r#"{"resources":{"vcore":{"value":"2000"},"gpu":{}}}"#, Some("gpu=0,vcore=2")),
        (r#"{"resources":{"vcore":{"value":0}}}"#, None),
        (r#"{"resources":{"vcore":{"value":1},"gpu":{"value":-1}}}"#, None),
        (r#"{"resources":{"vcore":{"value":9223372036854775808}}}"#, None),
        (r#"{"resources":{"vcore":{"value":1.5}}}"#, None),
        (r#"{"vcore":"2"}"#, None),
        ("", None),
    ] {
        let read = tags(&[("namespace.resourcequota", json)]);
        assert_eq!(read.max.map(|max| max.to_string()).as_deref(), max, "{json}");
    }
}
