use std::time::Duration;

use allot::simulate::workload::{Job, Workload};

use crate::support::folder;

const NODES: &str = "nodes: [{resources: {vcore: 8, nvidia.com/gpu: 1}}]\n";

fn load(yaml: &str, trace: &[u8]) -> Result<Workload, String> {
    let folder = folder(&[("w.yaml", yaml)]);
    std::fs::write(folder.path().join("t.csv"), trace).unwrap();
    Workload::load(&folder.path().join("w.yaml"), None).map_err(|error| format!("{error:#}"))
}

fn trace(text: impl AsRef<[u8]>) -> Result<Workload, String> {
    load(&format!("{NODES}trace: t.csv"), text.as_ref())
}

const CLEAN: &str = "\
name,queue,submit,runtime,pods,vcore,gang
a,ml,0,90,2,0.5,true
b,etl,1200.5,3600,1000,2,false
";

#[test]
fn a_trace_is_read_as_written() {
    let first = Job {
        name: "a".into(),
        queue: "root.ml".into(),
        run_time: Duration::from_secs(90),
        pods: 2,
        resources: [("vcore", 500)].into_iter().collect(),
        gang: true,
        ..Job::default()
    };
    let jobs = trace(CLEAN).unwrap().jobs;
    assert_eq!(jobs[0], first);
    assert_eq!((jobs.len(), jobs[1].submit.as_millis(), jobs[1].pods), (2, 1_200_500, 1000));
}

#[test]
fn a_trace_reads_the_same_however_it_was_saved() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let header = CLEAN.lines().next().unwrap();
    let texts = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        format!("{CLEAN}Total,,1200.5,3690,1002,2.5,\n"),
        format!("sep=;\n{}", CLEAN.replace(',', ";").replace('.', ",")),
        format!("Jobs of May,,,\n\n{CLEAN},,,,,,\n\n{header}\n"),
        CLEAN.replace(',', " , ").replace('\n', ",,\n"),
        CLEAN.replace("runtime", "Run Time (s)").replace("vcore", "CPU").replace("true", "TRUE"),
        CLEAN.replace("1200.5", "\"1,200.5\"").replace("1000", "\"1,000\""),
        CLEAN
            .replace(',', ";")
            .replace("1200.5", "1.200,5")
            .replace("0.5", "0,5")
            .replace("3600", "3.600"),
        CLEAN.replace("1200.5", "1\u{a0}200.5").replace("1000", "1.00E+03"),
        CLEAN.replace("90", "1m30s").replace("3600", "1:00:00").replace(",ml", ",ROOT.ML"),
        CLEAN.replace(",0,", ",2026-05-01 10:00,").replace("1200.5", "2026-05-01T10:20:00.5Z"),
        CLEAN.replace(",0,", ",1777000000,").replace("1200.5", "1777001200.5"),
    ];
    let clean = trace(CLEAN).unwrap().jobs;
    for text in texts {
        assert_eq!(trace(&text).map(|workload| workload.jobs), Ok(clean.clone()), "{text}");
    }
    assert_eq!(trace(utf16(&format!("\u{feff}{}", CLEAN.replace(',', "\t")))).unwrap().jobs, clean);
}

#[test]
fn every_bad_row_is_named_by_its_line() {
    let text = "Title\r\n\r\nname,runtime,vcore\r\n\"two\r\nlines\",1,1\r\n\r\nx,soon,1\r\ny,1,-1\r\nz,1\r\nw,1,1,1";
    let error = trace(text).unwrap_err();
    for expected in [
        "t.csv: line 7: runtime: \"soon\" is not a length of time",
        "line 8: vcore: ",
        "line 9: the job asks for no resources",
        "line 10: it has 4 cells, and the header 3",
    ] {
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_trace_that_is_unclear_is_refused_with_the_cause() {
    for (text, expected) in [
        ("runtime;vcore\n1.500;1", "line 2: runtime: \"1.500\" may be a fraction or thousands"),
        ("runtime,vcore\n1:30,1", "may be hours or minutes"),
        ("submit,runtime,vcore\n01/02/2026 10:00,1,1", "not a date in the form"),
        ("submit,runtime,vcore\n2026-02-01,1,1\n5,1,1", "line 3: submit mixes dates and offsets"),
        ("runtime,vcore,cpu\n1,1,1", "line 1: \"cpu\" repeats an earlier column"),
        ("runtime,vcore,pods\n1,1,4000000000", "line 2: there are more than 10000000 pods"),
        ("runtime,vcore\nNaN,1", "not a length of time"),
        ("runtime,queue\n1,a", "no column names a resource"),
        ("1,2,3", "no header names a `runtime` column"),
        ("runtime,vcore", "there are no jobs"),
    ] {
        let error = trace(text).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_column_is_a_resource_if_a_node_has_it_and_is_otherwise_reported() {
    let workload = trace("runtime,NVIDIA.com/GPU,gpus\n1,1,4").unwrap();
    assert_eq!(workload.jobs[0].resources.to_string(), "nvidia.com/gpu=1");
    assert!(workload.warnings[0].contains("[\"gpus\"]"), "{:?}", workload.warnings);
}

#[test]
fn a_class_keeps_its_first_spelling() {
    let jobs = trace("class,runtime,vcore\nEtl,1,1\nETL,1,1").unwrap().jobs;
    assert_eq!([&jobs[0].class, &jobs[1].class], ["Etl", "Etl"]);
}

#[test]
fn a_class_repeats_in_each_of_its_queues() {
    let class = "jobs: [{queues: [a, b], count: '2', gang: 'no', resources: {cpu: '1'}, \
                 runtime: 1s..2s, arrivals: {start: 5, every: 1m}}]";
    let jobs = load(&format!("\u{feff}{NODES}{class}"), b"").unwrap().jobs;
    let arrivals: Vec<_> = jobs.iter().map(|job| (&*job.queue, job.submit.as_secs())).collect();
    assert_eq!(arrivals, [("root.a", 5), ("root.b", 5), ("root.a", 65), ("root.b", 65)]);
    assert!(jobs.iter().all(|job| (1000..=2000).contains(&job.run_time.as_millis())));
    assert_eq!(jobs[0].resources.get("vcore"), Some(1000));
}

#[test]
fn random_arrivals_keep_their_mean() {
    let class = "jobs: [{count: 10000, resources: {vcore: 1}, runtime: 1, \
                 arrivals: {every: 1ms, random: true}}]";
    let jobs = load(&format!("{NODES}{class}"), b"").unwrap().jobs;
    let last = jobs[9999].submit;
    assert!((9700..10_300).contains(&last.as_millis()), "{last:?}");
}

#[test]
fn a_bad_workload_is_refused_with_the_place_and_the_cause() {
    for (field, expected) in [
        ("runtim: 1", ["runtim", "line 4"]),
        ("runtime:\u{a0}1", ["no-break space", "line 4"]),
        ("runtime: soon", ["\"soon\" is not a length of time", "line 4"]),
        ("runtime: 2s..1s", ["runs backwards", "line 4"]),
        ("runtime: 1\n  pods: 0", ["at least one pod", "line 5"]),
        ("runtime: 1\n  count: -1", ["-1 is out of range", "line 5"]),
        ("runtime: 1\n  count: 18446744073709551615\n  pods: 2", ["more than 10000000", "w.yaml"]),
        ("runtime: 1\n  count: 99\n  arrivals: {every: 1y}", ["more than ten years", "class-1"]),
        ("runtime: 1\n  queue: a\n  queues: [b]", ["not both", "class-1"]),
    ] {
        let yaml = format!("{NODES}jobs:\n- resources: {{vcore: 1}}\n  {field}");
        let error = load(&yaml, b"").unwrap_err();
        assert!(expected.iter().all(|part| error.contains(part)), "{error}");
    }
    let error = load("nodes: [{count: 1e12, resources: {vcore: 1}}]", b"").unwrap_err();
    assert!(error.contains("more than 1000000 nodes"), "{error}");
}
