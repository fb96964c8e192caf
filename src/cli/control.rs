//! `allot hold`, `release`, `priority`, `move` and `kill`

use super::admin::{PartitionArgs, queue_path, user};
use super::output::{inert, note};
use crate::proto::admin::{ControlAction, ControlRequest};

#[derive(Debug, clap::Args)]
pub struct TargetArgs {
    /// The application's id
    #[arg(value_name = "APP", required_unless_present = "queue")]
    application: Option<String>,
    /// A queue and all below it, in place of an application
    #[arg(long, short, conflicts_with = "application", value_parser = queue_path)]
    queue: Option<String>,
    #[command(flatten)]
    scope: PartitionArgs,
}

#[derive(Debug, clap::Args)]
pub struct ApplicationArgs {
    /// The application's id
    #[arg(value_name = "APP")]
    application: String,
    #[command(flatten)]
    scope: PartitionArgs,
}

#[derive(Debug, clap::Args)]
pub struct PriorityArgs {
    #[command(flatten)]
    of: ApplicationArgs,
    /// Higher goes first
    #[arg(allow_negative_numbers = true)]
    priority: i32,
}

#[derive(Debug, clap::Args)]
pub struct MoveArgs {
    #[command(flatten)]
    of: ApplicationArgs,
    /// A leaf that exists
    #[arg(value_parser = queue_path)]
    queue: String,
}

pub fn hold(args: TargetArgs) -> anyhow::Result<()> {
    args.send(ControlAction::Hold, "is on hold; what runs goes on")
}

pub fn release(args: TargetArgs) -> anyhow::Result<()> {
    args.send(ControlAction::Release, "is released")
}

pub fn set_priority(PriorityArgs { of, priority }: PriorityArgs) -> anyhow::Result<()> {
    let request = ControlRequest { priority, ..request(ControlAction::SetPriority) };
    of.send(request, &format!("has the priority {priority}"))
}

pub fn move_to(MoveArgs { of, queue }: MoveArgs) -> anyhow::Result<()> {
    let outcome = format!("is in {queue}");
    of.send(ControlRequest { to_queue: queue, ..request(ControlAction::Move) }, &outcome)
}

pub fn kill(args: ApplicationArgs) -> anyhow::Result<()> {
    args.send(request(ControlAction::Kill), "is killed")
}

fn request(action: ControlAction) -> ControlRequest {
    ControlRequest { action: action.into(), user: user(), ..ControlRequest::default() }
}

impl TargetArgs {
    fn send(self, action: ControlAction, outcome: &str) -> anyhow::Result<()> {
        let [application, queue] = [self.application, self.queue].map(Option::unwrap_or_default);
        send(self.scope, ControlRequest { application, queue, ..request(action) }, outcome)
    }
}

impl ApplicationArgs {
    fn send(self, request: ControlRequest, outcome: &str) -> anyhow::Result<()> {
        send(self.scope, ControlRequest { application: self.application, ..request }, outcome)
    }
}

fn send(
    PartitionArgs { partition, of }: PartitionArgs,
    request: ControlRequest,
    outcome: &str,
) -> anyhow::Result<()> {
    let line = format!("{}{} {outcome}", request.application, request.queue);
    let request = ControlRequest { shim: of.shim, partition, ..request };
    let done = of.server.call(async |admin| Ok(admin.control(request).await?.into_inner()))?;
    of.server.output.print(&done, |done| {
        done.warnings.iter().for_each(|warning| note(&format!("warning: {warning}")));
        format!("{}\n", inert(&line))
    })
}
