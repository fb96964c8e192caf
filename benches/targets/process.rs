//! A server as a child process, and what Linux says that it has used.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Allot,
    Echo,
    /// Another `si.v1` server, whose one argument is the address to listen on.
    Peer(&'static Path),
}

pub struct Server {
    child: Child,
    pub address: SocketAddr,
    /// Where it stores its records, so that it reads none of an earlier server.
    _directory: TempDir,
}

/// Nanoseconds on a CPU so far, by thread.
#[derive(Default)]
pub struct CpuMark(HashMap<OsString, u64>);

impl Server {
    pub fn start(program: Program) -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let (path, flags): (_, &[&str]) = match program {
            Program::Allot => (
                env!("CARGO_BIN_EXE_allot").into(),
                &["serve", "--http", "127.0.0.1:0", "--listen"],
            ),
            Program::Echo => (std::env::current_exe()?, &["--echo"]),
            Program::Peer(path) => (std::path::absolute(path)?, &[]),
        };
        let mut command = Command::new(path);
        command.args(flags).arg(address.to_string()).env_clear().env("ALLOT_LOG_LEVEL", "error");
        let directory = tempfile::tempdir()?;
        let child = command.current_dir(&directory).stdout(Stdio::null()).spawn()?;
        Ok(Self { child, address, _directory: directory })
    }

    pub fn cpu_mark(&self) -> Result<CpuMark> {
        let mut threads = HashMap::new();
        for thread in fs::read_dir(format!("/proc/{}/task", self.child.id()))? {
            let thread = thread?;
            // A thread may end between the listing and the read.
            if let Ok(counters) = fs::read_to_string(thread.path().join("schedstat")) {
                let on_cpu = counters.split(' ').next().unwrap_or_default().parse()?;
                threads.insert(thread.file_name(), on_cpu);
            }
        }
        Ok(CpuMark(threads))
    }

    pub fn cpu_since(&self, mark: &CpuMark) -> Result<Duration> {
        let used = |(thread, now): (OsString, u64)| now - mark.0.get(&thread).unwrap_or(&0);
        Ok(Duration::from_nanos(self.cpu_mark()?.0.into_iter().map(used).sum()))
    }

    pub fn set_paused(&self, is_paused: bool) -> Result<()> {
        let signal = if is_paused { Signal::STOP } else { Signal::CONT };
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Whether none of its threads runs or waits for a CPU.
    pub fn is_asleep(&self) -> Result<bool> {
        for thread in fs::read_dir(format!("/proc/{}/task", self.child.id()))? {
            if fs::read_to_string(thread?.path().join("stat")).is_ok_and(|it| it.contains(") R ")) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn resident_bytes(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("no VmRSS")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
