//! One term as leader: the loop that feeds the shim and carries out what it wants.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::api::{self, Api, News, Writer};
use crate::args::Args;
use crate::link::{Connection, Dialer, Notice};
use crate::monitor::{Monitor, Role};
use crate::shim::{Effect, Options, Outcome, Shim};

/// Watches are not read while this many of their events wait.
const NEWS_MAX: usize = 4096;
/// How long binds that are under way may take after SIGTERM.
const DRAIN_TIME: Duration = Duration::from_secs(5);
const IDLE_TIME: Duration = Duration::from_secs(3600);

pub struct Driver {
    shim: Shim,
    core: Connection,
    writer: Writer,
    news: mpsc::Receiver<(usize, News)>,
    watches: JoinSet<()>,
    /// The watches that may have missed something.
    behind: HashSet<usize>,
}

impl Driver {
    pub fn new(args: &Args, api: Api, dialer: Dialer) -> Self {
        let options = Options {
            scheduler_name: args.scheduler_name.clone(),
            trust_user_info: args.trust_user_info,
            stand_in_pods: args.stand_in_pods,
            rollouts: args.rollouts,
            concurrent_binds: args.concurrent_binds.into(),
        };
        let (sender, news) = mpsc::channel(NEWS_MAX);
        let watches = api::watch_all(&api, args, sender);
        Self {
            shim: Shim::new(options, Instant::now()),
            core: Connection::new(dialer, args.rollouts),
            writer: Writer::new(api, &args.scheduler_name),
            news,
            behind: (0..watches.len()).collect(),
            watches,
        }
    }

    pub async fn run(
        mut self,
        monitor: &mut Monitor,
        stop: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let mut stop = std::pin::pin!(stop);
        loop {
            monitor.set(self.act());
            let deadline = self.shim.next_deadline().unwrap_or_else(|| Instant::now() + IDLE_TIME);
            tokio::select! {
                () = &mut stop => break,
                Some((watch, news)) = self.news.recv() => self.tick().hear(watch, news),
                notice = self.core.next() => self.tick().heed(notice?),
                outcome = self.writer.next() => self.tick().shim.finish(outcome?),
                Some(ended) = self.watches.join_next() => ended?,
                Some(reply) = monitor.scrapes.recv() => drop(reply.send(self.shim.census())),
                () = tokio::time::sleep_until(deadline.into()) => self.shim.tick(Instant::now()),
            }
            // A bind is checked against all that the watches have shown.
            while let Ok((watch, news)) = self.news.try_recv() {
                self.hear(watch, news);
            }
        }
        tokio::time::timeout(DRAIN_TIME, self.drain()).await.unwrap_or(Ok(()))
    }

    fn tick(&mut self) -> &mut Self {
        self.shim.tick(Instant::now());
        self
    }

    fn hear(&mut self, watch: usize, news: News) {
        match news {
            News::Update(update) => self.shim.update(update),
            News::Current => drop(self.behind.remove(&watch)),
            News::Expired => drop(self.behind.insert(watch)),
            News::Unreachable => {
                self.behind.insert(watch);
                self.core.close();
                self.shim.disconnected();
            }
        }
    }

    fn heed(&mut self, notice: Notice) {
        match notice {
            Notice::Registered(registration) => self.shim.registered(*registration),
            Notice::Response(response) => self.shim.receive(response),
            Notice::Outcome(outcome) => self.shim.finish(outcome),
            Notice::Refused { queues, cause } => {
                self.shim.finish(Outcome::Configured(queues, Some(Err(cause))));
            }
            Notice::Down => self.shim.disconnected(),
        }
    }

    fn act(&mut self) -> Role {
        let current = self.behind.is_empty();
        if current && self.core.is_closed() {
            self.shim.registration().into_iter().for_each(|it| self.core.register(it));
        }
        if self.core.is_free() {
            self.shim.next_request().into_iter().for_each(|it| self.core.send(it));
        }
        if current {
            self.shim.start_binds();
        }
        for effect in self.shim.take_effects() {
            match effect {
                Effect::Write(write) => self.writer.write(write),
                Effect::Event(event) => self.writer.report(event),
                Effect::Call(call) => self.core.call(call),
            }
        }
        match () {
            () if !current => Role::Waiting("the API server"),
            () if self.core.is_closed() => Role::Waiting("a valid configuration"),
            () if !self.shim.is_live() => Role::Waiting("the core"),
            () => Role::Scheduling,
        }
    }

    /// The next leader must find every bind of ours in its first list.
    async fn drain(&mut self) -> anyhow::Result<()> {
        while self.shim.binds_in_flight() > 0 {
            self.shim.finish(self.writer.next().await?);
        }
        Ok(())
    }
}
