//! Work under ever new names. `ALLOT_TEST_SECONDS` sets for how long.

use std::time::{Duration, Instant};

use allot_harness::rig::*;
use allot_harness::*;

const CONFIG: &str = "partitions:
  - name: default
    placementrules: [{name: provided, create: true}]
    queues:
      - name: root
        submitacl: '*'
        limits: [{limit: each, users: ['*'], maxapplications: 10}]
";
const PER_ROUND: usize = 20;
const SAMPLES: u32 = 40;

fn selector(key: &str, value: &str) -> Option<si::Selector> {
    let (key, values) = (key.to_owned(), vec![value.to_owned()]);
    let all_of = vec![si::LabelRequirement { key, values, ..Default::default() }];
    Some(si::Selector { any_of: vec![si::SelectorTerm { all_of }] })
}

/// Every name in it is new: of nodes, resources, labels, taints, queues, users,
/// groups, applications, task groups, asks and budgets.
async fn round(shim: &Shim, number: u64) {
    let names: Vec<_> =
        (0..PER_ROUND).map(|n| format!("name-that-is-not-inline-{number}-{n}")).collect();
    let size = |name: &str, amount: u32| format!("vcore={amount},{name}={amount}");
    let label = |name: &String| [(name.clone(), name.clone())].into();
    let nodes = names.iter().map(|name| {
        let taints = vec![si::Taint { key: name.clone(), ..Default::default() }];
        let traits = Some(si::NodeTraits { labels: label(name), taints, devices: Vec::new() });
        si::NodeInfo { traits, ..node(name, &size(name, 2)) }
    });
    assert_eq!(shim.nodes(nodes).await.rejected, []);
    let applications = names.iter().enumerate().map(|(n, name)| si::AddApplicationRequest {
        ugi: Some(si::UserGroupInformation { user: name.clone(), groups: vec![name.clone()] }),
        placeholder_ask: resource(&size(name, 1)).filter(|_| n % 2 == 0),
        min_resources: resource(&size(name, 1)).filter(|_| n % 2 == 1),
        ..application(name, &format!("root.{name}.{name}"))
    });
    assert_eq!(shim.submit(applications).await.rejected, []);

    let asks = names.iter().enumerate().flat_map(|(n, name)| {
        let constraints = si::Constraints {
            node_selector: selector(name, name),
            tolerations: vec![si::Toleration { key: name.clone(), ..Default::default() }],
            anti_affinity: vec![si::AffinityTerm {
                selector: selector(name, "another"),
                topology_key: name.clone(),
            }],
            ..Default::default()
        };
        let fits = si::Allocation {
            constraints: Some(Box::new(constraints)),
            labels: label(name),
            task_group_name: if n % 2 == 0 { name.clone() } else { String::new() },
            placeholder: n % 2 == 0,
            disruption_budgets: vec![name.clone()],
            ..ask(name, name, &size(name, 1))
        };
        [fits, ask(name, &format!("{name}-waits"), &size(name, 3))]
    });
    let budgets = |remove| {
        let budget =
            |name: &String| si::DisruptionBudget { name: name.clone(), allowed: 1, remove };
        names.iter().map(budget).collect()
    };
    let request = si::AllocationRequest { disruption_budgets: budgets(false), ..asking(asks) };
    assert_eq!(shim.allocation_call(request).await.new.len(), PER_ROUND);

    let remove = (names.iter())
        .map(|name| si::RemoveApplicationRequest {
            application_id: name.clone(),
            ..Default::default()
        })
        .collect();
    shim.application_call(si::ApplicationRequest { remove, ..Default::default() }).await;
    let removal = si::node_info::ActionFromRm::Decomission;
    shim.nodes(names.iter().map(|name| node_action(name, removal))).await;
    shim.allocation_call(si::AllocationRequest { disruption_budgets: budgets(true), ..asking([]) })
        .await;
}

#[tokio::test]
#[ignore = "takes a while"]
async fn names_are_freed_and_memory_stays_flat() {
    let long = setting("ALLOT_TEST_SECONDS");
    let pause = Duration::from_secs(long.unwrap_or(0)) / SAMPLES;
    let server = Server::with_args(&["--log-level", "info"]).await;
    let shim = server.shim("rm", CONFIG).await;
    let (mut rounds, mut resident) = (0, Vec::new());
    let mut pace = tokio::time::interval(Duration::from_millis(50));
    pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    for _ in 0..SAMPLES {
        let sample = Instant::now() + pause;
        // At least twice as many kinds of resource in all as may be in use at once.
        let least = rounds + 3;
        while rounds < least || Instant::now() < sample {
            pace.tick().await;
            round(&shim, rounds).await;
            rounds += 1;
            if rounds % 20 == 0 {
                let id = format!("passing-{rounds}");
                let passing = Shim::register(&connect(&server.grpc).await, &id, CONFIG).await;
                round(&passing.unwrap(), rounds).await;
                server.scrape().await;
                server.admin().remove_shim(admin::RemoveShimRequest { shim: id }).await.unwrap();
            }
        }
        resident.push(mebibytes(&server.process, "VmRSS"));
    }

    let quarters = resident.chunks(resident.len() / 4);
    let means: Vec<_> = quarters.map(|all| all.iter().sum::<f64>() / all.len() as f64).collect();
    println!("{rounds} rounds of {PER_ROUND} names; MiB by quarter {means:.1?}: {resident:.0?}");
    until("only the root is left", async || server.queues("rm").await.len() == 1).await;
    // A short run is still filling the histories of events and of finished applications.
    assert!(long.is_none() || means[3] <= means[1] * 1.1, "{means:?}");
}
