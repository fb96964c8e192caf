//! Logs in the Standard Workload Format.

use std::io::Write;
use std::time::Duration;

use allot::simulate::workload::{Job, Workload};
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::support::{folder, simulate};

const LOG: &str = "\
; Version: 2.2
; MaxNodes: 2
; MaxProcs: 4
; Note: see http://example.org/; MaxProcs: 9
;
    1   0  7  100  4  12.5 -1   3  100 -1  1   7 1 -1 -1 -1 -1 -1
    2  10  7   50  4    -1 -1  -1   40 -1  0   8 1 -1 -1 -1 -1 -1
    3  20  7    5  2    -1 -1   2   -1 -1  1  -1 1 -1 -1 -1 -1 -1
    5  30  7   20  1    -1 -1   1   60 -1  1   7 1 -1 -1 -1 -1 -1
";

fn load(name: &str, bytes: impl AsRef<[u8]>) -> Result<Workload, String> {
    let folder = folder(&[]);
    std::fs::write(folder.path().join(name), bytes).unwrap();
    Workload::load(&folder.path().join(name), None).map_err(|error| format!("{error:#}"))
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_log_is_read_as_written() {
    let Workload { nodes, jobs, warnings, .. } = load("l.swf", LOG).unwrap();
    assert_eq!((nodes.len(), nodes[0].capacity.get("vcore")), (1, Some(4000)));
    let first = Job {
        name: "1".into(),
        user: "user-7".into(),
        run_time: Duration::from_secs(100),
        max_run_time: Some(Duration::from_secs(100)),
        resources: "vcore=3".parse().unwrap(),
        ..Job::default()
    };
    assert_eq!(jobs[0], first);
    assert_eq!(jobs[1].resources.get("vcore"), Some(4000));
    assert_eq!((jobs[2].max_run_time, &*jobs[2].user), (None, "simulator"));
    assert_eq!((jobs.len(), warnings.len()), (4, 0));
}

#[test]
fn a_log_is_backfilled_and_measured() {
    let report = simulate(&[("l.swf", LOG)], &["l.swf"]).unwrap();
    assert_eq!(
        report.job_rows(&["name", "submit", "start", "end", "outcome"]),
        [
            "1 0 0 100 completed",
            "2 10 100 140 cut",
            "3 20 140 145 completed",
            "5 30 30 50 completed"
        ]
    );
    // (1 + 130 / 40 + 125 / 10 + 1) / 4
    assert_eq!(report.figure("Mean bounded slowdown"), 4.44);
    assert_eq!((report.figure("Longest wait (s)"), report.figure("Unfinished jobs")), (120.0, 0.0));
}

#[test]
fn a_queue_file_can_limit_a_user_of_the_log() {
    let config = "
partitions:
- name: default
  queues:
  - name: root
    submitacl: '*'
    queues: [{name: default, limits: [{limit: one, users: [user-7], maxapplications: 1}]}]";
    let log = "; MaxProcs: 4
1 0 -1 10 1 -1 -1 1 -1 -1 1 7 -1 -1 -1 -1 -1 -1
2 0 -1 10 1 -1 -1 1 -1 -1 1 7 -1 -1 -1 -1 -1 -1
3 0 -1 10 1 -1 -1 1 -1 -1 1 8 -1 -1 -1 -1 -1 -1";
    let report = simulate(&[("l.swf", log), ("q.yaml", config)], &["l.swf", "--config", "q.yaml"]);
    assert_eq!(report.unwrap().job_rows(&["start"]), ["0", "10", "0"]);
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    let (head, tail) = LOG.split_at(100);
    let backwards = Vec::from_iter(LOG.lines().rev()).join("\n");
    let clean = load("l.swf", LOG).unwrap();
    for (name, bytes) in [
        ("l.swf.gz", gzip(LOG)),
        ("l.swf.gz", [gzip(head), gzip(tail)].concat()),
        ("l.swf.gz", LOG.into()),
        ("L.SWF", gzip(LOG)),
        ("l.swf", format!("\u{feff}{}", LOG.replace('\n', " \r\n\r\n")).into()),
        ("l.swf", LOG.replace(' ', "\t").into()),
        ("l.swf", LOG.replace("; MaxProcs: 4", "  ;maxprocs : 4 (1 3)").into()),
        ("l.swf", LOG.replace(" -1 ", " -1.00 ").replace(" 100 ", " 100.0 ").into()),
        ("l.swf", LOG.replace("-1\n", "-1 ; checked\n").into()),
        ("l.swf", backwards.into()),
    ] {
        let read = load(name, &bytes).unwrap();
        assert_eq!((&read.jobs, &read.nodes[0].capacity), (&clean.jobs, &clean.nodes[0].capacity));
    }
}

#[test]
fn jobs_that_never_ran_are_left_out_with_a_warning_and_parts_of_a_job_without() {
    let log = format!(
        "{LOG}5 30 0 15 1 -1 -1 1 60 -1 2 7 1 -1 -1 -1 -1 -1
5 -1 9  5  1 -1 -1  1 60 -1 3 7 1 -1 -1 -1 -1 -1
6 40 0  0  1 -1 -1  1 60 -1 1 7 1 -1 -1 -1 -1 -1
7 40 0 -1 -1 -1 -1  1 60 -1 5 7 1 -1 -1 -1 -1 -1
8 40 0  9  0 -1 -1 -1 60 -1 1 7 1 -1 -1 -1 -1 -1"
    );
    let read = load("l.swf", log).unwrap();
    assert_eq!(read.jobs, load("l.swf", LOG).unwrap().jobs);
    assert!(read.warnings[0].starts_with("left out 3 of 7 jobs"), "{:?}", read.warnings);
}

#[test]
fn a_log_without_max_procs_has_a_core_for_each_node() {
    let read = load("l.swf", LOG.replace("MaxProcs: 4", "MaxProcs: -1")).unwrap();
    assert_eq!(read.nodes[0].capacity.get("vcore"), Some(2000));
    assert!(read.warnings[0].contains("no MaxProcs"), "{:?}", read.warnings);
}

#[test]
fn a_bad_log_is_refused_with_the_line_and_the_cause() {
    for (text, expected) in [
        (LOG.replace("; Max", "; Most"), "l.swf: no line gives the cluster's size"),
        (LOG.replace("MaxProcs: 4", "MaxProcs: 4 096"), "line 3: MaxProcs: \"4 096\" is not"),
        (format!("{LOG}; MaxProcs: 8"), "line 10: MaxProcs is 8, and was 4"),
        (format!("{LOG}6 40 0 9"), "line 10: a job needs 18 numbers"),
        (LOG.replace("12.5", "1 2.5"), "line 6: a job needs 18 numbers"),
        (LOG.replace(" 50 ", " NaN "), "line 7: run time: \"NaN\" is not a length of time"),
        (LOG.replace(" 60 ", " -5 "), "line 9: time requested: \"-5\" is not"),
        (LOG.replace("   3  100", " 1e30 100"), "line 6: processors requested: 1e30 is out of"),
        ("x\n".repeat(99), "starts with `;`\nand more"),
        ("; MaxProcs: 4".to_owned(), "it has no job"),
    ] {
        let error = load("l.swf", text).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_download_that_broke_off_is_refused() {
    let bytes = gzip(LOG);
    let error = load("l.swf.gz", &bytes[..bytes.len() - 9]).unwrap_err();
    assert!(error.contains("l.swf.gz: cannot unpack it"), "{error}");
}

#[test]
fn the_limit_on_size_holds_for_what_a_file_unpacks_to() {
    let error = load("w.yaml.gz", gzip(&" ".repeat(1 << 20)).repeat(17)).unwrap_err();
    assert!(error.contains("over the limit of 16 MiB"), "{error}");
}
