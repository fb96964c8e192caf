//! `allot snapshot`

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::Context;

use super::admin::ShimArgs;
use super::output::note;
use crate::proto::admin as pb;

#[derive(Debug, clap::Args)]
pub struct SnapshotArgs {
    /// The file to write. It has every name, label and tag of the cluster
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    of: ShimArgs,
}

pub fn run(SnapshotArgs { out, of }: SnapshotArgs) -> anyhow::Result<()> {
    let bytes = of.server.call(async |admin| {
        let request = pb::TakeSnapshotRequest { shim: of.shim.clone() };
        let (mut parts, mut bytes) = (admin.take_snapshot(request).await?.into_inner(), Vec::new());
        while let Some(part) = parts.message().await? {
            bytes.extend(part.data);
        }
        Ok(bytes)
    })?;
    let mut only_for_its_owner = std::fs::File::options();
    only_for_its_owner.write(true).create(true).truncate(true).mode(0o600);
    let written = only_for_its_owner.open(&out).and_then(|mut file| file.write_all(&bytes));
    written.with_context(|| format!("cannot write {}", out.display()))?;
    note(&format!("wrote {}; `allot simulate` runs it", out.display()));
    Ok(())
}
