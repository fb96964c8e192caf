//! A server as the cluster that a hard case is played on. Its cost is microseconds of CPU.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use allot::engine::{Action, Command, Release, Target, Termination};
use allot::proto::admin::{UpdateConfigRequest, admin_client::AdminClient};
use allot::proto::si::{self, scheduler_client::SchedulerClient};
use allot::resource::Name;
use allot_harness::hard::{Cluster, Outcome};
use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;
use tonic::transport::Channel;

use crate::client::{PATIENCE, connect};
use crate::messages::RM_ID;
use crate::process::{CpuMark, Program, Server};
use crate::wire;

const ITEMS_PER_REQUEST: usize = 1000;
/// How long allocations are waited for, if too few come.
const ROUND_TIME: Duration = Duration::from_secs(10);

/// Runs work that starts a runtime of its own, which a task cannot.
pub fn aside<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| scope.spawn(work).join()).map_err(|_| anyhow!("it went wrong"))?
}

pub struct Remote {
    pub server: Server,
    program: Program,
    runtime: Runtime,
    channel: Channel,
    /// From the first configuration on.
    shim: Option<Shim>,
    /// An operator's call that has not been seen to end.
    action: Option<JoinHandle<Result<(), tonic::Status>>>,
    /// It is put forward by the time for reading a configuration, which holds up nothing.
    started: Instant,
    mark: CpuMark,
    cost: f64,
}

struct Shim {
    nodes: (UnboundedSender<si::NodeRequest>, Streaming<si::NodeResponse>),
    applications: (UnboundedSender<si::ApplicationRequest>, Streaming<si::ApplicationResponse>),
    asks: (UnboundedSender<si::AllocationRequest>, Streaming<si::AllocationResponse>),
    /// A peer acknowledges nothing, and only accepts what is new.
    is_peer: bool,
    sequence: u64,
    acknowledged: u64,
    unaccepted: usize,
    waiting: HashSet<Name>,
    outcome: Outcome,
}

impl Shim {
    async fn register(channel: Channel, config: String, is_peer: bool) -> Result<Self> {
        let mut client = SchedulerClient::new(channel).max_decoding_message_size(64 << 20);
        let registration = si::RegisterResourceManagerRequest {
            rm_id: RM_ID.into(),
            config,
            ..Default::default()
        };
        client.register_resource_manager(registration).await?;
        macro_rules! open {
            ($call:ident) => {{
                let (sender, requests) = unbounded_channel();
                (sender, client.$call(UnboundedReceiverStream::new(requests)).await?.into_inner())
            }};
        }
        let (sequence, acknowledged, unaccepted, waiting, outcome) = Default::default();
        let (nodes, applications, asks) =
            (open!(update_node), open!(update_application), open!(update_allocation));
        Ok(Self {
            nodes,
            applications,
            asks,
            is_peer,
            sequence,
            acknowledged,
            unaccepted,
            waiting,
            outcome,
        })
    }

    /// Takes one response from any stream.
    async fn receive(&mut self) -> Result<()> {
        let (acknowledged, accepted, refusal) = tokio::select! {
            reply = self.nodes.1.message() => {
                let mut reply = reply?.context("a stream has ended")?;
                (reply.acknowledged, reply.accepted.len(), reply.rejected.pop().map(|it| it.reason))
            }
            reply = self.applications.1.message() => {
                let mut reply = reply?.context("a stream has ended")?;
                (reply.acknowledged, reply.accepted.len(), reply.rejected.pop().map(|it| it.reason))
            }
            reply = self.asks.1.message() => {
                let mut reply = reply?.context("a stream has ended")?;
                let refusal = reply.rejected_allocations.pop().map(|it| it.reason);
                (self.note(reply), 0, refusal)
            }
        };
        self.acknowledged = self.acknowledged.max(acknowledged);
        self.unaccepted = self.unaccepted.saturating_sub(accepted);
        refusal.map_or(Ok(()), |reason| bail!("rejected: {reason}"))
    }

    fn note(&mut self, reply: si::AllocationResponse) -> u64 {
        let new =
            reply.new.into_iter().filter(|it| self.waiting.remove(it.allocation_key.as_str()));
        self.outcome
            .allocated
            .extend(new.map(|it| (it.application_id.into(), it.allocation_key.into())));
        for it in reply.released {
            if it.termination_type() == si::TerminationType::PreemptedByScheduler {
                let (application, key) = (it.application_id.into(), it.allocation_key.into());
                let termination = Termination::Preempted;
                self.outcome.note_release(Release {
                    application,
                    key,
                    termination,
                    ..<_>::default()
                });
            }
        }
        reply.acknowledged
    }

    /// Returns whether it came to hold in time.
    async fn receive_until(
        &mut self,
        time: Duration,
        holds: impl Fn(&Self) -> bool,
    ) -> Result<bool> {
        let end = tokio::time::Instant::now() + time;
        while !holds(self) {
            let Ok(received) = tokio::time::timeout_at(end, self.receive()).await else {
                return Ok(false);
            };
            received?;
        }
        Ok(true)
    }

    async fn applied(&mut self) -> Result<()> {
        let is_applied =
            |it: &Self| it.unaccepted == 0 && (it.is_peer || it.acknowledged == it.sequence);
        ensure!(self.receive_until(4 * PATIENCE, is_applied).await?, "the server fell silent");
        Ok(())
    }

    fn next_sequence(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }

    /// The streams are not ordered against each other, so each waits for the one before.
    async fn send(&mut self, commands: Vec<Command>) -> Result<()> {
        let (mut nodes, mut asks, mut releases) = (Vec::new(), Vec::new(), Vec::new());
        let mut applications = si::ApplicationRequest { rm_id: RM_ID.into(), ..<_>::default() };
        for command in commands {
            match command {
                Command::Node(node) => nodes.push(wire::node(&node)),
                Command::AddApplication(spec) => applications.new.push(wire::application(&spec)),
                Command::RemoveApplication { id, .. } => {
                    applications.remove.push(si::RemoveApplicationRequest {
                        application_id: id.into(),
                        ..<_>::default()
                    })
                }
                Command::Ask(ask) => {
                    asks.push(wire::ask(&ask));
                    self.waiting.extend(ask.node.is_none().then_some(ask.key));
                }
                Command::Release(release) => releases.push(wire::release(&release)),
                other => bail!("the cases do not send {other:?}"),
            }
        }
        for nodes in nodes.chunks(ITEMS_PER_REQUEST).map(<[_]>::to_vec) {
            self.unaccepted = if self.is_peer { nodes.len() } else { 0 };
            let sequence = self.next_sequence();
            self.nodes.0.send(si::NodeRequest { rm_id: RM_ID.into(), nodes, sequence })?;
            self.applied().await?;
        }
        if applications.new.len() + applications.remove.len() > 0 {
            self.unaccepted = if self.is_peer { applications.new.len() } else { 0 };
            applications.sequence = self.next_sequence();
            self.applications.0.send(applications)?;
            self.applied().await?;
        }
        let mut asks = asks.into_iter();
        while asks.len() + releases.len() > 0 {
            let allocations_to_release = std::mem::take(&mut releases);
            let request = si::AllocationRequest {
                rm_id: RM_ID.into(),
                allocations: asks.by_ref().take(2 * ITEMS_PER_REQUEST).collect(),
                releases: Some(si::AllocationReleasesRequest { allocations_to_release }),
                sequence: self.next_sequence(),
                ..Default::default()
            };
            self.asks.0.send(request)?;
        }
        Ok(())
    }

    async fn come_to_rest(&mut self, server: &Server) -> Result<()> {
        if self.is_peer {
            return self.receive_until(Duration::from_secs(3), |_| false).await.map(drop);
        }
        self.applied().await?;
        while !server.is_asleep()? {
            std::thread::sleep(Duration::from_micros(50));
        }
        // Its answer comes after all that has been decided.
        let sequence = self.next_sequence();
        self.asks.0.send(si::AllocationRequest {
            rm_id: RM_ID.into(),
            sequence,
            ..<_>::default()
        })?;
        self.applied().await
    }
}

impl Remote {
    pub fn start(program: Program) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let server = Server::start(program)?;
        let channel = runtime.block_on(connect(&server))?;
        let ((shim, action, mark, cost), started) = (Default::default(), Instant::now());
        Ok(Self { server, program, runtime, channel, shim, action, started, mark, cost })
    }

    /// Sends commands, and then waits as `wait` does.
    fn exchange(
        &mut self,
        mut commands: Vec<Command>,
        wait: impl AsyncFnOnce(&mut Shim, &Server) -> Result<()>,
    ) -> Outcome {
        let exchange = async {
            if let Some(Command::Reconfigure(config)) = commands.first() {
                let (config, channel, began) =
                    (config.text.to_string(), self.channel.clone(), Instant::now());
                if self.shim.is_none() {
                    self.shim = Some(
                        Shim::register(channel, config, self.program != Program::Allot).await?,
                    );
                } else {
                    let request = UpdateConfigRequest { config, ..Default::default() };
                    AdminClient::new(channel).update_config(request).await?;
                }
                self.started += began.elapsed();
                commands.remove(0);
            }
            let shim = self.shim.as_mut().context("a case begins with its queues")?;
            shim.send(commands).await?;
            wait(shim, &self.server).await?;
            anyhow::Ok(std::mem::take(&mut shim.outcome))
        };
        self.runtime.block_on(exchange).unwrap_or_else(|error| panic!("{error:#}"))
    }
}

impl Cluster for Remote {
    fn run(&mut self, commands: Vec<Command>) -> Outcome {
        self.exchange(commands, async |shim, server| shim.come_to_rest(server).await)
    }

    fn run_until(&mut self, commands: Vec<Command>, allocations: usize) -> Outcome {
        let is_enough = |shim: &Shim| shim.outcome.allocated.len() >= allocations;
        self.exchange(commands, async |shim, _| {
            shim.receive_until(ROUND_TIME, is_enough).await.map(drop)
        })
    }

    fn pass(&mut self, time: Duration) -> Outcome {
        self.exchange(Vec::new(), async |shim, _| {
            shim.receive_until(time, |_| false).await.map(drop)
        })
    }

    fn act(&mut self, target: Target, action: Action) {
        let mut client = AdminClient::new(self.channel.clone());
        let call = async move { client.control(wire::control(target, action)).await.map(drop) };
        self.action = Some(self.runtime.spawn(call));
    }

    fn is_at_rest(&mut self) -> bool {
        if let Some(call) = self.action.take_if(|it| it.is_finished()) {
            self.runtime.block_on(call).expect("the call has ended").expect("it was accepted");
        }
        self.action.is_none() && self.server.is_asleep().expect("the server runs")
    }

    fn cost(&mut self) -> f64 {
        // Threads that end would take their time out of a plain sum.
        let since = self.server.cpu_since(&self.mark).expect("the server runs");
        self.mark = self.server.cpu_mark().expect("the server runs");
        self.cost += since.as_secs_f64() * 1e6;
        self.cost
    }

    fn clock(&mut self) -> f64 {
        self.started.elapsed().as_secs_f64() * 1e6
    }
}
