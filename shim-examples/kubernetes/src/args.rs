//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::ArgAction;
use clap::builder::BoolishValueParser;
use tracing::level_filters::LevelFilter;

/// Schedules Kubernetes pods through an Allot server
#[derive(Debug, clap::Parser)]
#[command(version)]
pub struct Args {
    /// Without it: $KUBECONFIG, else the pod's service account, else ~/.kube/config
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    pub core: CoreArgs,
    /// Schedule the pods whose spec.schedulerName is this
    #[arg(long, value_name = "NAME", default_value = "allot")]
    pub scheduler_name: String,
    /// Where the config maps and the lease are [default: that of the credentials]
    #[arg(long, value_name = "NAME")]
    pub namespace: Option<String>,
    /// Config maps to read; a later one overrides an earlier one, key by key
    #[arg(
        long,
        value_name = "NAME,...",
        value_delimiter = ',',
        default_value = "yunikorn-defaults,yunikorn-configs,allot"
    )]
    pub config_map: Vec<String>,
    /// Take a pod's user from its user.info annotation, which any pod's author can write
    #[arg(long)]
    pub trust_user_info: bool,
    /// Show an autoscaler what a gang lacks, with pods that are never bound
    #[arg(long)]
    pub stand_in_pods: bool,
    /// Roll the StatefulSets that have the annotation allot/rollout
    #[arg(long)]
    pub rollouts: bool,
    /// How many binds may be under way at once
    #[arg(long, value_name = "N", default_value = "32", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub concurrent_binds: u16,
    /// Schedule only while holding a Lease; turn it off only for a single replica
    #[arg(
        long,
        value_name = "BOOL",
        default_value = "true",
        default_missing_value = "true",
        num_args = 0..=1,
        action = ArgAction::Set,
        value_parser = BoolishValueParser::new()
    )]
    pub leader_elect: bool,
    /// How long a standby waits for a silent leader
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = lease_duration)]
    pub lease_duration: Duration,
    /// Address for /metrics, /healthz and /readyz; port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9082")]
    pub http: String,
    /// Form of the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: LogFormat,
    /// One of off, error, warn, info, debug and trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: LevelFilter,
}

#[derive(Clone, Debug, clap::Args)]
pub struct CoreArgs {
    /// The Allot server, or several that stand by for each other
    #[arg(
        long = "core",
        value_name = "URL,...",
        value_delimiter = ',',
        default_value = "http://127.0.0.1:9081"
    )]
    pub addresses: Vec<String>,
    /// The authority that signed the core's certificate (PEM)
    #[arg(long = "core-ca", value_name = "FILE")]
    pub ca: Option<PathBuf>,
    /// A client certificate to show the core (PEM)
    #[arg(long = "core-cert", value_name = "FILE", requires_all = ["key", "ca"])]
    pub cert: Option<PathBuf>,
    /// The key of that certificate (PEM)
    #[arg(long = "core-key", value_name = "FILE", requires = "cert")]
    pub key: Option<PathBuf>,
    /// A file that holds a bearer token for the core
    #[arg(long = "core-token-file", value_name = "FILE")]
    pub token_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

fn lease_duration(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    // A Lease counts in whole seconds.
    let seconds = Some(duration.as_secs()).filter(|seconds| (2..=3600).contains(seconds));
    seconds.map(Duration::from_secs).ok_or_else(|| "must be from 2s to 1h".to_owned())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::api::Api;
    use crate::link::Dialer;

    #[tokio::test]
    async fn bad_flags_are_refused_by_name_and_without_their_secrets() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("token"), "hunter2\nhunter2").unwrap();
        std::fs::write(dir.path().join("broken"), "users:\n- user: {token: hunter2\n").unwrap();
        let start = async |flags: &str| {
            let words = format!("shim --kubeconfig=DIR/broken {flags}");
            let words = words.split(' ').map(|it| it.replace("DIR", dir.path().to_str().unwrap()));
            let args = Args::try_parse_from(words)?;
            Dialer::new(&args.core)?;
            Api::connect(args.kubeconfig.as_deref(), None).await.map(drop)
        };
        for (flags, cause) in [
            ("--core=http://me:hunter2@127.0.0.1:1", "no user or password"),
            ("--core=https://127.0.0.1:1", "needs --core-ca"),
            ("--core=http://127.0.0.1:1 --core-ca=DIR/token", "needs https://"),
            ("--core=core.invalid:1 --core-token-file=DIR/token", "in clear"),
            ("--core-token-file=DIR/token", "must hold one line"),
            ("--core-token-file=DIR/missing", "missing (--core-token-file)"),
            ("--core-cert=DIR/token", "--core-key"),
            ("--lease-duration=1s", "from 2s to 1h"),
            ("--core=127.0.0.1:1,127.0.0.1:2", "broken is not a kubeconfig"),
        ] {
            let said = format!("{:#}", start(flags).await.unwrap_err());
            assert!(said.contains(cause) && !said.contains("hunter2"), "{flags}: {said}");
        }
    }
}
