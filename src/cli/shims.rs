//! `allot shims`

use anyhow::ensure;

use super::admin::ServerArgs;
use super::output::{Table, age, inert, or_dash};
use crate::proto::admin as pb;

#[derive(Debug, clap::Args)]
pub struct ShimsArgs {
    #[command(subcommand)]
    change: Option<Change>,
    #[command(flatten)]
    server: ServerArgs,
}

#[derive(Debug, clap::Subcommand)]
enum Change {
    /// Forget a shim that has gone, with its nodes and applications
    #[command(visible_alias = "delete")]
    Remove {
        /// Its rmID
        shim: String,
        /// Remove it even though it is connected; it may register again
        #[arg(long)]
        force: bool,
    },
}

pub fn run(ShimsArgs { change, server }: ShimsArgs) -> anyhow::Result<()> {
    server.call(async |admin| {
        let list = admin.list_shims(pb::ListShimsRequest {}).await?.into_inner();
        let Some(Change::Remove { shim, force }) = change else {
            return server.output.print(&list, |list| table(&list.shims));
        };
        let connected = list.shims.iter().any(|it| it.id == shim && !it.streams.is_empty());
        ensure!(
            force || !connected,
            "the shim {shim:?} is connected; add --force to remove it anyway"
        );
        let removed = admin.remove_shim(pb::RemoveShimRequest { shim: shim.clone() }).await?;
        server.output.print(removed.get_ref(), |_| format!("removed the shim {}\n", inert(&shim)))
    })
}

pub fn owner(source: pb::ConfigSource) -> &'static str {
    match source {
        pb::ConfigSource::Default | pb::ConfigSource::Unspecified => "default",
        pb::ConfigSource::File => "file",
        pb::ConfigSource::Shim => "shim",
    }
}

fn table(shims: &[pb::Shim]) -> String {
    let mut table = Table::new([
        "NAME",
        "STATUS",
        "PARTITIONS",
        "NODES",
        "APPS",
        "RUNNING",
        "PENDING",
        "CONFIG",
        "VERSION",
        "AGE",
    ]);
    for shim in shims {
        let sum = |count: fn(&pb::Partition) -> u64| {
            shim.partitions.iter().map(count).sum::<u64>().to_string()
        };
        let status = match shim {
            pb::Shim { failed: true, .. } => "Failed",
            _ if shim.streams.is_empty() => "Disconnected",
            pb::Shim { recovering: true, .. } => "Recovering",
            _ => "Connected",
        };
        let partitions: Vec<_> = shim.partitions.iter().map(|it| it.name.as_str()).collect();
        table.row([
            shim.id.clone(),
            status.into(),
            or_dash(&partitions.join(",")),
            sum(|it| it.nodes),
            sum(|it| it.applications.values().sum()),
            sum(|it| it.allocations),
            sum(|it| it.pending_asks),
            owner(shim.config_source()).into(),
            or_dash(&shim.version),
            age(shim.registered_at),
        ]);
    }
    table.or_note("No shim is registered.")
}
