use allot::config::Config;
use allot_harness::*;
use serde_json::{Value, json};

use crate::{QUEUES, busy_cluster, open_shim};

const GI: i64 = 1 << 30;

/// A GET, or with a body a POST.
async fn call(server: &Server, route: &str, body: Option<Vec<u8>>) -> (u16, Value) {
    let url = format!("http://{}/ws/v1/{}", server.http, route.replace("P/", "partition/default/"));
    let call = move || {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(PATIENCE)).build().new_agent();
        let mut response = match body {
            Some(body) => agent.post(url).send(body).unwrap(),
            None => agent.get(url).header("accept", "application/json").call().unwrap(),
        };
        let text = response.body_mut().with_config().limit(1 << 30).read_to_string().unwrap();
        (response.status().as_u16(), serde_json::from_str(&text).expect(&text))
    };
    tokio::task::spawn_blocking(call).await.unwrap()
}

async fn get(server: &Server, route: &str) -> Value {
    let (status, body) = call(server, route, None).await;
    assert_eq!(status, 200, "{route}: {body}");
    body
}

/// Whether `actual` has all that `expected` has. Lists must be equally long, and null means absent.
fn has(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(key, it)| has(&actual[key], it))
        }
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, b)| has(a, b))
        }
        _ => actual == expected,
    }
}

async fn expect(server: &Server, route: &str, expected: Value) {
    let actual = get(server, route).await;
    assert!(has(&actual, &expected), "{route}: {actual:#}\nlacks {expected:#}");
}

#[tokio::test]
async fn clusters_partitions_and_queues_have_yunikorns_fields() {
    let (server, _) = busy_cluster(&[]).await;
    let cluster = json!({"clusterName": "rm", "partition": "default", "rmBuildInformation": [{"rmId": "rm"}]});
    expect(&server, "clusters", json!([cluster])).await;
    let partition = json!({
        "clusterId": "rm", "name": "default", "state": "Active", "totalNodes": 2, "totalContainers": 2,
        "capacity": {"capacity": {"vcore": 8000}, "usedCapacity": {"vcore": 2500}, "utilization": {"vcore": 31}},
        "nodeSortingPolicy": {"type": "fair"}, "preemptionEnabled": true,
        "applications": {"Running": 1, "Accepted": 1, "total": 2},
    });
    expect(&server, "partitions", json!([partition])).await;
    expect(&server, "P/placementrules", json!([{"name": "provided"}, {"name": "recovery"}])).await;

    let leaf = json!({
        "queuename": "root.teams.a", "parent": "root.teams", "isLeaf": true, "isManaged": true, "status": "Active",
        "guaranteedResource": {"vcore": 1000}, "allocatedResource": {"vcore": 2500, "memory": 4 * GI},
        "pendingResource": {"vcore": 1250}, "headroom": {"vcore": 500, "memory": 28 * GI}, "maxResource": null,
        "runningApps": 1, "currentPriority": 0, "sortingPolicy": "fifo", "preemptionDelay": "30s",
    });
    let teams = json!({"absUsedCapacity": {"vcore": 83}, "children": [leaf, {"queuename": "root.teams.b"}]});
    let root = json!({"queuename": "root", "children": [teams, {"queuename": "root.web"}]});
    expect(&server, "P/queues", root).await;
    expect(&server, "P/queue/root.teams?subtree", teams).await;
    expect(
        &server,
        "P/queue/root.Teams",
        json!({"childNames": ["root.teams.a", "root.teams.b"], "children": null}),
    )
    .await;
}

#[tokio::test]
async fn nodes_and_applications_have_yunikorns_fields() {
    let (server, _) = busy_cluster(&[]).await;
    let allocations = ["t1", "t2"].map(|key| {
        json!({"allocationKey": key, "applicationId": "train", "nodeId": "n2", "priority": "0", "resource": {"vcore": 1250}})
    });
    let node = json!({
        "nodeID": "n2", "schedulable": true, "isReserved": false, "capacity": {"vcore": 4000},
        "allocated": {"vcore": 2500}, "occupied": {"vcore": 500}, "available": {"vcore": 1000},
        "utilized": {"vcore": 75}, "allocations": allocations, "foreignAllocations": [{"allocationKey": "other"}],
    });
    expect(
        &server,
        "P/nodes",
        json!([node, {"nodeID": "n10", "schedulable": false, "allocations": null}]),
    )
    .await;
    expect(&server, "P/node/n2", node).await;
    let cores = &get(&server, "scheduler/node-utilizations").await[0]["utilizations"][1];
    assert_eq!(
        cores["utilization"][7],
        json!({"bucketName": "70-80%", "numOfNodes": 1, "nodeNames": ["n2"]})
    );

    let train = json!({
        "applicationID": "train", "queueName": "root.teams.a", "applicationState": "Running", "user": "ann",
        "groups": ["ml"], "usedResource": {"vcore": 2500}, "pendingResource": {"vcore": 1250},
        "requests": [{"allocationKey": "t3", "nodeId": null}], "allocations": allocations,
        "stateLog": [{"applicationState": "New"}, {"applicationState": "Accepted"}, {"applicationState": "Running"}],
    });
    let big = json!({"applicationID": "big"});
    expect(&server, "P/applications/active", json!([train, big])).await;
    expect(&server, "P/applications/Active?status=accepted", json!([big])).await;
    expect(&server, "P/applications/rejected", json!([{"applicationID": "lost"}])).await;
    expect(&server, "P/applications/completed", json!([])).await;
    expect(&server, "P/queue/root.web/applications", json!([big])).await;
    expect(&server, "P/queue/root.web/applications/active", json!([big])).await;
    expect(&server, "P/queue/root.web/application/big", big).await;
    expect(&server, "P/application/train", train).await;
}

#[tokio::test]
async fn history_ends_with_the_present_and_sums_all_shims() {
    let (server, _) = busy_cluster(&[]).await;
    let second = open_shim(&server, "second").await.with_cluster("vcore=1").await;
    second.allocation_call(asking([ask("app", "k", "vcore=1")])).await;
    for (route, field, total) in [
        ("history/apps", "totalApplications", "2"),
        ("history/containers", "totalContainers", "3"),
        ("history/containers?shim=rm", "totalContainers", "2"),
    ] {
        let history = get(&server, route).await;
        let latest = history.as_array().unwrap().last().unwrap();
        assert_eq!(latest[field], total, "{route}");
        assert!(latest["timestamp"].as_u64().unwrap() > 1 << 60, "not nanoseconds: {latest}");
    }
}

#[tokio::test]
async fn events_come_in_batches_by_their_ids() {
    let server = Server::start().await;
    let shim = open_shim(&server, "rm").await.with_cluster("vcore=8").await;
    let none = json!({"LowestID": 0, "HighestID": 0, "EventRecords": null});
    expect(&server, "events/batch", none).await;
    let ids = ["a", "b", "c"];
    for id in ids {
        let min_resources = resource("vcore=1");
        shim.submit([si::AddApplicationRequest {
            min_resources,
            ..application(id, "root.default")
        }])
        .await;
        shim.allocation_call(asking([ask(id, id, "vcore=1")])).await;
    }
    let [a, b, c] = ids.map(|id| json!({"type": 2, "objectID": id}));
    let batch = |records| json!({"LowestID": 0, "HighestID": 2, "EventRecords": records});
    expect(&server, "events/batch", batch(json!([a, b, c]))).await;
    expect(&server, "events/batch?start=1&count=1", batch(json!([b]))).await;
    expect(&server, "events/batch?start=3", batch(Value::Null)).await;
    let all = get(&server, "events/batch").await;
    assert_eq!(all["InstanceUUID"].as_str().unwrap().len(), 36);
    assert!(all["EventRecords"][0]["message"].as_str().unwrap().starts_with("admitted: "));
    for query in ["count=0", "start=-1", "count=many"] {
        assert_eq!(call(&server, &format!("events/batch?{query}"), None).await.0, 400, "{query}");
    }
}

#[tokio::test]
async fn the_state_dump_has_what_the_other_routes_give() {
    let (server, _) = busy_cluster(&[]).await;
    let dump = get(&server, "fullstatedump").await;
    for (field, route) in
        [("clusterInfo", "clusters"), ("partitions", "partitions"), ("config", "config")]
    {
        assert_eq!(dump[field], get(&server, route).await, "{field}");
    }
    let applications = ["train", "big", "lost"].map(|id| json!({"applicationID": id}));
    let expected = json!({
        "applications": applications,
        "nodes": [{"partitionName": "default", "nodesInfo": get(&server, "P/nodes").await}],
        "queues": [get(&server, "P/queues").await],
        "placementRules": [{"partition": "default", "rules": get(&server, "P/placementrules").await}],
    });
    assert!(has(&dump, &expected), "{dump:#}");
    let latest = dump["containerHistory"].as_array().unwrap().last().unwrap();
    assert_eq!(*latest, json!({"timestamp": dump["timestamp"], "totalContainers": "2"}));
    assert_eq!(server.status("/debug/fullstatedump").await, 200);
}

#[tokio::test]
async fn usage_is_a_tree_for_each_user_and_group_with_its_limits() {
    let (server, shim) = busy_cluster(&[]).await;
    shim.submit([application("small", "root.teams.b")]).await;
    shim.allocation_call(asking([ask("small", "s", "memory=1Gi")])).await;
    let tree = |limit: Value| {
        let mut teams = limit;
        teams["children"] =
            json!([{"queuePath": "root.teams.a", "runningApplications": ["train"]}]);
        json!({"queuePath": "root", "resourceUsage": {"vcore": 2500, "memory": 4 * GI}, "children": [teams]})
    };
    let limit = json!({"maxResources": {"vcore": 3000}, "maxApplications": null});
    let ann = json!({"userName": "ann", "groups": {"train": "ml"}, "queues": tree(limit)});
    let other = json!({"userName": "user", "queues": {"children": [{"maxApplications": 2}]}});
    expect(&server, "P/usage/users", json!([ann, other])).await;
    expect(&server, "P/usage/user/ann", ann).await;
    let ml = json!({"groupName": "ml", "applications": ["train"], "queues": tree(json!({"maxApplications": 5}))});
    expect(&server, "P/usage/groups", json!([ml])).await;
    expect(&server, "P/usage/group/ml", ml).await;
}

#[tokio::test]
async fn the_configuration_is_given_and_validated() {
    let (server, _) = busy_cluster(&[]).await;
    let config = Config::parse(QUEUES).unwrap();
    assert_eq!(get(&server, "config").await, config.to_json());
    let again = Config::parse(&server.get("/ws/v1/config").await).unwrap();
    assert_eq!(again.to_json()["partitions"], config.to_json()["partitions"]);

    let validate = async |text: &str| call(&server, "validate-conf", Some(text.into())).await;
    assert_eq!(
        validate(QUEUES).await,
        (200, json!({"allowed": true, "checksum": config.checksum}))
    );
    let (status, verdict) = validate(&QUEUES.replace("max:", "most:")).await;
    assert!(status == 200 && verdict["allowed"] == false, "{verdict}");
    assert!(verdict["reason"].as_str().unwrap().starts_with("line 9"), "{verdict}");
    let latin_1 = [b"# jos\xe9\n", QUEUES.as_bytes()].concat();
    let reason = "line 1 is not valid UTF-8; save the file as UTF-8";
    assert_eq!(
        call(&server, "validate-conf", Some(latin_1)).await,
        (200, json!({"allowed": false, "reason": reason}))
    );
    assert_eq!(validate(&"#".repeat((32 << 20) + 1)).await.0, 413);
}

#[tokio::test]
async fn a_shims_mistake_does_not_make_the_scheduler_unhealthy() {
    let (server, shim) = busy_cluster(&[]).await;
    shim.allocation_call(asking([ask("nobody", "k", "vcore=1")])).await;
    let checks = ["Scheduling errors", "Consistency of data"]
        .map(|name| json!({"Name": name, "Succeeded": true}));
    expect(&server, "scheduler/healthcheck", json!({"Healthy": true, "HealthChecks": checks}))
        .await;
}

#[tokio::test]
async fn a_standby_does_not_pass_for_an_empty_cluster() {
    let silent_etcd = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server =
        Server::with_args(&["--etcd", &silent_etcd.local_addr().unwrap().to_string()]).await;
    for route in ["/ws/v1/clusters", "/ws/v1/scheduler/healthcheck", "/ui/status"] {
        assert_eq!(server.status(route).await, 503, "{route}");
    }
    assert_eq!(server.status("/").await, 200);
}

#[tokio::test]
async fn errors_name_their_cause() {
    let (server, _) = busy_cluster(&[]).await;
    let refused = async |route: &str, status: u16, cause: &str| {
        let (actual, body) = call(&server, route, None).await;
        assert_eq!((actual, &body["status_code"]), (status, &json!(status)), "{route}: {body}");
        assert!(body["message"].as_str().unwrap().contains(cause), "{route}: {body}");
    };
    refused("partition/other/nodes", 404, "no partition \"other\"").await;
    refused("P/queue/root.no", 404, "no queue").await;
    refused("P/queue/root.no/applications", 404, "no queue").await;
    refused("P/queue/root.web/application/train", 404, "in that queue").await;
    refused("P/node/%3Cb%3E%2F", 404, "no node \"<b>/\"").await;
    refused("P/node/%ff", 400, "UTF-8").await;
    refused("P/usage/user/bob", 404, "\"bob\"").await;
    refused("P/applications/old", 400, "active, rejected, completed").await;
    refused("P/applications/active?status=failed", 400, "new, accepted").await;
    refused("P/nodes?shim=other", 404, "no shim \"other\"").await;
    refused("stack", 404, "no route").await;

    server.shim("a second", "").await;
    refused("P/nodes", 400, "?shim=").await;
    expect(&server, "P/nodes?shim=a%20second", json!([])).await;
    expect(&server, "partitions", json!([{"clusterId": "a second"}, {"clusterId": "rm"}])).await;
}

#[tokio::test]
async fn lists_longer_than_a_page_are_whole() {
    let server = Server::start().await;
    let shim = open_shim(&server, "rm").await.with_cluster("vcore=1500").await;
    shim.nodes((0..1200).map(|index| node(&format!("empty-{index}"), "memory=1"))).await;
    shim.submit((0..1200).map(|index| application(&format!("idle-{index}"), "root.default"))).await;
    shim.allocation_call(asking(
        (0..2000).map(|index| ask("app", &format!("k{index}"), "vcore=1")),
    ))
    .await;
    let length = |list: &Value| list.as_array().unwrap().len();
    let (nodes, applications) =
        (get(&server, "P/nodes").await, get(&server, "P/applications/active").await);
    assert_eq!([&nodes, &applications].map(length), [1201, 1201]);
    let lists =
        [&nodes[0]["allocations"], &applications[0]["allocations"], &applications[0]["requests"]];
    assert_eq!(lists.map(length), [1500, 1500, 500]);
    let dump = get(&server, "fullstatedump").await;
    assert_eq!([&dump["nodes"][0]["nodesInfo"], &dump["applications"]].map(length), [1201, 1201]);
}

#[tokio::test]
async fn yunikorns_metrics_come_with_their_flag_and_sum_all_shims() {
    assert!(!busy_cluster(&[]).await.0.scrape().await.0.contains("yunikorn_"));
    let (server, _) = busy_cluster(&["--yunikorn-metrics"]).await;
    open_shim(&server, "second").await.with_cluster("vcore=1,nvidia.com/gpu=1").await;
    let text = server.get("/ws/v1/metrics").await;
    for line in [
        r#"yunikorn_queue_resource{queue="root.teams.a",state="allocated",resource="vcore"} 2500"#,
        r#"yunikorn_queue_resource{queue="root",state="max",resource="vcore"} 9000"#,
        r#"yunikorn_queue_app{queue="root.teams.a",state="running"} 1"#,
        r#"yunikorn_queue_app_total{queue="root.web",state="completed"} 0"#,
        r#"yunikorn_root_teams_a_queue_container{state="allocated"} 2"#,
        r#"yunikorn_scheduler_container_allocation_attempt_total{state="allocated"} 2"#,
        r#"yunikorn_scheduler_application_submission_total{result="accepted"} 3"#,
        r#"yunikorn_scheduler_application_submission_total{result="rejected"} 1"#,
        r#"yunikorn_scheduler_application_total{state="running"} 1"#,
        r#"yunikorn_scheduler_node{state="active"} 2"#,
        r#"yunikorn_scheduler_node{state="draining"} 1"#,
        r#"yunikorn_scheduler_vcore_node_usage_total{range="(70%,80%]"} 1"#,
        r#"yunikorn_scheduler_nvidia_com_gpu_node_usage_total{range="[0,10%]"} 1"#,
    ] {
        assert!(text.lines().any(|it| it == line), "{line} is not in\n{text}");
    }
}
