use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};

use admin::admin_client::AdminClient;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tonic::transport::{Channel, Endpoint};

use super::{PATIENCE, Shim, admin, until};

/// The binary that Cargo built beside this test, or the one that `ALLOT_TEST_BINARY` names.
pub fn binary() -> PathBuf {
    // A test is `PROFILE/deps/NAME`.
    let built = || std::env::current_exe().unwrap().parent().unwrap().with_file_name("allot");
    std::env::var_os("ALLOT_TEST_BINARY").map_or_else(built, PathBuf::from)
}

/// A server on free loopback ports, whatever `ALLOT_*` the caller has set.
pub fn serve_command() -> Command {
    let mut command = Command::new(binary());
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("ALLOT_")) {
        command.env_remove(name);
    }
    command.arg("serve").env("ALLOT_LISTEN", "127.0.0.1:0").env("ALLOT_HTTP", "127.0.0.1:0");
    command
}

/// What a server says when it refuses to start.
pub fn error_line(args: &[&str]) -> String {
    let output = serve_command().args(args).output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), error.lines().count()), (Some(1), 1), "{error}");
    error
}

pub async fn connect(address: &str) -> Channel {
    Endpoint::new(format!("http://{address}")).unwrap().connect().await.unwrap()
}

#[derive(Clone, Default)]
pub struct Lines(Arc<Mutex<Vec<String>>>);

impl Lines {
    fn read(pipe: impl Read + Send + 'static) -> Self {
        let lines = Self::default();
        let kept = lines.clone();
        std::thread::spawn(move || {
            for line in BufReader::new(pipe).lines().map_while(Result::ok) {
                kept.0.lock().unwrap().push(line);
            }
        });
        lines
    }

    pub fn text(&self) -> String {
        self.0.lock().unwrap().join("\n")
    }

    /// Waits for the first line that contains `text`.
    pub async fn containing(&self, text: &str) -> String {
        let find = || self.0.lock().unwrap().iter().find(|line| line.contains(text)).cloned();
        until(&format!("a line has {text:?}"), async || find().is_some()).await;
        find().unwrap()
    }
}

pub struct Process {
    child: Child,
    pub output: Lines,
    pub log: Lines,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let output = Lines::read(child.stdout.take().unwrap());
        let log = Lines::read(child.stderr.take().unwrap());
        Self { child, output, log }
    }

    pub fn id(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.id(), signal).unwrap();
        if signal == Signal::STOP {
            // On a busy machine, its other threads run on for a while.
            waitpid(Some(self.id()), WaitOptions::UNTRACED).unwrap();
        }
    }

    pub async fn exit(&mut self) -> ExitStatus {
        until("the server exits", async || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            eprintln!("the server's log:\n{}", self.log.text());
        }
    }
}

pub struct Server {
    pub process: Process,
    pub grpc: String,
    pub http: String,
    pub channel: Channel,
    /// So that it finds no store of another test.
    _home: tempfile::TempDir,
}

impl Server {
    pub async fn start() -> Self {
        Self::with_args(&[]).await
    }

    pub async fn with_args(args: &[&str]) -> Self {
        Self::spawn(serve_command().args(args)).await
    }

    /// Unless the command names a working directory, it gets an empty one.
    pub async fn spawn(command: &mut Command) -> Self {
        let _home = tempfile::tempdir().unwrap();
        if command.get_current_dir().is_none() {
            command.current_dir(&_home);
        }
        let process = Process::spawn(command.args(["--log-format", "json"]));
        let line = process.log.containing("\"listening\"").await;
        let line: serde_json::Value = serde_json::from_str(&line).unwrap();
        let [grpc, http] = ["grpc", "http"].map(|port| line[port].as_str().unwrap().to_owned());
        Self { process, channel: connect(&grpc).await, grpc, http, _home }
    }

    /// Registers a shim. An empty `config` leaves the choice to the server.
    pub async fn shim(&self, id: &str, config: &str) -> Shim {
        Shim::register(&self.channel, id, config).await.unwrap()
    }

    /// The shim `rm`, with the node `n1` and the application `app`.
    pub async fn cluster(&self, capacity: &str) -> Shim {
        self.shim("rm", "").await.with_cluster(capacity).await
    }

    pub fn admin(&self) -> AdminClient<Channel> {
        AdminClient::new(self.channel.clone())
    }

    pub async fn queues(&self, shim: &str) -> Vec<admin::Queue> {
        let request = admin::ListQueuesRequest { shim: shim.into(), ..Default::default() };
        self.admin().list_queues(request).await.unwrap().into_inner().queues
    }

    pub async fn queue(&self, shim: &str, path: &str) -> Option<admin::Queue> {
        self.queues(shim).await.into_iter().find(|queue| queue.path == path)
    }

    pub async fn explain(&self, application: &str) -> admin::ExplainResponse {
        let request =
            admin::ExplainRequest { application: application.into(), ..Default::default() };
        self.admin().explain(request).await.unwrap().into_inner()
    }

    pub async fn get(&self, path: &str) -> String {
        let url = format!("http://{}{path}", self.http);
        let get = move || {
            let config = ureq::Agent::config_builder().proxy(None).timeout_global(Some(PATIENCE));
            let mut response = config.build().new_agent().get(url).call().unwrap();
            response.body_mut().with_config().limit(1 << 30).read_to_string().unwrap()
        };
        tokio::task::spawn_blocking(get).await.unwrap()
    }

    pub async fn status(&self, path: &str) -> u16 {
        let url = format!("http://{}{path}", self.http);
        let get = move || {
            let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
            config.build().new_agent().get(url).call().unwrap().status().as_u16()
        };
        tokio::task::spawn_blocking(get).await.unwrap()
    }

    pub async fn scrape(&self) -> Scrape {
        Scrape(self.get("/metrics").await)
    }
}

pub struct Scrape(pub String);

impl Scrape {
    /// The sum of the series of this name that have all these labels, if there are any.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let matches = |series: &str| {
            series.split('{').next() == Some(name)
                && labels.iter().all(|(key, value)| series.contains(&format!("{key}=\"{value}\"")))
        };
        (self.0.lines().filter_map(|line| line.rsplit_once(' ')))
            .filter(|(series, _)| matches(series))
            .map(|(_, value)| value.parse::<f64>().unwrap())
            .reduce(|a, b| a + b)
    }
}
