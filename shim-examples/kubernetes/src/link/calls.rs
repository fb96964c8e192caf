//! Calls to the core beside the streams.

use std::time::Duration;

use tonic::Code;

use super::dial::Wire;
use crate::proto::admin::admin_client::AdminClient;
use crate::proto::admin::rollouts_client::RolloutsClient;
use crate::proto::admin::{
    ControlRolloutRequest, ExplainRequest, RolloutControl, UpdateConfigRequest,
};
use crate::shim::{Call, Outcome};

const CALL_TIME: Duration = Duration::from_secs(30);

pub async fn make(wire: Wire, shim: String, epoch: u64, call: Call) -> Option<Outcome> {
    let (mut admin, mut rollouts) = (AdminClient::new(wire.clone()), RolloutsClient::new(wire));
    match call {
        Call::Explain { pod, application } => {
            let (application, ask) = (application.to_string(), pod.to_string());
            let request = ExplainRequest { shim, application, ask, ..Default::default() };
            let answer = admin.explain(timed(request)).await;
            let answer =
                answer.inspect_err(|it| tracing::debug!(cause = it.message(), "no explanation"));
            Some(Outcome::Explained(pod, Box::new(answer.ok()?.into_inner())))
        }
        Call::StartRollout(mut request) => {
            let plan = request.plan.as_mut()?;
            plan.shim = shim;
            let (application, key) = (plan.application.as_str().into(), request.key.clone());
            let (answered, refusal) = match rollouts.start_rollout(timed(*request)).await {
                Err(it) if it.code() == Code::InvalidArgument => {
                    (Some(key), Some(it.message().to_owned()))
                }
                Err(it) if it.code() != Code::AlreadyExists => {
                    tracing::warn!(%application, cause = it.message(), "cannot start a rollout yet");
                    (None, None)
                }
                _ => (Some(key), None),
            };
            Some(Outcome::RolloutCalled { application, answered, refusal })
        }
        Call::AbortRollout { application, key, why } => {
            let control = RolloutControl::Abort.into();
            let request =
                ControlRolloutRequest { key, control, user: shim, message: why.to_owned() };
            if let Err(it) = rollouts.control_rollout(timed(request)).await {
                tracing::warn!(%application, cause = it.message(), "cannot abort a rollout");
            }
            Some(Outcome::RolloutCalled { application, answered: None, refusal: None })
        }
        Call::Configure(queues) => {
            let request = UpdateConfigRequest { shim, config: queues.clone(), epoch };
            let verdict = match admin.update_config(timed(request)).await {
                Ok(answer) => {
                    for warning in answer.into_inner().warnings {
                        tracing::warn!(warning, "the core doubts the queue file");
                    }
                    Some(Ok(()))
                }
                Err(it) if it.code() == Code::InvalidArgument => Some(Err(it.message().to_owned())),
                Err(it) => {
                    tracing::warn!(cause = it.message(), "cannot give the core the queue file");
                    None
                }
            };
            Some(Outcome::Configured(queues, verdict))
        }
    }
}

fn timed<T>(message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.set_timeout(CALL_TIME);
    request
}
