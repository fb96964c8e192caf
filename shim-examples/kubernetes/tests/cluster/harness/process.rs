use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;

pub use rustix::process::Signal;
use rustix::process::{Pid, WaitOptions, kill_process, waitpid};

use super::{Value, eventually};

/// A program that inherits no credentials, proxy or home.
pub fn command(program: impl AsRef<Path>, home: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear().env("HOME", home).current_dir(home).stdin(Stdio::null());
    command
}

pub fn asset(name: &str) -> PathBuf {
    let assets = std::env::var_os("KUBEBUILDER_ASSETS");
    let assets = assets.expect("KUBEBUILDER_ASSETS must name the folder that has kube-apiserver");
    let path = Path::new(&assets).join(name);
    assert!(path.exists(), "{} is missing", path.display());
    path
}

/// Below the range that the system hands out, so that it is still free after a restart.
/// None is given twice, since the first taker may not be listening yet.
pub fn free_port() -> u16 {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let ports = std::iter::repeat_with(|| fastrand::u16(15_000..32_000));
    let mut new = ports.filter(|port| GIVEN.lock().unwrap().insert(*port));
    new.find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub struct Process {
    pub child: Child,
    name: String,
    log: tempfile::NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let file: File = log.as_file().try_clone().unwrap();
        let name = command.get_program().to_string_lossy().into_owned();
        let child = command.stdout(file.try_clone().unwrap()).stderr(file).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("{name}: {error}")), name, log }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap()).into_owned()
    }

    /// Waits for the first JSON line of the log that has this text.
    pub async fn logged(&self, text: &str) -> Value {
        eventually(&format!("{} logs {text:?}", self.name), async || {
            let log = self.log();
            let line = log.lines().find(|line| line.contains(text)).unwrap_or_default();
            serde_json::from_str(line).map_err(|_| String::new())
        })
        .await
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        if signal == Signal::STOP {
            // On a busy machine, its other threads run on for a while.
            waitpid(Some(Pid::from_child(&self.child)), WaitOptions::UNTRACED).unwrap();
        }
    }

    pub fn kill(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("it exits", async || self.child.try_wait().unwrap().ok_or_else(String::new))
            .await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let kept = if self.name.contains("/allot") { 25 } else { 8 };
            eprintln!(
                "---- {}\n{}",
                self.name,
                lines[lines.len().saturating_sub(kept)..].join("\n")
            );
        }
    }
}
