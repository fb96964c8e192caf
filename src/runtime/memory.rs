//! The server's budget for memory. Near it, no engine takes new work.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use super::lock;
use crate::resource::{MEMORY, Name, format_quantity};

/// The rest is for requests on their way in, for queries, and for what is replayed.
const USABLE: f64 = 0.8;
/// The memory in use is read again after this many bytes of requests,
const BYTES_PER_READING: usize = 128 << 10;
/// or after this long.
const READING_LIFE: Duration = Duration::from_millis(100);

pub struct MemoryBudget {
    pub bytes: u64,
    gauge: Mutex<Gauge>,
}

struct Gauge {
    /// `None` on a system that tells nothing.
    system: Option<System>,
    resident: u64,
    read_at: Instant,
    bytes_since: usize,
}

impl Gauge {
    fn read(&mut self) -> Option<&sysinfo::Process> {
        let own = Pid::from_u32(std::process::id());
        let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
        let system = self.system.as_mut()?;
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, memory);
        let process = system.process(own)?;
        (self.resident, self.read_at, self.bytes_since) = (process.memory(), Instant::now(), 0);
        Some(process)
    }
}

impl MemoryBudget {
    /// Without `bytes`, it is the limit of the process's cgroup, or the machine's memory.
    pub fn new(bytes: Option<u64>) -> Self {
        let (mut system, read_at) = (System::new().ok(), Instant::now());
        system.iter_mut().for_each(System::refresh_memory);
        let of_machine = system.as_ref().map(System::total_memory);
        let mut gauge = Gauge { system, resident: 0, read_at, bytes_since: 0 };
        let of_cgroup = gauge.read().and_then(|it| it.cgroup_limits()).map(|it| it.total_memory);
        let bytes = bytes.or(of_cgroup).or(of_machine).unwrap_or(u64::MAX);
        Self { bytes, gauge: Mutex::new(gauge) }
    }

    /// The memory in use, before a request of this size is applied.
    pub fn resident(&self, request_bytes: usize) -> u64 {
        let mut gauge = lock(&self.gauge);
        gauge.bytes_since += request_bytes;
        if gauge.bytes_since >= BYTES_PER_READING || gauge.read_at.elapsed() >= READING_LIFE {
            gauge.read();
        }
        gauge.resident
    }

    /// Why the new work in a request of this size is refused, if it is.
    pub(super) fn refusal(&self, request_bytes: usize) -> Option<Name> {
        (self.resident(request_bytes) as f64 > USABLE * self.bytes as f64).then(|| {
            let budget = format_quantity(MEMORY, self.bytes.try_into().unwrap_or(i64::MAX));
            format!("the server is near its memory limit of {budget}; send this again later").into()
        })
    }
}
