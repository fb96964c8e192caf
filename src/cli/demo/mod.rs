//! `allot serve --demo`: a shim with a pretend cluster, which uses only the protocol.

mod scene;

use std::collections::BTreeMap;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::Context;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::Instant;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;

use self::scene::{ARRIVALS, JOBS_AT_START, JobKind, NODES, QUEUES};
use crate::grpc::wire;
use crate::proto::admin::{ExplainRequest, admin_client::AdminClient};
use crate::proto::si::{self, scheduler_client::SchedulerClient};
use crate::resource::Quantities;

const SHIM: &str = "demo";
const TICK: Duration = Duration::from_secs(1);
/// A little more than the cluster holds, so that some always wait.
const JOBS_AT_ONCE: usize = 12;
const TASK_GROUP: &str = "workers";

struct Job {
    kind: &'static JobKind,
    task_size: Quantities,
    placeholders: i64,
    /// Real asks so far. One that replaces a victim needs a new key.
    asked: i64,
    running: i64,
    ends: Option<Instant>,
    explained: bool,
}

struct Cluster {
    applications: UnboundedSender<si::ApplicationRequest>,
    allocations: UnboundedSender<si::AllocationRequest>,
    admin: AdminClient<tonic::transport::Channel>,
    jobs: BTreeMap<String, Job>,
    submitted: usize,
}

pub async fn run(mut server: SocketAddr, page: SocketAddr, shutdown: CancellationToken) {
    tracing::info!("the web page is at http://{page}/");
    // IPv6's wildcard takes IPv4 too, and a container often has no `::1`.
    if server.ip().is_unspecified() {
        server.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    if let Some(Err(error)) = shutdown.run_until_cancelled(keep_busy(server)).await
        && !shutdown.is_cancelled()
    {
        tracing::error!("the demo stopped: {error:#}");
    }
}

fn channel<T>() -> (UnboundedSender<T>, UnboundedReceiverStream<T>) {
    let (sender, receiver) = unbounded_channel();
    (sender, receiver.into())
}

fn say(verb: &str, subject: &str, detail: std::fmt::Arguments<'_>) -> std::io::Result<()> {
    writeln!(std::io::stdout(), "{verb:<10}{subject:<14}{detail}")
}

async fn keep_busy(server: SocketAddr) -> anyhow::Result<()> {
    let connection = tonic::transport::Endpoint::new(format!("http://{server}"))?.connect().await?;
    let mut client = SchedulerClient::new(connection.clone());
    let registration = si::RegisterResourceManagerRequest {
        rm_id: SHIM.into(),
        config: QUEUES.into(),
        ..Default::default()
    };
    client.register_resource_manager(registration).await?;
    let mut node_replies = client.update_node(tokio_stream::once(nodes()?)).await?.into_inner();
    while node_replies.message().await?.is_some() {}

    let (applications, requests) = channel();
    let mut verdicts = client.update_application(requests).await?.into_inner();
    let (allocations, requests) = channel();
    let mut decisions = client.update_allocation(requests).await?.into_inner();
    let admin = AdminClient::new(connection);
    let mut cluster =
        Cluster { applications, allocations, admin, jobs: BTreeMap::new(), submitted: 0 };
    for _ in 0..JOBS_AT_START {
        cluster.submit()?;
    }
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            reply = verdicts.message() => cluster.on_verdicts(reply?.context("a stream ended")?)?,
            reply = decisions.message() => cluster.on_decisions(reply?.context("a stream ended")?)?,
            _ = ticks.tick() => cluster.tick().await?,
        }
    }
}

fn nodes() -> anyhow::Result<si::NodeRequest> {
    let mut request = si::NodeRequest { rm_id: SHIM.into(), ..Default::default() };
    for (id, rack, size) in NODES {
        let labels = [("zone".into(), "zone-a".into()), ("rack".into(), rack.into())].into();
        request.nodes.push(si::NodeInfo {
            node_id: id.into(),
            action: si::node_info::ActionFromRm::Create.into(),
            schedulable_resource: Some(wire::resource(&size.parse()?)),
            traits: Some(si::NodeTraits { labels, ..Default::default() }),
            ..Default::default()
        });
        say("node", id, format_args!("{size}"))?;
    }
    Ok(request)
}

impl Job {
    fn asks(&mut self, id: &str, count: i64, placeholder: bool) -> si::AllocationRequest {
        let policy =
            si::PreemptionPolicy { allow_preempt_self: !self.kind.gang, allow_preempt_other: true };
        let share =
            si::DeviceShare { resource: "nvidia.com/gpu".into(), thousandths: self.kind.gpu_share };
        let first = if placeholder { 0 } else { self.asked };
        self.asked += if placeholder { 0 } else { count };
        let ask = |index| si::Allocation {
            allocation_key: format!("{id}{}{index}", if placeholder { "-held-" } else { "-" }),
            application_id: id.into(),
            resource_per_alloc: Some(wire::resource(&self.task_size)),
            task_group_name: if self.kind.gang { TASK_GROUP.into() } else { String::new() },
            placeholder,
            device_share: Some(share.clone()).filter(|it| it.thousandths > 0),
            preemption_policy: Some(policy),
            ..Default::default()
        };
        let allocations = (first..first + count).map(ask).collect();
        si::AllocationRequest { rm_id: SHIM.into(), allocations, ..Default::default() }
    }
}

impl Cluster {
    fn submit(&mut self) -> anyhow::Result<()> {
        let kind = ARRIVALS[self.submitted % ARRIVALS.len()];
        self.submitted += 1;
        let id = format!("{}-{}", kind.name, self.submitted);
        let task_size: Quantities = kind.task_size.parse()?;
        let total = task_size.iter().map(|(name, amount)| (name.clone(), amount * kind.tasks));
        let application = si::AddApplicationRequest {
            application_id: id.clone(),
            queue_name: kind.queue.into(),
            kind: kind.name.into(),
            ugi: Some(si::UserGroupInformation { user: SHIM.into(), groups: Vec::new() }),
            placeholder_ask: kind.gang.then(|| wire::resource(&total.collect())),
            ..Default::default()
        };
        let job = Job {
            kind,
            task_size,
            placeholders: 0,
            asked: 0,
            running: 0,
            ends: None,
            explained: false,
        };
        self.jobs.insert(id, job);
        let new = vec![application];
        let request = si::ApplicationRequest { rm_id: SHIM.into(), new, ..Default::default() };
        Ok(self.applications.send(request)?)
    }

    fn on_verdicts(&mut self, response: si::ApplicationResponse) -> anyhow::Result<()> {
        for rejected in response.rejected {
            self.jobs.remove(&rejected.application_id);
            say("rejected", &rejected.application_id, format_args!("{}", rejected.reason))?;
        }
        for si::AcceptedApplication { application_id: id } in response.accepted {
            if let Some(job) = self.jobs.get_mut(&id) {
                self.allocations.send(job.asks(&id, job.kind.tasks, job.kind.gang))?;
            }
        }
        Ok(())
    }

    fn on_decisions(&mut self, response: si::AllocationResponse) -> anyhow::Result<()> {
        for allocation in response.new {
            let id = &allocation.application_id;
            let Some(job) = self.jobs.get_mut(id) else { continue };
            let JobKind { queue, tasks, task_size, seconds, .. } = *job.kind;
            if allocation.placeholder {
                job.placeholders += 1;
                if job.placeholders == tasks {
                    say("gang", id, format_args!("room for all {tasks} members at once"))?;
                    self.allocations.send(job.asks(id, tasks, false))?;
                }
                continue;
            }
            let (key, node) = (&allocation.allocation_key, &allocation.node_id);
            say("allocated", key, format_args!("on {node}  {queue:<13}  {task_size}"))?;
            job.running += 1;
            if job.running == tasks {
                job.ends.get_or_insert(Instant::now() + Duration::from_secs(seconds));
            }
        }
        let mut confirmed = response.released;
        for victim in &confirmed {
            let id = &victim.application_id;
            if victim.termination_type() == si::TerminationType::PreemptedByScheduler
                && let Some(job) = self.jobs.get_mut(id)
            {
                say("preempted", &victim.allocation_key, format_args!("{}", victim.message))?;
                job.running -= 1;
                self.allocations.send(job.asks(id, 1, false))?;
            }
        }
        confirmed.retain(|release| release.termination_type() != si::TerminationType::StoppedByRm);
        if !confirmed.is_empty() {
            let releases =
                Some(si::AllocationReleasesRequest { allocations_to_release: confirmed });
            self.allocations.send(si::AllocationRequest { releases, ..Default::default() })?;
        }
        Ok(())
    }

    async fn tick(&mut self) -> anyhow::Result<()> {
        let now = Instant::now();
        for (id, _) in self.jobs.extract_if(.., |_, job| job.ends.is_some_and(|ends| ends <= now)) {
            say("finished", &id, format_args!("its room is free again"))?;
            let remove =
                vec![si::RemoveApplicationRequest { application_id: id, ..Default::default() }];
            self.applications.send(si::ApplicationRequest { remove, ..Default::default() })?;
        }
        for (id, job) in
            self.jobs.iter_mut().filter(|(_, job)| job.ends.is_none() && !job.explained)
        {
            let question =
                ExplainRequest { shim: SHIM.into(), application: id.clone(), ..Default::default() };
            // One that the scheduler has yet to see is asked about at the next tick.
            let Ok(answer) = self.admin.explain(question).await else { continue };
            let answer = answer.into_inner();
            if !["not_waiting", "in_line", "awaiting_placeholder"].contains(&answer.reason.as_str())
            {
                say("waiting", id, format_args!("{}", answer.summary))?;
                job.explained = true;
            }
        }
        if self.jobs.len() < JOBS_AT_ONCE {
            self.submit()?;
        }
        Ok(())
    }
}
