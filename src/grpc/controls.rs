//! `Admin.Control`

use tonic::Status;

use crate::engine::{Action, Target};
use crate::proto::admin::{self as pb, ControlAction};
use crate::records::Keeper;
use crate::resource::Name;
use crate::runtime::Shim;
use crate::serving::limits::name;

pub async fn act(
    keeper: &Keeper,
    (shim, partition): (&Shim, Name),
    request: &pb::ControlRequest,
    by: Name,
) -> Result<pb::ControlResponse, Status> {
    let target = match (request.application.as_str(), request.queue.as_str()) {
        (id, "") if !id.is_empty() => Target::Application(name("application", id)?),
        ("", path) if !path.is_empty() => Target::Queue(name("queue", &path.to_lowercase())?),
        _ => return Err(Status::invalid_argument("name an application or a queue, and not both")),
    };
    let action = match request.action() {
        ControlAction::Unspecified => return Err(Status::invalid_argument("name an action")),
        ControlAction::Hold => Action::Hold,
        ControlAction::Release => Action::Release,
        ControlAction::SetPriority => Action::SetPriority(request.priority),
        ControlAction::Move => Action::Move(name("to_queue", &request.to_queue.to_lowercase())?),
        ControlAction::Kill => Action::Kill,
    };
    let said = format!("{action:?} {target:?} by {by:?}");
    shim.query(move |engine, now| engine.act(now, &partition, (&target, &action), &by)).await??;
    tracing::info!(shim = ?shim.id, "{said}");
    let unsaved = keeper.save(shim).await.err();
    let warning =
        unsaved.map(|error| format!("it is in force, but a restart would undo it: {error}"));
    Ok(pb::ControlResponse { warnings: warning.into_iter().collect() })
}
