//! A shim with a full cluster: the service `web`, and behind it a backlog of higher priority.
//! It acts one small step at a time, so that a test can kill the server between any two.

use std::collections::{BTreeMap, VecDeque};

use admin::rollouts_client::RolloutsClient;
use allot_harness::*;
use si::scheduler_client::SchedulerClient;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;
use tonic::{Status, Streaming};

use crate::plans::spec;

const PER_NODE: u32 = 4;

pub struct Instance {
    pub key: String,
    pub spec: admin::InstanceSpec,
    pub node: String,
    is_up: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Stop(admin::Instruction),
    Ask(u32, admin::InstanceSpec),
    Start(u32, String),
    /// It turns out healthy, unless its payload is `bad`.
    ComeUp(u32),
}

struct Streams {
    asks: UnboundedSender<si::AllocationRequest>,
    allocations: Streaming<si::AllocationResponse>,
    reports: UnboundedSender<admin::OperateRequest>,
    instructions: Streaming<admin::OperateResponse>,
}

pub struct Cluster {
    pub instances: BTreeMap<u32, Instance>,
    nodes: u32,
    /// Each start of an instance, as `0:v2`.
    pub starts: Vec<String>,
    pub backlog_placed: usize,
    pub fewest_healthy: usize,
    /// The last that the server has told of a rollout.
    pub state: Option<admin::RolloutState>,
    pub rejected: Vec<admin::RejectedReport>,
    steps: VecDeque<Step>,
    streams: Option<Streams>,
    sequence: u64,
}

pub fn rollouts(server: &Server) -> RolloutsClient<Channel> {
    RolloutsClient::new(server.channel.clone()).max_decoding_message_size(usize::MAX)
}

pub async fn start(
    server: &Server,
    key: &str,
    plan: admin::RolloutPlan,
) -> Result<admin::StartRolloutResponse, Status> {
    let request = admin::StartRolloutRequest {
        key: key.into(),
        plan: Some(plan),
        user: "ann".into(),
        ..Default::default()
    };
    Ok(rollouts(server).start_rollout(request).await?.into_inner())
}

pub async fn fetch(server: &Server, key: &str) -> admin::Rollout {
    let request = admin::GetRolloutRequest { key: key.into() };
    rollouts(server).get_rollout(request).await.unwrap().into_inner().rollout.unwrap()
}

pub async fn summary(server: &Server, key: &str) -> admin::RolloutSummary {
    fetch(server, key).await.summary.unwrap()
}

pub async fn control(
    server: &Server,
    key: &str,
    control: admin::RolloutControl,
) -> Result<admin::RolloutState, Status> {
    let request = admin::ControlRolloutRequest {
        key: key.into(),
        control: control.into(),
        user: "bob".into(),
        ..Default::default()
    };
    Ok(rollouts(server).control_rollout(request).await?.into_inner().summary.unwrap().state())
}

impl Cluster {
    /// Instances of v1 with one core each, which fill their nodes.
    pub async fn join(server: &Server, count: u32) -> Self {
        assert_eq!(count % PER_NODE, 0);
        let instance = |number| {
            let (key, node) = (format!("web-{number}"), format!("n{}", number / PER_NODE));
            (number, Instance { key, spec: spec("v1", 1), node, is_up: true })
        };
        let (starts, backlog_placed, state, rejected, steps, streams, sequence) =
            Default::default();
        let (instances, nodes, fewest_healthy) =
            ((0..count).map(instance).collect(), count / PER_NODE, count as usize);
        let mut cluster = Self {
            instances,
            nodes,
            starts,
            backlog_placed,
            fewest_healthy,
            state,
            rejected,
            steps,
            streams,
            sequence,
        };
        cluster.replay(server, true).await;
        cluster
    }

    /// Registers and replays. What the last connection had brought and was not yet acted on is lost.
    pub async fn replay(&mut self, server: &Server, recovering: bool) {
        self.steps.retain(|step| matches!(step, Step::Ask(..) | Step::ComeUp(_)));
        let mut scheduler = SchedulerClient::new(server.channel.clone());
        let (rm_id, config) = (|| "rm".to_owned(), queues(&["{name: web}", "{name: batch}"]));
        let registration = si::RegisterResourceManagerRequest {
            rm_id: rm_id(),
            config,
            recovering,
            ..Default::default()
        };
        scheduler.register_resource_manager(registration).await.unwrap();

        let nodes = (0..self.nodes)
            .map(|index| node(&format!("n{index}"), &format!("vcore={PER_NODE}")))
            .collect();
        let request =
            tokio_stream::once(si::NodeRequest { rm_id: rm_id(), nodes, ..Default::default() });
        let mut verdicts = scheduler.update_node(request).await.unwrap().into_inner();
        while verdicts.message().await.unwrap().is_some() {}
        let new = vec![application("web", "root.web"), application("batch", "root.batch")];
        let request = tokio_stream::once(si::ApplicationRequest {
            rm_id: rm_id(),
            new,
            ..Default::default()
        });
        let mut verdicts = scheduler.update_application(request).await.unwrap().into_inner();
        while verdicts.message().await.unwrap().is_some() {}

        let ((asks, outgoing), (reports, reported)) = (unbounded_channel(), unbounded_channel());
        let allocations = scheduler
            .update_allocation(UnboundedReceiverStream::new(outgoing))
            .await
            .unwrap()
            .into_inner();
        let instructions = rollouts(server)
            .operate(UnboundedReceiverStream::new(reported))
            .await
            .unwrap()
            .into_inner();
        self.streams = Some(Streams { asks, allocations, reports, instructions });
        let backlog = (0..50).map(|number| si::Allocation {
            priority: 1000,
            ..ask("batch", &format!("batch-{number}"), "vcore=1")
        });
        let all = self.instances.keys().map(|number| self.allocation(*number)).chain(backlog);
        self.send(si::AllocationRequest { recovery_complete: true, ..asking(all) }).await;
        self.report(self.instances.keys().map(|number| self.report_of(*number)).collect()).await;
    }

    /// A new Operate stream in the same registration. What the last had brought is lost.
    pub async fn reopen(&mut self, server: &Server) {
        self.steps.retain(|step| !matches!(step, Step::Stop(_)));
        let ((reports, reported), streams) = (unbounded_channel(), self.streams.as_mut().unwrap());
        let stream = rollouts(server).operate(UnboundedReceiverStream::new(reported)).await;
        (streams.reports, streams.instructions) = (reports, stream.unwrap().into_inner());
        self.report(self.instances.keys().map(|number| self.report_of(*number)).collect()).await;
    }

    fn allocation(&self, number: u32) -> si::Allocation {
        let Instance { key, spec, node, .. } = &self.instances[&number];
        let size = format!("vcore={}m", spec.resources["vcore"]);
        si::Allocation { instance: Some(number), node_id: node.clone(), ..ask("web", key, &size) }
    }

    fn report_of(&self, instance: u32) -> admin::InstanceReport {
        let gone =
            admin::InstanceReport { application: "web".into(), instance, ..Default::default() };
        let Some(Instance { key, spec, is_up, .. }) = self.instances.get(&instance) else {
            return gone;
        };
        let (healthy, failed) = (*is_up && spec.payload != "bad", *is_up && spec.payload == "bad");
        admin::InstanceReport {
            allocation_key: key.clone(),
            spec: Some(spec.clone()),
            healthy,
            failed,
            ..gone
        }
    }

    /// Returns once the engine has applied it and has had its chance to schedule.
    async fn send(&mut self, request: si::AllocationRequest) {
        self.sequence += 1;
        let request =
            si::AllocationRequest { rm_id: "rm".into(), sequence: self.sequence, ..request };
        self.streams.as_ref().unwrap().asks.send(request).unwrap();
        while soon("an acknowledgement", self.hear()).await != self.sequence {}
    }

    pub async fn report(&mut self, instances: Vec<admin::InstanceReport>) {
        self.sequence += 1;
        let request = admin::OperateRequest {
            shim: "rm".into(),
            instances,
            complete: true,
            sequence: self.sequence,
        };
        self.streams.as_ref().unwrap().reports.send(request).unwrap();
        while soon("an acknowledgement", self.hear()).await != self.sequence {}
    }

    /// Takes in one response, and returns what it acknowledges.
    async fn hear(&mut self) -> u64 {
        let streams = self.streams.as_mut().unwrap();
        tokio::select! {
            response = streams.allocations.message() => {
                let response = response.unwrap().unwrap();
                assert_eq!(response.rejected_allocations, []);
                for new in response.new {
                    self.backlog_placed += usize::from(new.application_id == "batch");
                    let waiting = self.instances.iter().find(|(_, it)| it.key == new.allocation_key && it.node.is_empty());
                    self.steps.extend(waiting.map(|(number, _)| Step::Start(*number, new.node_id)));
                }
                response.acknowledged
            }
            response = streams.instructions.message() => {
                let response = response.unwrap().unwrap();
                self.steps.extend(response.instructions.into_iter().map(Step::Stop));
                self.state = response.rollouts.last().map(admin::RolloutSummary::state).or(self.state);
                self.rejected.extend(response.rejected);
                response.acknowledged
            }
        }
    }

    /// Waits for its next step. `None` is the end of the rollout.
    pub async fn upcoming(&mut self) -> Option<Step> {
        while self.steps.is_empty() && self.state.is_none_or(|state| state.is_active()) {
            soon("an instruction", self.hear()).await;
        }
        self.steps.front().cloned()
    }

    pub async fn take_step(&mut self) {
        let number = match self.steps.pop_front().unwrap() {
            Step::Stop(admin::Instruction { instance, replaces, spec, .. }) => {
                let is_asking = self
                    .steps
                    .iter()
                    .any(|step| matches!(step, Step::Ask(other, _) if *other == instance));
                if is_asking || self.instances.get(&instance).is_some_and(|it| it.key != replaces) {
                    return;
                }
                self.steps.retain(|step| !matches!(step, Step::Start(other, _) | Step::ComeUp(other) if *other == instance));
                self.steps.extend(spec.map(|spec| Step::Ask(instance, spec)));
                let old = self.instances.remove(&instance);
                self.send(releasing(old.map(|old| stop("web", &old.key)))).await;
                instance
            }
            Step::Ask(number, spec) => {
                self.starts.push(format!("{number}:{}", spec.payload));
                let key = format!("web-{number}-{}", self.sequence);
                self.instances
                    .insert(number, Instance { key, spec, node: String::new(), is_up: false });
                self.send(asking([self.allocation(number)])).await;
                number
            }
            Step::Start(number, node) => {
                self.instances.get_mut(&number).unwrap().node = node;
                self.steps.push_back(Step::ComeUp(number));
                number
            }
            Step::ComeUp(number) => {
                self.instances.get_mut(&number).unwrap().is_up = true;
                number
            }
        };
        let healthy =
            self.instances.keys().filter(|number| self.report_of(**number).healthy).count();
        self.fewest_healthy = self.fewest_healthy.min(healthy);
        self.report(vec![self.report_of(number)]).await;
    }

    /// Follows the rollout to its end.
    pub async fn finish(&mut self) -> admin::RolloutState {
        while self.upcoming().await.is_some() {
            self.take_step().await;
        }
        self.state.take().unwrap()
    }

    /// Every instance runs this payload, on the node where it began.
    pub fn assert_all_in_place(&self, payload: &str) {
        assert_eq!(self.instances.len() as u32, self.nodes * PER_NODE);
        for (number, it) in &self.instances {
            assert_eq!(
                (&*it.spec.payload, &it.node, it.is_up),
                (payload, &format!("n{}", number / PER_NODE), true)
            );
        }
        assert_eq!(self.backlog_placed, 0);
    }

    pub async fn await_backlog(&mut self, count: usize) {
        while self.backlog_placed < count {
            soon("the backlog", self.hear()).await;
        }
    }

    /// What the Operate stream ends with.
    pub async fn end_of_instructions(&mut self) -> Status {
        loop {
            match soon("the stream's end", self.streams.as_mut().unwrap().instructions.message())
                .await
            {
                Ok(response) => assert!(response.is_some()),
                Err(status) => return status,
            }
        }
    }
}

/// A server with a store of its own.
pub async fn stored_server(directory: &tempfile::TempDir, args: &[&str]) -> Server {
    Server::with_args(&[&["--data-dir", directory.path().to_str().unwrap()], args].concat()).await
}
