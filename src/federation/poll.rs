//! Asks one member for its figures.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::task::JoinSet;
use tonic::{Code, Status};

use super::{Figures, Layout, MemberConfig, Outage};
use crate::config::Config;
use crate::config::bounds::MAX_FILE_BYTES;
use crate::proto::admin as pb;
use crate::proto::admin::admin_client::AdminClient;
use crate::security::Connection;

/// The largest queue file, and as much again for the queues in use.
const ANSWER_BYTES_MAX: usize = 2 * MAX_FILE_BYTES;

pub(super) struct Poller {
    pub member: MemberConfig,
    servers: Vec<AdminClient<Connection>>,
    layout: Option<Arc<Layout>>,
}

impl Poller {
    /// Reads the credentials, but does not connect yet.
    pub fn new(member: &MemberConfig) -> anyhow::Result<Self> {
        let client = |url: &String| {
            let connection = member.credentials.connect_lazily(url)?;
            anyhow::Ok(AdminClient::new(connection).max_decoding_message_size(ANSWER_BYTES_MAX))
        };
        let servers = member.servers.iter().map(client).collect::<Result<_, _>>();
        let servers = servers.with_context(|| format!("member {}", member.name))?;
        Ok(Self { member: member.clone(), servers, layout: None })
    }

    pub async fn poll(&mut self, timeout: Duration) -> Result<Figures, Outage> {
        let answer = tokio::time::timeout(timeout, self.ask()).await.map_err(|_| Outage::Slow)?;
        self.read(answer.map_err(Outage::Down)?).await.map_err(Outage::Down)
    }

    /// Asks all its servers at once, since only the leader gives figures.
    async fn ask(&self) -> Result<pb::GetLoadResponse, String> {
        let mut calls = JoinSet::new();
        for mut server in self.servers.iter().cloned() {
            let request = pb::GetLoadRequest {
                shim: self.member.shim.to_string(),
                partition: self.member.partition.to_string(),
                known_checksum: self.layout.iter().map(|l| l.checksum.as_str()).collect(),
            };
            calls.spawn(async move { server.get_load(request).await });
        }
        let mut causes = std::collections::BTreeSet::new();
        while let Some(call) = calls.join_next().await {
            match call.map_err(|error| error.to_string())? {
                Ok(load) => return Ok(load.into_inner()),
                Err(status) => causes.insert(cause(&status)),
            };
        }
        Err(Vec::from_iter(causes).join("; "))
    }

    async fn read(&mut self, mut load: pb::GetLoadResponse) -> Result<Figures, String> {
        if load.recovering {
            return Err("its shim is still replaying its state".to_owned());
        }
        let known = self.layout.clone().filter(|layout| layout.checksum == load.checksum);
        let partition = self.member.partition.clone();
        // A large queue file takes long to read, and must not hold up answers.
        let read = tokio::task::spawn_blocking(move || {
            let layout = match known {
                Some(layout) => layout,
                None => {
                    let config = Config::parse(&std::mem::take(&mut load.config))
                        .map_err(|error| format!("this router cannot read its queues: {error}"))?;
                    let layout = Layout::new(&config, &partition);
                    Arc::new(layout.ok_or(format!("its partition {partition} is draining"))?)
                }
            };
            Ok::<_, String>(Figures::new(&load, layout))
        });
        let figures = read.await.map_err(|error| error.to_string())??;
        self.layout = Some(Arc::clone(&figures.layout));
        Ok(figures)
    }
}

fn cause(status: &Status) -> String {
    let causes = std::iter::successors(status.source(), |&cause| cause.source());
    match causes.last() {
        Some(root) => root.to_string(),
        None if status.code() == Code::Unimplemented => "that is not an Allot server".to_owned(),
        None => status.message().to_owned(),
    }
}
