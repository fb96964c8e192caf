//! Shares and models of GPUs, and traces in the columns of Alibaba's.

use crate::support::{Server, shipped, simulate};

const WORKLOAD: &str = "nodelist: nodes.csv\ntrace: pods.csv";
const NODES: &str =
    "sn,cpu_milli,memory_mib,gpu,model\nold,8000,1024,1,P100\nnew,8000,1024,2,A10\n";
const PODS: &str = "\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time,scheduled_time
first,1500,64,1,600,P100,0,130,30
second,1500,64,1,600,P100|V100,0,50,
third,1500,64,1,400,P100,0,10,0
plain,1500,64,0,0,,0,10,0
";

fn starts(nodes: &str) -> Result<Vec<String>, String> {
    let files = [("w.yaml", WORKLOAD), ("nodes.csv", nodes), ("pods.csv", PODS)];
    Ok(simulate(&files, &["w.yaml"])?.job_rows(&["name", "start", "end"]))
}

#[test]
fn shares_wait_for_a_device_of_their_model() {
    assert_eq!(
        starts(NODES).unwrap(),
        ["first 0 100", "second 100 150", "third 0 10", "plain 0 10"]
    );
    let files = [("w.yaml", WORKLOAD), ("nodes.csv", NODES), ("pods.csv", PODS)];
    // For 100 s, 3 GPUs less 0.6, and for a tenth of that less 0.4 more.
    assert_eq!(simulate(&files, &["w.yaml"]).unwrap().figure("Stranded GPUs"), 2.4);
}

#[test]
fn a_node_list_reads_the_same_however_it_was_saved() {
    let saved = "\u{feff}Our nodes\r\n\r\nSN;CPU milli;Memory MiB;GPU;Model\r\n\
        old;\"8000\";1024;1;P100\r\n;;;;\r\nnew;8E+03;1024;2;A10\r\nTotal;16000;2048;3;\r\n";
    assert_eq!(starts(saved).unwrap(), starts(NODES).unwrap());
    let exponents = "name,vcore,memory,gpu,model\nold,8E+00,1.1e9,1,P100\nnew,8,1Gi,2.0E+00,A10\n";
    assert_eq!(starts(exponents).unwrap(), starts(NODES).unwrap());
    let error = starts(&NODES.replace(",2,", ",two,")).unwrap_err();
    assert!(error.contains("nodes.csv") && error.contains("line 3: gpu"), "{error}");
    for (nodes, cause) in [
        (NODES.replace("new,8000", "new,"), "line 3: cpu_milli is empty"),
        (format!("{NODES}Exported on Monday\n"), "line 4: cpu_milli is empty"),
    ] {
        let error = starts(&nodes).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_server_is_told_of_shares_and_models() {
    let workload = "
nodes:
  - {resources: {nvidia.com/gpu: 1}, model: A10}
  - {resources: {nvidia.com/gpu: 8}, model: T4}
jobs: [{count: 3, resources: {nvidia.com/gpu: 0.5}, models: [A10], runtime: 1s}]";
    let server = Server::start();
    let url = format!("http://{}", server.grpc);
    for args in [&["w.yaml"][..], &["w.yaml", "--server", &url]] {
        let report = simulate(&[("w.yaml", workload)], args).unwrap();
        let starts = report.job_rows(&["start"]).into_iter().map(|it| it.parse::<f64>().unwrap());
        let mut starts: Vec<_> = starts.collect();
        starts.sort_by(f64::total_cmp);
        assert!(
            starts[2] - starts[0] > 0.99 && report.figure("Unfinished jobs") == 0.0,
            "{starts:?}"
        );
    }
}

#[test]
fn moves_shorten_the_waits_of_jobs_that_need_a_whole_node() {
    let [workload, without, with] = ["yaml", "queues.yaml", "moves.yaml"]
        .map(|ending| shipped(&format!("fragments.{ending}")).display().to_string());
    let report = simulate(&[], &[&workload, "--config", &without, "--config", &with]).unwrap();
    assert_eq!(report.warnings, "");
    let mut waited = [0.0; 2];
    for row in report.job_rows(&["class", "config", "submit", "start"]) {
        if let ["eight", config, submit, start] = Vec::from_iter(row.split(' '))[..] {
            waited[usize::from(config == "fragments.moves.yaml")] +=
                start.parse::<f64>().unwrap() - submit.parse::<f64>().unwrap();
        }
    }
    assert!(waited[1] < waited[0] / 4.0, "{waited:?}");
}
