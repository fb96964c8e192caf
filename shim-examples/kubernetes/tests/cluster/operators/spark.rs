//! `spark-submit` in cluster mode. No container runs, so the test starts each driver itself.

use std::process::Command;

use super::programs::path;
use super::trial::{Workload, cluster_for, trial};
use crate::harness::*;

#[derive(Default)]
struct Spark {
    driver: Option<Process>,
}

fn spark_submit(plane: &Plane, mode: &str, properties: &str) -> Command {
    let mut command = command(path("spark/pyspark/bin/spark-submit"), plane.dir.path());
    command
        .envs(["PATH", "JAVA_HOME"].map(|name| (name, std::env::var(name).unwrap())))
        .env("SPARK_HOME", path("spark/pyspark"))
        .env("SPARK_LOCAL_IP", "127.0.0.1")
        .env("SPARK_LOCAL_HOSTNAME", "localhost")
        .env("SPARK_LOCAL_DIRS", plane.dir.path())
        .env("KUBECONFIG", plane.dir.path().join("admin.kubeconfig"))
        .args(["--master", &format!("k8s://https://127.0.0.1:{}", plane.port)])
        .args(["--deploy-mode", mode, "--properties-file", properties]);
    command
}

fn settings<const N: usize>(all: [&str; N]) -> impl Iterator<Item = &str> {
    all.into_iter().flat_map(|it| ["--conf", it])
}

impl Workload for Spark {
    const RETURNS: bool = false;

    async fn submit(&mut self, cluster: &Cluster, name: &str) -> String {
        let mut command = spark_submit(cluster, "cluster", &example_path("gangs/spark.conf"));
        command.args(settings([
            &format!("spark.kubernetes.driver.label.job={name}"),
            &format!("spark.kubernetes.executor.label.job={name}"),
            &format!("spark.kubernetes.driver.pod.name={name}"),
            "spark.kubernetes.submission.waitAppCompletion=false",
        ]));
        let program = "local:///opt/spark/examples/src/main/python/pi.py";
        assert!(Process::spawn(command.arg(program)).exit().await.success());
        pod_path(name)
    }

    fn selector(&self, name: &str) -> String {
        format!("job={name}")
    }

    /// As the image's entry point does, with the settings that were submitted.
    async fn run(&mut self, cluster: &Cluster, name: &str) {
        cluster.bound(name).await;
        let volumes = cluster.pod(name).await["spec"]["volumes"].take();
        let mut maps = volumes.as_array().unwrap().iter().map(|it| &it["configMap"]["name"]);
        let map = namespaced("v1", "ConfigMap", maps.find_map(Value::as_str).unwrap());
        let submitted = cluster.find(&path_of(&map)).await.unwrap();
        let file = cluster.dir.path().join("spark.properties");
        std::fs::write(file, text(&submitted["data"]["spark.properties"])).unwrap();

        let mut command = spark_submit(cluster, "client", "spark.properties");
        command.args(settings([
            // Otherwise it would look for a pod's own credentials.
            "spark.kubernetes.submitInDriver=false",
            "spark.driver.host=127.0.0.1",
            "spark.driver.bindAddress=127.0.0.1",
            "spark.ui.enabled=false",
        ]));
        command.arg(path("spark/pyspark/examples/src/main/python/pi.py"));
        self.driver = Some(Process::spawn(&mut command));
    }

    fn stop(&mut self) {
        self.driver = None;
    }
}

#[tokio::test]
#[ignore = "needs the operators"]
async fn in_cluster_mode() {
    trial(cluster_for(3, "allot").await, Spark::default(), 3).await;
}
