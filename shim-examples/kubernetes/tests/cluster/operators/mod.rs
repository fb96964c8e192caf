//! Real operators, with the manifests in `examples/gangs`. `.ci/operators` runs these.

mod programs;
mod spark;
mod trial;

use self::programs::*;
use self::trial::{Manifest, cluster_for, trial};
use crate::harness::*;

#[tokio::test]
#[ignore = "needs the operators"]
async fn job_set() {
    let cluster = cluster_for(4, "allot").await;
    install_kinds(&cluster, "jobset/source/config/components/crd/bases").await;
    let config = json!({"apiVersion": "config.jobset.x-k8s.io/v1alpha1"});
    let _operator = with_webhooks(&cluster, "jobset", "config/components", config, &[]).await;
    trial(cluster, Manifest("jobset.yaml", "jobset.sigs.k8s.io/jobset-name"), 4).await;
}

#[tokio::test]
#[ignore = "needs the operators"]
async fn leader_worker_set() {
    let cluster = cluster_for(3, "allot").await;
    install_kinds(&cluster, "lws/source/config/crd/bases").await;
    let config = json!({"apiVersion": "config.lws.x-k8s.io/v1alpha1"});
    let _operator = with_webhooks(&cluster, "lws", "config", config, &[]).await;
    trial(cluster, Manifest("leaderworkerset.yaml", "leaderworkerset.sigs.k8s.io/name"), 3).await;
}

#[tokio::test]
#[ignore = "needs the operators"]
async fn kuberay_as_volcano() {
    kuberay("volcano").await;
}

#[tokio::test]
#[ignore = "needs the operators"]
async fn kuberay_as_yunikorn() {
    kuberay("yunikorn").await;
}

async fn kuberay(mode: &str) {
    let cluster = cluster_for(3, mode).await;
    install_kinds(&cluster, "kuberay/source/config/crd/bases").await;
    install_kind(&cluster, VOLCANO, "PodGroup").await;
    let _operator = Process::spawn(operator(&cluster, "kuberay").args([
        &format!("--batch-scheduler={mode}"),
        "--enable-leader-election=false",
        "--metrics-addr=0",
        "--health-probe-bind-address=0",
    ]));
    trial(cluster, Manifest("raycluster.yaml", "ray.io/cluster"), 3).await;
}

#[tokio::test]
#[ignore = "needs the operators"]
async fn training_operator_with_either_pod_group() {
    // It looks for a certificate here and nowhere else.
    let folder =
        tempfile::Builder::new().prefix("k8s-webhook-server").rand_bytes(0).tempdir_in("/tmp");
    let folder = folder.unwrap();
    for scheduler in ["allot", "volcano"] {
        let cluster = cluster_for(3, scheduler).await;
        let kinds = "training/source/manifests/base/crds/kubeflow.org_pytorchjobs.yaml";
        install_kinds(&cluster, kinds).await;
        install_kinds(&cluster, "scheduler-plugins/config/crd/bases").await;
        install_kind(&cluster, VOLCANO, "PodGroup").await;
        copy_certificate(&cluster, &folder.path().join("serving-certs"));
        cluster.create(namespaced("v1", "Secret", "training-operator-webhook-cert")).await;
        let _operator = Process::spawn(
            operator(&cluster, "training").env("MY_POD_NAMESPACE", "default").args([
                &format!("--gang-scheduler-name={scheduler}"),
                &format!("--webhook-server-port={}", free_port()),
                "--enable-scheme=pytorchjob",
                "--metrics-bind-address=0",
                "--health-probe-bind-address=0",
            ]),
        );
        trial(cluster, Manifest("pytorchjob.yaml", "training.kubeflow.org/job-name"), 3).await;
    }
}

#[tokio::test]
#[ignore = "needs the operators"]
async fn kueue_in_front() {
    let cluster = cluster_for(3, "allot").await;
    let kinds = path("kueue/source/config/components/crd/bases");
    for mut kind in objects_in(&cluster, &kinds).await {
        // It starts only once it has given each kind's conversion a certificate. One version needs none.
        kind["spec"]["versions"].as_array_mut().unwrap().retain(|it| it["storage"] == true);
        let unused = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1"}});
        cluster
            .create(kind.spec(json!({"conversion": {"strategy": "Webhook", "webhook": unused}})))
            .await;
    }
    kinds_are_served(&cluster).await;
    let secret = object("v1", "Secret", "kueue-webhook-server-cert");
    cluster.create(secret.with(json!({"metadata": {"namespace": "allot"}}))).await;
    let config = json!({
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "namespace": "allot",
        "internalCertManagement": {"enable": true},
        "integrations": {"frameworks": ["pod", "statefulset"]},
    });
    let gates = ["--feature-gates=VisibilityOnDemand=false"];
    let _operator = with_webhooks(&cluster, "kueue", "config/components", config, &gates).await;
    cluster.apply_example("gangs/kueue-queues.yaml").await;
    let cluster = trial(cluster, Manifest("kueue-statefulset.yaml", "app"), 3).await;

    let applications = cluster.core.applications().await;
    let admitted = applications.iter().find(|it| it.id.starts_with("kueue/")).unwrap();
    assert_eq!(admitted.queue, "root.research");
}
