//! `allot simulate` on a file from `allot snapshot`.

use std::io::Write;
use std::rc::Rc;
use std::time::Duration;

use allot::engine::Engine;
use allot::forecast::{Budget, Forecast, read_snapshot};
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::support::*;

/// On its one node `long` runs for an hour, and `next` waits for that.
const SAMPLE: &str = include_str!("format-1-snapshot.json");

fn file(format: u32, json: &[u8]) -> Vec<u8> {
    let title = format!("allot snapshot {format}\n").into_bytes();
    let mut packer = GzEncoder::new(title, Compression::fast());
    packer.write_all(json).unwrap();
    packer.finish().unwrap()
}

fn run(bytes: &[u8], args: &[&str]) -> Result<Report, String> {
    let snapshot = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&snapshot, bytes).unwrap();
    let files = [(
        "more.yaml",
        "nodes: [{name: extra, resources: {vcore: 8}}]\njobs: [{name: new, queue: root.b, resources: {vcore: 8}, runtime: 1m}]",
    )];
    simulate(&files, &[&[snapshot.path().to_str().unwrap()], args].concat())
}

#[test]
fn the_sample_runs_as_it_is_and_with_nodes_and_jobs_added_or_lost() {
    let sample = file(1, SAMPLE.as_bytes());
    let rows = |args| run(&sample, args).unwrap().job_rows(&["config", "name", "outcome"]);
    assert_eq!(rows(&[]), ["snapshot long completed", "snapshot next completed"]);
    assert_eq!(
        rows(&["--add", "more.yaml"])[2..],
        ["changed new-1 completed", "changed long completed", "changed next completed"]
    );
    assert_eq!(rows(&["--lose", "n1"])[2..], ["changed long rejected", "changed next waiting"]);
    assert!(run(&sample, &["--lose", "n9"]).err().unwrap().contains("has no node \"n9\""));
}

#[test]
fn a_forecast_that_gets_nowhere_names_no_time() {
    let snapshot = read_snapshot(&file(1, SAMPLE.as_bytes())[..]).unwrap();
    let (now, engine) = (snapshot.at, Rc::new(Engine::restore(snapshot).unwrap()));
    let said = |budget| Forecast::new(&engine, now, None, budget).of("next", None).summary(now);
    assert_eq!(said(Budget(None)), "in 60m");
    assert_eq!(said(Budget(Some(Duration::ZERO))), "not known, as the forecast ran out of time");
}

#[test]
fn a_damaged_huge_or_newer_file_is_refused() {
    let sample = file(1, SAMPLE.as_bytes());
    let mut flipped = sample.clone();
    flipped[sample.len() / 2] ^= 1;
    let no_node = SAMPLE.replacen("\"n1\"", "\"n2\"", 1);
    for (bytes, cause) in [
        (file(2, b"{}"), "format 2, and this release reads up to 1"),
        (sample[..sample.len() - 5].to_vec(), "is damaged"),
        (flipped, "is damaged"),
        (file(1, no_node.as_bytes()), "is damaged"),
        (file(1, &[b'['; 100_000]), "is damaged"),
    ] {
        let error = run(&bytes, &[]).err().unwrap();
        assert!(error.contains(cause), "{error}");
    }
    let title = "allot snapshot 1\n".len();
    let spaces = &file(1, &vec![b' '; 1 << 20])[title..];
    let error = run(&[&sample[..title], &spaces.repeat(1025)].concat(), &[]).err().unwrap();
    assert!(error.contains("over the limit of 1024 MiB"), "{error}");
}
