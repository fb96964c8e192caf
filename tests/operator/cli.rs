use std::process::{Command, Stdio};

use allot_harness::*;
use serde_json::Value;

use crate::{QUEUES, busy_cluster, open_shim};

fn command(server: &str, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_allot"));
    command.env_clear().env("ALLOT_SERVER", server).args(line.split(' '));
    command
}

/// Standard output, or on failure standard error.
pub async fn allot(server: &Server, line: &str) -> Result<String, String> {
    let output = tokio::process::Command::from(command(&server.grpc, line)).output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

async fn first_column(server: &Server, line: &str) -> Vec<String> {
    let table = allot(server, line).await.unwrap();
    table.lines().skip(1).filter_map(|row| row.split(' ').next()).map(String::from).collect()
}

#[tokio::test]
async fn queues_are_a_tree_with_use_against_guarantee_and_max() {
    let (server, _) = busy_cluster(&[]).await;
    let tree = "\
QUEUE      APPS   WAITING       RESOURCE   USED   GUARANTEED   MAX    PENDING   USE
root       2      2 (1 gated)   vcore      2.5    -            8      5.25      ███░░░░░░░  31% of max
│                               memory     4Gi    -            32Gi   2Gi       █░░░░░░░░░  12% of max
├─ teams   1      1             vcore      2.5    -            3      1.25      ████████░░  83% of max
│  │                            memory     4Gi    -            -      2Gi
│  ├─ a    1      1             vcore      2.5    1            -      1.25      ██████████ 250% of guarantee
│  │                            memory     4Gi    -            -      2Gi
│  └─ b    0      0
└─ web     1      1 (1 gated)   vcore      0      -            -      4
";
    assert_eq!(allot(&server, "queues").await.unwrap(), tree);
    assert_eq!(first_column(&server, "queues Teams -r cpu").await, ["root.teams", "├─", "└─"]);
    let gates = allot(&server, "queues --gate -r vcore").await.unwrap();
    assert!(
        gates.contains("root.teams   vcore      1        3       2.5         0          0.5"),
        "{gates}"
    );
    assert_eq!(allot(&server, "queues no").await.unwrap_err(), "error: no queue \"root.no\"\n");
}

#[tokio::test]
async fn nodes_and_applications_are_listed_and_filtered() {
    let (server, shim) = busy_cluster(&[]).await;
    shim.nodes([node("odd", "memory=16393748480")]).await;
    let nodes = "\
NAME   STATUS        ALLOCATIONS   VCORE       MEMORY           HELD FOR
n2     Schedulable   2             3/4 (75%)   4Gi/16Gi (25%)   -
n10    Drained       0             0/4 (0%)    0/16Gi (0%)      -
odd    Schedulable   0             -           0/15.27Gi (0%)   -
";
    assert_eq!(allot(&server, "nodes").await.unwrap(), nodes);
    let cases: [(&str, &[&str]); 8] = [
        ("nodes -l zone=a", &["n2"]),
        ("nodes -l zone!=a", &["n10", "odd"]),
        ("nodes odd", &["odd"]),
        ("apps", &["train", "big"]),
        ("apps -q teams", &["train"]),
        ("apps -u user --waiting", &["big"]),
        ("apps --finished", &["lost"]),
        ("apps -q teams.b", &[]),
    ];
    for (line, names) in cases {
        assert_eq!(first_column(&server, line).await, names, "{line}");
    }
    let json: Value =
        serde_json::from_str(&allot(&server, "apps train -o json").await.unwrap()).unwrap();
    assert_eq!(json["applications"][0]["allocated"]["vcore"], "2500");
    assert!(allot(&server, "nodes -p other").await.unwrap_err().contains("no partition \"other\""));
}

#[tokio::test]
async fn why_names_what_holds_an_application() {
    let (server, _) = busy_cluster(&[]).await;
    for (line, expected) in [
        ("why train", "vcore: needs 1.25, with 0.5 left of 3"),
        ("why train t1", "allocated on n2"),
        ("why big", "gated at root"),
        ("why lost", "the state Rejected: "),
        ("why big -o json", "\"reason\": \"gated\""),
    ] {
        let answer = allot(&server, line).await.unwrap();
        assert!(answer.contains(expected), "{line}: {answer}");
    }
    assert_eq!(allot(&server, "why no").await.unwrap_err(), "error: no application \"no\"\n");
}

#[tokio::test]
async fn events_are_followed_as_they_happen() {
    let server = Server::start().await;
    let shim = open_shim(&server, "rm").await.with_cluster("vcore=8").await;
    let admit = async |id| {
        let min_resources = resource("vcore=1");
        shim.submit([si::AddApplicationRequest {
            min_resources,
            ..application(id, "root.default")
        }])
        .await;
    };
    admit("early").await;
    let follower = Process::spawn(&mut command(&server.grpc, "events --follow"));
    assert!(follower.output.containing("early").await.contains("admitted"));
    admit("late").await;
    follower.output.containing("late").await;
    let line = allot(&server, "events --app late -k admitted -o json").await.unwrap();
    assert_eq!(serde_json::from_str::<Value>(&line).unwrap()["subject"]["application"], "late");
}

#[tokio::test]
async fn a_configuration_is_shown_applied_and_reset() {
    let (server, _) = busy_cluster(&[]).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let apply = format!("config apply -f {}", file.path().display());
    assert_eq!(allot(&server, "config show").await.unwrap(), QUEUES);

    std::fs::write(&file, QUEUES.replace("max: {vcore: 3}", "max: [3]")).unwrap();
    assert!(allot(&server, &apply).await.unwrap_err().contains("line 9"));
    let wider = QUEUES.replace("vcore: 3", "vcore: 4");
    std::fs::write(&file, &wider).unwrap();
    assert!(allot(&server, &apply).await.unwrap().starts_with("applied"));
    assert_eq!(allot(&server, "config show").await.unwrap(), wider);
    assert_eq!(server.queue("rm", "root.teams").await.unwrap().max["vcore"], 4000);

    allot(&server, "config apply --reset").await.unwrap();
    assert_eq!(allot(&server, "config show").await.unwrap(), QUEUES);
}

#[tokio::test]
async fn one_of_several_shims_is_named_and_a_dead_one_removed() {
    let (server, shim) = busy_cluster(&[]).await;
    let _stream = shim.allocation_stream().await.attached().await;
    server.shim("dead", "").await;
    assert!(allot(&server, "apps").await.unwrap_err().contains("with --shim"));
    assert_eq!(first_column(&server, "apps --shim rm").await, ["train", "big"]);
    let shims = allot(&server, "shims").await.unwrap();
    assert!(shims.contains("dead   Disconnected") && shims.contains("rm     Connected"), "{shims}");

    assert!(allot(&server, "shims remove rm").await.unwrap_err().contains("--force"));
    allot(&server, "shims remove dead").await.unwrap();
    assert_eq!(first_column(&server, "apps").await, ["train", "big"]);
    allot(&server, "shims remove rm --force").await.unwrap();
    assert!(allot(&server, "apps").await.unwrap_err().contains("no shim is registered"));
}

#[tokio::test]
async fn names_cannot_steer_the_terminal() {
    let name = "a\u{1b}[2J\r\n\u{9b}\u{202e}b";
    let server = Server::start().await;
    let shim = open_shim(&server, name).await;
    shim.nodes([node(name, &format!("vcore=1,{name}=1"))]).await;
    let min_resources = resource("vcore=1");
    shim.submit([si::AddApplicationRequest { min_resources, ..application(name, "root.default") }])
        .await;
    for line in ["shims", "nodes", "queues", "apps", "events", &format!("why {name}")] {
        let text = allot(&server, line).await.unwrap();
        assert!(text.contains(r"a\u{1b}[2J\r\n\u{9b}\u{202e}b"), "{line}: {text:?}");
        assert!(!text.contains(['\u{1b}', '\r', '\u{9b}', '\u{202e}']), "{line}: {text:?}");
    }
}

#[tokio::test]
async fn a_long_list_is_whole_and_may_be_cut_off_by_its_reader() {
    let server = Server::start().await;
    let nodes = (0..2500).map(|index| node(&format!("n{index}"), "vcore=1"));
    server.shim("rm", "").await.nodes(nodes).await;
    let names: Vec<_> = (0..2500).map(|index| format!("n{index}")).collect();
    assert_eq!(first_column(&server, "nodes").await, names);

    let mut head = command(&server.grpc, "nodes").stdout(Stdio::piped()).spawn().unwrap();
    drop(head.stdout.take());
    assert!(head.wait().unwrap().success());
}

#[tokio::test]
async fn a_server_that_has_gone_is_one_helpful_line() {
    let mut server = Server::start().await;
    server.process.signal(rustix::process::Signal::KILL);
    server.process.exit().await;
    let error = allot(&server, "queues").await.unwrap_err();
    assert!(error.lines().count() == 1 && error.contains("`allot serve`"), "{error}");
}

#[test]
fn every_shell_has_completions() {
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let output = command("", &format!("completions {shell}")).output().unwrap();
        assert!(
            output.status.success() && String::from_utf8_lossy(&output.stdout).contains("follow")
        );
    }
}

#[tokio::test]
async fn shares_of_gpus_are_shown_exactly() {
    let server = Server::start().await;
    let shim = server.cluster("nvidia.com/gpu=2").await;
    let share = |key| ask("app", key, "nvidia.com/gpu=0.6");
    shim.allocation_call(asking(["a", "b", "c"].map(share))).await;
    for (line, words) in [
        ("nodes", "1.2/2 (60%)"),
        ("apps", "nvidia.com/gpu=1.2"),
        ("queues", " 1.2 "),
        ("queues --gate", " 1.2 "),
    ] {
        let text = allot(&server, line).await.unwrap();
        assert!(text.contains(words) && !text.contains("thousandths"), "{text}");
    }
}
