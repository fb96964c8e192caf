//! Real servers under a real router.

use std::collections::{BTreeMap, BTreeSet};

use allot_harness::router::{QUICK, Router, allot, folder, member, members, request};
use allot_harness::*;
use rustix::process::Signal;
use serde_json::{Value, json};

const ANY_PORT: &str = "127.0.0.1:0";

/// Runs an application of one core, which must start.
async fn run(shim: &Shim, id: &str) {
    assert_eq!(shim.submit([application(id, "root.ml")]).await.rejected, []);
    let answer = shim.allocation_call(asking([ask(id, id, "vcore=1")])).await;
    assert_eq!(keys(&answer.new), [id]);
}

#[tokio::test]
async fn work_goes_on_while_one_of_three_servers_is_killed_and_restarted() {
    let mut clusters = BTreeMap::new();
    for (name, size) in [("a", "vcore=40"), ("b", "vcore=30"), ("c", "vcore=20")] {
        clusters.insert(name, member(ANY_PORT, size).await);
    }
    let listed: Vec<_> = clusters.iter().map(|(name, (server, _))| (*name, server)).collect();
    let folder = folder(&(members(&listed) + QUICK));
    let router = Router::start(&folder, &[]).await;
    let mut homes = BTreeMap::new();
    let mut route_and_run = async |clusters: &BTreeMap<&str, (Server, Shim)>, count| {
        let mut used = BTreeSet::new();
        for _ in 0..count {
            let id = format!("app-{}", homes.len());
            let home = router.home(&id).await;
            run(&clusters[&*home].1, &id).await;
            used.insert(home.clone());
            homes.insert(id, home);
        }
        used.into_iter().collect::<String>()
    };
    assert_eq!(route_and_run(&clusters, 18).await, "abc");

    let (killed, _) = clusters.remove("b").unwrap();
    let address = killed.grpc.clone();
    drop(killed);
    router.until_states(&["up", "down", "up"]).await;
    assert_eq!(router.members().await[1].weight, 0.0);
    assert_eq!(route_and_run(&clusters, 18).await, "ac");

    clusters.insert("b", member(&address, "vcore=30").await);
    let is_back = async || router.members().await[1].free.get("vcore") == Some(&30_000);
    until("b is back", is_back).await;
    assert_eq!(route_and_run(&clusters, 6).await, "b");

    drop(router);
    let router = Router::start(&folder, &[]).await;
    for (id, home) in homes {
        let answer = router.route(&id).await.unwrap();
        assert_eq!((answer.member, answer.kept), (home, true));
    }
}

#[tokio::test]
async fn a_frozen_member_delays_no_answer_and_returns_by_itself() {
    let ((a, _), (b, _)) = (member(ANY_PORT, "vcore=100").await, member(ANY_PORT, "vcore=1").await);
    let listed = members(&[("a", &a), ("b", &b)]);
    let folder = folder(&format!("{listed}pollInterval: 50ms\npollTimeout: 1h\nstaleAfter: 9h"));
    let router = Router::start(&folder, &[]).await;
    a.process.signal(Signal::STOP);
    assert_eq!(router.home("early").await, "a");

    let impatient = format!("{listed}pollInterval: 50ms\npollTimeout: 2s\nstaleAfter: 1h");
    std::fs::write(folder.path().join("federation.yaml"), impatient).unwrap();
    router.until_states(&["slow", "up"]).await;
    assert_eq!([router.home("late").await, router.home("early").await], ["b", "a"]);
    a.process.signal(Signal::CONT);
    router.until_states(&["up", "up"]).await;
}

#[tokio::test]
async fn a_member_whose_shim_has_gone_is_stale() {
    let (a, shim) = member(ANY_PORT, "vcore=1").await;
    let settings = "pollInterval: 50ms\npollTimeout: 1s\nstaleAfter: 1100ms";
    let folder = folder(&(members(&[("a", &a)]) + settings));
    let router = Router::start(&folder, &[]).await;
    until("the shim is missed", async || router.members().await[0].reason.contains("its shim"))
        .await;
    assert_eq!(router.route("app").await.unwrap_err().code(), Code::Unavailable);
    let _stream = shim.allocation_stream().await.attached().await;
    router.until_states(&["up"]).await;
}

#[tokio::test]
async fn the_command_line_prints_a_name_or_the_reasons() {
    let (a, _) = member(ANY_PORT, "vcore=4,memory=64Gi").await;
    let (b, _) = member(ANY_PORT, "vcore=16,memory=64Gi").await;
    let folder = folder(&(members(&[("a", &a), ("b", &b)]) + QUICK));
    let router = Router::start(&folder, &[]).await;
    let line = "route app --queue ml --min vcore=8,memory=32Gi";
    assert_eq!(router.run(line).await.unwrap(), "b\n");
    let json: Value =
        serde_json::from_str(&router.run(&format!("{line} -o json")).await.unwrap()).unwrap();
    assert_eq!((&json["member"], &json["kept"]), (&json!("b"), &json!(true)));
    assert_eq!(json["members"][0]["reason"], "the job needs 8 vcore, and its nodes have 4");

    for (line, expected) in [
        ("route big --min CPU=17", "a, b: application rejected: no placement rule"),
        ("route big -q ml --min CPU=17", "\n  b: the job needs 17 vcore, and its nodes have 16\n"),
        ("route lost -q web", "\n  a, b: it has no queue root.web\n"),
        ("route x --min vcore=1,cpu=2", "gives vcore twice"),
        ("route x --min memory=32GB", "the suffixes are"),
        ("route x --min 8", "write a name"),
        ("members drain c", "there is no member \"c\""),
    ] {
        let error = router.run(line).await.unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn a_command_runs_only_for_the_member_that_was_chosen() {
    let (a, _) = member(ANY_PORT, "vcore=4").await;
    let folder = folder(&(members(&[("a", &a)]) + QUICK));
    let mut router = Router::start(&folder, &[]).await;
    let (server, submitted) = (router.grpc.clone(), folder.path().join("submitted"));
    let submit = async |minimum: &str, context: &str| {
        let mut command = allot(folder.path());
        command.args(["route", minimum, "-q", "ml", "--min", minimum, "--server", &server, "--"]);
        command.args(["/bin/sh", "-c", "echo \"$1\" >> submitted; exit 7", "sh", context]);
        let output = tokio::process::Command::from(command).output().await.unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
    };
    assert_eq!(submit("vcore=1", "--context={member}").await, (7, String::new()));

    let too_large = submit("vcore=5", "--context={member}").await;
    let misspelt = submit("vcore=2", "--context={membre}").await;
    router.process.signal(Signal::KILL);
    router.process.exit().await;
    let no_router = submit("vcore=3", "--context={member}").await;
    for ((status, error), cause) in [
        (too_large, "its nodes have 4"),
        (misspelt, "has no {member}"),
        (no_router, "no server answers"),
    ] {
        assert!(status == 1 && error.contains(cause), "{error}");
    }
    assert_eq!(std::fs::read_to_string(submitted).unwrap(), "--context=a\n");
}

#[tokio::test]
async fn a_drained_member_keeps_its_homes_and_stays_drained_over_a_restart() {
    let ((a, _), (b, _)) = (member(ANY_PORT, "vcore=100").await, member(ANY_PORT, "vcore=1").await);
    let folder = folder(&(members(&[("a", &a), ("b", &b)]) + QUICK));
    let router = Router::start(&folder, &[]).await;
    assert_eq!(router.home("old").await, "a");
    assert!(router.run("members drain a").await.unwrap().contains("drained"));
    assert_eq!([router.home("new").await, router.home("old").await], ["b", "a"]);

    drop(router);
    let router = Router::start(&folder, &[]).await;
    assert_eq!(router.run("route old -q ml --rehome").await.unwrap(), "b\n");
    router.run("members undrain a").await.unwrap();
    assert_eq!([router.home("newer").await, router.home("old").await], ["a", "b"]);
}

#[tokio::test]
async fn callers_who_race_for_one_application_get_one_home() {
    let (a, _) = member(ANY_PORT, "vcore=1").await;
    let folder = folder(&(members(&[("x", &a), ("y", &a), ("z", &a)]) + QUICK + "policy: random"));
    let router = Router::start(&folder, &[]).await;
    crate::etcd::assert_one_home_each(&[&router]).await;
}

#[tokio::test]
async fn a_home_lasts_from_the_last_question_and_then_expires() {
    let (a, _) = member(ANY_PORT, "vcore=1").await;
    let config = members(&[("a", &a)]) + QUICK;
    let folder = folder(&format!("{config}homeTtl: 100ms"));
    let mut router = Router::start(&folder, &[]).await;
    let first = router.route("app").await.unwrap();
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as i64;
    until("it has expired", async || now() > first.expires_at).await;
    assert!(!router.route("app").await.unwrap().kept);

    let mut expiries = Vec::new();
    for ttl in ["1h", "2h", "2h"] {
        drop(router);
        std::fs::write(folder.path().join("federation.yaml"), format!("{config}homeTtl: {ttl}"))
            .unwrap();
        router = Router::start(&folder, &[]).await;
        expiries.push(router.route("lasting").await.unwrap().expires_at);
    }
    assert!(expiries[0] < now() + 7000e9 as i64 && expiries[1] > now() + 7200e9 as i64);
    assert_eq!(expiries[1], expiries[2]);
}

#[tokio::test]
async fn a_reload_applies_whole_or_not_at_all() {
    let ((a, _), (b, _)) = (member(ANY_PORT, "vcore=1").await, member(ANY_PORT, "vcore=1").await);
    let folder = folder(&(members(&[("a", &a)]) + QUICK));
    let write = |text: String| std::fs::write(folder.path().join("federation.yaml"), text).unwrap();
    let router = Router::start(&folder, &[]).await;
    assert_eq!(router.home("app").await, "a");

    let only_b = members(&[("b", &b)]) + QUICK;
    write(format!("{only_b}minWeight: 2"));
    router
        .process
        .log
        .containing("kept the old configuration: federation.yaml: line 6: minWeight")
        .await;
    write(only_b.replace("shim: rm", "credentials: {tokenFile: missing}"));
    router.process.log.containing("kept the old configuration: member b").await;
    assert_eq!(router.scrape().await.sum("allot_config_file_valid", &[]), Some(0.0));
    assert_eq!(router.home("other").await, "a");

    write(only_b.clone());
    router.process.signal(Signal::HUP);
    router.process.log.containing("reloaded the configuration").await;
    assert_eq!(router.home("app").await, "b");
    let weight =
        async || router.scrape().await.sum("allot_federation_member_weight", &[("member", "a")]);
    assert_eq!([weight().await, weight().await], [Some(0.0), None]);

    write(only_b.replace("shim: rm", "drained: true"));
    router.until_states(&["drained"]).await;
    assert!(router.run("members undrain b").await.unwrap_err().contains("in the router's file"));
}

#[tokio::test]
async fn a_members_new_queues_reach_the_router() {
    let (a, _) = member(ANY_PORT, "vcore=1").await;
    let folder = folder(&(members(&[("a", &a)]) + QUICK));
    let router = Router::start(&folder, &[]).await;
    router.run("route app -q web").await.unwrap_err();
    let config = queues(&["{name: web}"]);
    a.admin().update_config(admin::UpdateConfigRequest { config, ..<_>::default() }).await.unwrap();
    until("it has the queue", async || router.run("route app -q web").await.is_ok()).await;
    assert_eq!(router.route("other").await.unwrap_err().code(), Code::FailedPrecondition);
}

#[tokio::test]
async fn http_and_metrics_show_loads_with_gated_applications() {
    let ((a, shim), (b, _)) =
        (member(ANY_PORT, "vcore=1").await, member(ANY_PORT, "vcore=1").await);
    let min_resources = resource("vcore=1");
    let gated = |id| si::AddApplicationRequest {
        min_resources: min_resources.clone(),
        ..application(id, "root.ml")
    };
    shim.submit(["p", "q", "r", "idle"].map(gated)).await;
    shim.allocation_call(asking(["p", "q", "r"].map(|id| ask(id, id, "vcore=1")))).await;
    let settings = "policy: load\nminPending: 0\nmaxPending: 2";
    let folder = folder(&(members(&[("a", &a), ("b", &b)]) + QUICK + settings));
    let router = Router::start(&folder, &[]).await;

    let weights: Value =
        serde_json::from_str(&router.fetch("/v1/weights", &[], "").await.1).unwrap();
    let row = |member: &Value| json!([member["name"], member["pending"], member["weight"]]);
    let rows: Value = weights["members"].as_array().unwrap().iter().map(row).collect();
    assert_eq!(rows, json!([["a", 2, 0.0], ["b", 0, 1.0]]));

    let good = r#"{"application": "app", "queue": "ml", "minimum": {"vcore": 1000}}"#;
    for (body, status, expected) in [
        (good, 200, r#""member":"b","kept":false"#),
        (r#"{"application": "new", "queue": "web"}"#, 409, "it has no queue root.web"),
        (r#"{"application": " "}"#, 400, "id is empty"),
        (r#"{"application": "x", "minimum": {"vcore": -1}}"#, 400, "is -1"),
        (r#"{"app": "x"}"#, 400, "unknown field `app`"),
        (&json!({"application": "x".repeat(1025)}).to_string(), 400, "the limit is 1024"),
    ] {
        let answer = router.fetch("/v1/route", &[], body).await;
        assert!(answer.0 == status && answer.1.contains(expected), "{answer:?}");
    }
    let form = [("origin", "http://127.0.0.1:1"), ("content-type", "text/plain")];
    assert_eq!(router.fetch("/v1/drain", &form, r#"{"member": "b"}"#).await.0, 400);
    router.client.clone().route(request("app")).await.unwrap();

    let scrape = router.scrape().await;
    for (name, labels, expected) in [
        ("member_waiting_applications", [("member", "a")], 2.0),
        ("member_state", [("state", "up")], 2.0),
        ("routes_total", [("home", "new")], 1.0),
        ("routes_total", [("member", "b")], 2.0),
        ("route_failures_total", [("reason", "no_member")], 1.0),
    ] {
        assert_eq!(
            scrape.sum(&format!("allot_federation_{name}"), &labels),
            Some(expected),
            "{name}"
        );
    }
    assert_eq!(
        scrape.sum("allot_grpc_requests_total", &[("method", "allot.v1.Federation/Route")]),
        Some(1.0)
    );
}
