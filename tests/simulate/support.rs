use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

pub fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("workloads").join(name)
}

pub fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

#[derive(Default)]
pub struct Report {
    pub csv: String,
    pub jobs: String,
    pub html: String,
    pub warnings: String,
}

impl Report {
    pub fn rows(&self) -> Vec<HashMap<String, String>> {
        csv::Reader::from_reader(self.csv.as_bytes()).deserialize().map(Result::unwrap).collect()
    }

    /// These columns of each row of `jobs.csv`, with spaces between them.
    pub fn job_rows(&self, columns: &[&str]) -> Vec<String> {
        let rows = csv::Reader::from_reader(self.jobs.as_bytes()).into_deserialize();
        let pick = |row: HashMap<String, String>| {
            Vec::from_iter(columns.iter().map(|column| row[*column].as_str())).join(" ")
        };
        rows.map(Result::unwrap).map(pick).collect()
    }

    /// What the page draws of the first run.
    pub fn drawn(&self) -> serde_json::Value {
        let line = self.html.lines().skip_while(|line| !line.contains(r#"id="figures""#)).nth(1);
        serde_json::from_str::<serde_json::Value>(line.unwrap()).unwrap()["runs"][0].take()
    }

    /// Of the first run.
    pub fn figure(&self, heading: &str) -> f64 {
        self.rows()[0][heading].parse().unwrap()
    }
}

/// Runs `allot simulate` in a folder of these files. The error is what it printed.
pub fn simulate(files: &[(&str, &str)], args: &[&str]) -> Result<Report, String> {
    let folder = folder(files);
    let mut command = Command::new(env!("CARGO_BIN_EXE_allot"));
    command.current_dir(&folder).args(["simulate", "--out", "out"]).args(args);
    let output = command.output().unwrap();
    if !output.status.success() {
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        return Err(String::from_utf8(output.stderr).unwrap());
    }
    let report = fs::read_dir(folder.path().join("out")).unwrap().next().unwrap().unwrap();
    assert!(report.file_name().to_str().unwrap().starts_with("report_2"));
    let read = |name| fs::read_to_string(report.path().join(name)).unwrap();
    Ok(Report {
        csv: read("summary.csv"),
        jobs: read("jobs.csv"),
        html: read("report.html"),
        warnings: String::from_utf8(output.stderr).unwrap(),
    })
}

/// Ends with the test, even one that fails.
pub struct Process(pub Child);

impl Process {
    /// Starts a program, and reads its log until `find` takes something from a line.
    pub fn start<T>(command: &mut Command, find: impl FnMut(String) -> Option<T>) -> (Self, T) {
        let mut process = Self(command.stderr(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(process.0.stderr.take().unwrap()).lines();
        let found = lines.by_ref().map(Result::unwrap).find_map(find).expect("it ended early");
        std::thread::spawn(|| lines.map_while(Result::ok).for_each(drop));
        (process, found)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Server {
    _process: Process,
    _home: TempDir,
    pub grpc: String,
    pub http: String,
}

impl Server {
    pub fn start() -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_allot"));
        let _home = folder(&[]);
        command.env_clear().current_dir(&_home).args(["serve", "--log-format", "json"]);
        command.args(["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]);
        let (_process, (grpc, http)) = Process::start(&mut command, |line| {
            let line: serde_json::Value = serde_json::from_str(&line).ok()?;
            Some((line["grpc"].as_str()?.to_owned(), line["http"].as_str()?.to_owned()))
        });
        Self { _process, _home, grpc, http }
    }
}

pub const TWO_TEAMS: &str = "
partitions:
- name: default
  queues:
  - name: root
    submitacl: '*'
    properties: {preemption.delay: 1s}
    queues:
    - {name: a, resources: {guaranteed: {vcore: 2}}}
    - {name: b, resources: {guaranteed: {vcore: 2}}}
";
