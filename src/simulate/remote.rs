//! The simulated shim in real time, over gRPC. It relies on no extension of `si.v1`.

use std::pin::Pin;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail};
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Response, Status, Streaming};

use super::record::Record;
use super::shim::{Reply, Shim};
use super::wire;
use super::workload::Workload;
use crate::config::DEFAULT_PARTITION;
use crate::engine::Time;
use crate::grpc::proto::admin::ExplainRequest;
use crate::grpc::proto::admin::admin_client::AdminClient;
use crate::grpc::proto::si;
use crate::grpc::proto::si::scheduler_client::SchedulerClient;
use crate::security::{Connection, Credentials};

/// With nothing running and nothing to come, a server that is silent for this long is done.
const SILENCE: Duration = Duration::from_secs(10);
/// For connecting, registering, adding the nodes and explaining.
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Remote<'a> {
    pub url: &'a str,
    pub credentials: Credentials,
    pub rm_id: &'a str,
}

/// Registers as `rm_id`, which wipes what the server holds for it, and runs the workload.
/// An empty `config` leaves the queues to the server. `progress` hears how many jobs are over.
pub fn run_remote(
    workload: &Workload,
    config: &str,
    remote: &Remote<'_>,
    progress: impl FnMut(usize),
) -> Result<Record> {
    let Remote { url, credentials, rm_id } = remote;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (shim, channel) = runtime.block_on(async {
        // Another server may have no health service, so none is asked.
        let channel = credentials.connect_lazily(url)?;
        let setup = timeout(TIMEOUT, set_up(workload, config, channel.clone(), rm_id));
        setup.await.context("the server did not answer")??;
        anyhow::Ok((play(workload, channel.clone(), rm_id, progress).await?, channel))
    })?;
    let mut admin = Some(AdminClient::new(channel));
    Ok(shim.finish(|application| {
        let request = ExplainRequest {
            shim: rm_id.to_string(),
            partition: DEFAULT_PARTITION.to_owned(),
            application: application.to_owned(),
            ..Default::default()
        };
        let answer = runtime.block_on(async {
            timeout(TIMEOUT, admin.as_mut()?.explain(request)).await.ok()?.ok()
        });
        answer.map(|answer| answer.into_inner().summary).unwrap_or_else(|| {
            admin = None;
            "the server gave no reason".to_owned()
        })
    }))
}

async fn set_up(workload: &Workload, config: &str, channel: Connection, rm_id: &str) -> Result<()> {
    let mut client = SchedulerClient::new(channel);
    let registration = si::RegisterResourceManagerRequest {
        rm_id: rm_id.to_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        policy_group: "queues".to_owned(),
        config: config.to_owned(),
        ..Default::default()
    };
    client.register_resource_manager(registration).await.map_err(refusal)?;

    // Another server may drop its answers when the requests end, so they do not.
    let requests = tokio_stream::iter(wire::node_requests(rm_id, &workload.nodes));
    let verdicts = client.update_node(requests.chain(tokio_stream::pending())).await;
    let mut verdicts = verdicts.map_err(refusal)?.into_inner();
    let mut accepted = 0;
    while accepted < workload.nodes.len() {
        let verdict = verdicts.message().await.map_err(refusal)?;
        let verdict = verdict.context("the server ended the stream of nodes")?;
        if let Some(node) = verdict.rejected.first() {
            bail!("node {} was rejected: {}", node.node_id, node.reason);
        }
        accepted += verdict.accepted.len();
    }
    Ok(())
}

async fn play(
    workload: &Workload,
    channel: Connection,
    rm_id: &str,
    mut progress: impl FnMut(usize),
) -> Result<Shim> {
    let (to_applications, application_requests) = unbounded_channel();
    let (to_allocations, allocation_requests) = unbounded_channel();
    let mut client = SchedulerClient::new(channel).max_decoding_message_size(64 << 20);
    let mut other_client = client.clone();
    let applications =
        client.update_application(UnboundedReceiverStream::new(application_requests));
    let allocations =
        other_client.update_allocation(UnboundedReceiverStream::new(allocation_requests));
    let mut from_applications = Replies::Opening(Box::pin(applications));
    let mut from_allocations = Replies::Opening(Box::pin(allocations));

    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let (start, mut shim) = (Instant::now(), Shim::new(Time::default() + since_epoch, "job"));
    let mut arrivals = workload.jobs.iter().peekable();
    let mut replies = Vec::new();
    loop {
        let now = start.elapsed();
        replies.drain(..).for_each(|reply: Reply| shim.handle(now, reply));
        shim.advance(now);
        while let Some(job) = arrivals.next_if(|job| job.submit <= now) {
            shim.submit(job.clone());
        }
        progress(shim.closed_jobs());
        // A stream that has ended reports it on its receiving side.
        for (applications, asks) in wire::pack(rm_id, &shim.take_requests()) {
            if !applications.new.is_empty() || !applications.remove.is_empty() {
                let _ = to_applications.send(applications);
            }
            if !asks.allocations.is_empty() || asks.releases.is_some() {
                let _ = to_allocations.send(asks);
            }
        }

        let next =
            arrivals.peek().map(|job| job.submit).into_iter().chain(shim.next_deadline()).min();
        if next.is_none() && shim.open_jobs() == 0 {
            break;
        }
        tokio::select! {
            response = from_applications.next() => replies = wire::application_replies(response?),
            response = from_allocations.next() => replies = wire::allocation_replies(response?),
            () = sleep_until(start + next.unwrap_or(now + SILENCE)) => if next.is_none() { break },
        }
    }
    // The last releases are still on their way. The server ends each stream once it has them.
    drop((to_applications, to_allocations));
    let _ = timeout(Duration::from_secs(2), async {
        tokio::join!(from_applications.drain(), from_allocations.drain())
    })
    .await;
    Ok(shim)
}

type Call<'a, T> = Pin<Box<dyn Future<Output = Result<Response<Streaming<T>>, Status>> + 'a>>;

/// The receiving side of a call. A server may hold back its headers until it
/// has something to say, so the run cannot wait for the call to open.
enum Replies<'a, T> {
    Opening(Call<'a, T>),
    Open(Box<Streaming<T>>),
}

impl<T> Replies<'_, T> {
    /// Loses nothing if it is cancelled.
    async fn next(&mut self) -> Result<T> {
        loop {
            match self {
                Self::Opening(call) => {
                    *self = Self::Open(Box::new(call.await.map_err(refusal)?.into_inner()));
                }
                Self::Open(stream) => {
                    let message = stream.next().await.context("the server ended a stream")?;
                    return message.map_err(refusal);
                }
            }
        }
    }

    async fn drain(&mut self) {
        while self.next().await.is_ok() {}
    }
}

fn refusal(status: Status) -> anyhow::Error {
    let causes = std::iter::successors(std::error::Error::source(&status), |cause| cause.source());
    match causes.last() {
        Some(cause) => anyhow!("the connection failed: {cause}"),
        None => anyhow!("{} ({:?})", status.message(), status.code()),
    }
}
