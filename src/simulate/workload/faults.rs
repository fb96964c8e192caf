//! The bad lines of a trace or a log. Without them, a run would give figures that look right
//! and are not, so they stop it.

use anyhow::{Result, ensure};

const NAMED_LINES_MAX: usize = 20;

#[derive(Default)]
pub struct Faults(Vec<String>);

impl Faults {
    /// Gives what was read from a good line. It fails once there are too many bad ones to name.
    pub fn note<T>(&mut self, line: usize, read: Result<T>) -> Result<Option<T>> {
        if let Err(fault) = &read {
            ensure!(self.0.len() < NAMED_LINES_MAX, "{}\nand more", self.0.join("\n"));
            self.0.push(format!("line {line}: {fault:#}"));
        }
        Ok(read.ok())
    }

    pub fn check(self) -> Result<()> {
        ensure!(self.0.is_empty(), "{}", self.0.join("\n"));
        Ok(())
    }
}
