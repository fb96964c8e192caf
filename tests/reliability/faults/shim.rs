//! A shim that does what `docs/protocol.md` says, and nothing more.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use allot_harness::*;
use anyhow::Context;
use si::scheduler_client::SchedulerClient;
use tokio::sync::mpsc::unbounded_channel;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Channel, Endpoint};

use super::ledger::*;

const ID: &str = "rm";

pub struct Shared {
    pub ledger: Ledger,
    /// When the newest allocation stream was opened.
    pub attached: Instant,
    /// The server of the latest registration.
    pub server: usize,
    pub epoch: u64,
    pub registrations: u64,
    pub resumptions: u64,
    /// Responses with another epoch than that of the latest registration.
    pub stale: u64,
}

pub async fn run(addresses: Vec<String>, shared: Arc<Mutex<Shared>>) {
    for (server, address) in addresses.iter().enumerate().cycle() {
        if register(address, server, &shared).await.is_ok() {
            let mut first = shared.lock().unwrap().ledger.replay();
            let mut recovering = true;
            // For as long as this server answers, and still knows the shim.
            loop {
                let mut answered = false;
                attach(address, first, recovering, &shared, &mut answered).await.ok();
                if !answered {
                    break;
                }
                let shared = &mut *shared.lock().unwrap();
                (first, recovering) = (shared.ledger.repeat(), false);
            }
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn client(address: &str) -> anyhow::Result<SchedulerClient<Channel>> {
    let endpoint = Endpoint::new(format!("http://{address}"))?
        .http2_keep_alive_interval(Duration::from_secs(1))
        .keep_alive_timeout(Duration::from_secs(2));
    Ok(SchedulerClient::new(endpoint.connect().await?))
}

async fn register(address: &str, server: usize, shared: &Mutex<Shared>) -> anyhow::Result<()> {
    let mut client = client(address).await?;
    let request = si::RegisterResourceManagerRequest {
        rm_id: ID.into(),
        recovering: true,
        ..Default::default()
    };
    let epoch = client.register_resource_manager(request).await?.into_inner().epoch;
    {
        let shared = &mut *shared.lock().unwrap();
        assert!(epoch > shared.epoch, "epoch {epoch} follows {}", shared.epoch);
        (shared.epoch, shared.server) = (epoch, server);
        shared.registrations += 1;
    }
    let capacity = format!("slots={SLOTS_PER_NODE}");
    let nodes = (0..NODES).map(|index| node(&index.to_string(), &capacity)).collect();
    let request = si::NodeRequest { rm_id: ID.into(), nodes, ..Default::default() };
    let mut answers = client.update_node(tokio_stream::once(request)).await?.into_inner();
    while answers.message().await?.is_some() {}

    let new = (0..APPLICATIONS).map(|id| application(&application_of(id), "root.default"));
    let request =
        si::ApplicationRequest { rm_id: ID.into(), new: new.collect(), ..Default::default() };
    let mut answers = client.update_application(tokio_stream::once(request)).await?.into_inner();
    while answers.message().await?.is_some() {}
    Ok(())
}

/// Runs one allocation stream until it breaks.
async fn attach(
    address: &str,
    first: si::AllocationRequest,
    recovering: bool,
    shared: &Mutex<Shared>,
    answered: &mut bool,
) -> anyhow::Result<()> {
    let (requests, unsent) = unbounded_channel();
    requests.send(si::AllocationRequest {
        rm_id: ID.into(),
        recovery_complete: recovering,
        ..first
    })?;
    let responses =
        client(address).await?.update_allocation(UnboundedReceiverStream::new(unsent)).await;
    let mut responses = responses?.into_inner();
    shared.lock().unwrap().attached = Instant::now();
    let mut ticks = tokio::time::interval(Duration::from_millis(20));
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = ticks.tick() => requests.send(shared.lock().unwrap().ledger.advance())?,
            response = responses.message() => {
                let response = response?.context("the stream has ended")?;
                let shared = &mut *shared.lock().unwrap();
                if response.epoch != shared.epoch {
                    shared.stale += 1;
                    continue;
                }
                shared.resumptions += u64::from(!*answered && !recovering);
                *answered = true;
                shared.ledger.act_on(response);
            }
        }
    }
}
