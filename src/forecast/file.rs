//! A snapshot as a file: one line with the format, and then gzipped JSON.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;

use crate::engine::Snapshot;

const TITLE: &str = "allot snapshot ";
const FORMAT: u64 = 1;
/// Unpacked. That is some two million asks.
const BYTES_MAX: u64 = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error("it is a snapshot of format {0}, and this release reads up to {FORMAT}")]
    Newer(u64),
    #[error("the snapshot is damaged: {0}")]
    Damaged(String),
    #[error("the snapshot is over the limit of {} MiB when unpacked", BYTES_MAX >> 20)]
    TooLarge,
}

pub fn write_snapshot(snapshot: &Snapshot, mut out: impl Write) -> io::Result<()> {
    writeln!(out, "{TITLE}{FORMAT}")?;
    let mut packer = BufWriter::new(GzEncoder::new(out, Compression::fast()));
    serde_json::to_writer(&mut packer, snapshot)?;
    packer.into_inner()?.finish().map(drop)
}

/// Whether a file says that it is one.
pub fn is_snapshot(path: &Path) -> bool {
    let mut start = [0; TITLE.len()];
    let mut read = || std::fs::File::open(path)?.read_exact(&mut start);
    path.is_file() && read().is_ok() && start == TITLE.as_bytes()
}

pub fn read_snapshot(file: impl Read) -> Result<Snapshot, SnapshotError> {
    let damaged = |error: &dyn std::fmt::Display| SnapshotError::Damaged(error.to_string());
    let (mut file, mut title) = (BufReader::new(file), String::new());
    file.by_ref().take(64).read_line(&mut title).map_err(|error| damaged(&error))?;
    match title.strip_prefix(TITLE).and_then(|format| format.trim().parse().ok()) {
        Some(FORMAT) => {}
        Some(format) if format > FORMAT => return Err(SnapshotError::Newer(format)),
        _ => return Err(damaged(&"it names no format")),
    }
    let (mut unpacked, mut json) = (MultiGzDecoder::new(file).take(BYTES_MAX + 1), Vec::new());
    unpacked.read_to_end(&mut json).map_err(|error| damaged(&error))?;
    if unpacked.limit() == 0 {
        return Err(SnapshotError::TooLarge);
    }
    serde_json::from_slice(&json).map_err(|error| damaged(&error))
}
