//! The `allot.v1.Admin` service.

use std::sync::Arc;

use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Request, Response, Status};

use super::scheduler::parse_config;
use super::views;
use super::wire::bare_partition;
use super::{accounts, controls, foresight};
use crate::config::DEFAULT_PARTITION;
use crate::engine::{Engine, NotFound, Page, PageRequest, ReasonKind};
use crate::proto::admin as pb;
use crate::records::Records;
use crate::resource::Name;
use crate::runtime::reload::Trigger;
use crate::runtime::{Closed, ConfigSource, Journal, Lane, Pages, QueryError, Registry, Shim};
use crate::security::Caller;
use crate::serving::limits::RESPONSE_BYTES;
use crate::serving::status::{shutting_down, status};

const USUAL_PAGE: usize = 500;
const LARGEST_PAGE: usize = 1000;
/// So many fit a response even with the longest names and messages.
const EVENTS_PER_RESPONSE: usize = 128;
const SNAPSHOT_PART_BYTES: usize = 1 << 20;

type Answer<T> = Result<Response<T>, Status>;
type Lister<V> = fn(&Engine, &str, PageRequest) -> Result<Page<V>, NotFound>;

pub struct Service {
    pub registry: Arc<Registry>,
    pub records: Records,
    pub shutdown: CancellationToken,
}

/// The fields that all list requests have.
struct Listing {
    shim: Arc<Shim>,
    partition: String,
    page_size: u32,
    page_token: String,
}

impl Service {
    /// The shim that a request names, if its caller may see it. Every handler begins here.
    fn shim<T>(&self, request: &Request<T>, named: fn(&T) -> &str) -> Result<Arc<Shim>, Status> {
        Ok(self.registry.choose(Caller::of(request)?.shim(named(request.get_ref()))?)?)
    }

    /// One page, and the token of the next. A page too large to send is halved.
    async fn page<V: Send + 'static, M: Message>(
        &self,
        listing: Listing,
        list: Lister<V>,
        convert: fn(V) -> M,
    ) -> Result<(Vec<M>, String), Status> {
        let shim = listing.shim;
        let from = match listing.page_token.as_str() {
            "" => 0,
            token => token.parse::<u32>().map_err(|_| {
                Status::invalid_argument("page_token is not the next_page_token of a response")
            })? as usize,
        };
        let mut limit = match listing.page_size as usize {
            0 => USUAL_PAGE,
            size => size.min(LARGEST_PAGE),
        };
        let pages = Pages::new(&shim, &partition(&shim.id, &listing.partition), list);
        loop {
            let page = pages.page(PageRequest { from, limit }).await?;
            let items: Vec<M> = page.items.into_iter().map(convert).collect();
            let bytes: usize = items.iter().map(|item| item.encoded_len() + 8).sum();
            if bytes + 32 <= RESPONSE_BYTES || limit == 1 {
                return Ok((items, page.next.map(|next| next.to_string()).unwrap_or_default()));
            }
            limit /= 2;
        }
    }
}

impl From<QueryError> for Status {
    fn from(error: QueryError) -> Self {
        match error {
            QueryError::Closed(error) => error.into(),
            QueryError::NotFound(error) => error.into(),
        }
    }
}

fn partition(shim: &str, name: &str) -> Name {
    match bare_partition(shim, name) {
        "" => DEFAULT_PARTITION.into(),
        name => name.into(),
    }
}

async fn describe(shim: &Shim) -> pb::Shim {
    let state = shim.query(|engine, _| (engine.is_recovering(), engine.partitions())).await;
    let failed = matches!(state, Err(Closed::Failed));
    let (recovering, partitions) = state.unwrap_or_default();
    let attached = Lane::ALL.into_iter().filter(|lane| shim.is_attached(*lane));
    pb::Shim {
        id: shim.id.to_string(),
        version: shim.version.clone(),
        build_info: shim.build_info.clone(),
        epoch: shim.epoch,
        registered_at: views::nanos(shim.registered),
        recovering,
        failed,
        streams: attached.map(|lane| lane.as_str().into()).collect(),
        config_source: views::config_source(shim.config().source),
        partitions: partitions.into_iter().map(views::partition).collect(),
    }
}

fn how_long_it_lasts(owner: ConfigSource) -> String {
    let until = match owner {
        ConfigSource::Default => "the shim registers again or sends a configuration",
        ConfigSource::File => "the server's --config file is reloaded or the shim registers again",
        ConfigSource::Shim => "the shim, which owns it, sends its own or registers again",
    };
    format!("this configuration is not stored, and lasts only until {until}")
}

/// Sends events until the history, or for a follower the shim or the client, ends.
async fn send_events(
    journal: &Journal,
    request: &pb::WatchRequest,
    client: &mpsc::Sender<Result<pb::WatchResponse, Status>>,
) -> Result<(), Status> {
    let last = journal.latest_event();
    // An id from the future belongs to a server that has since restarted.
    let resumes = (1..=last).contains(&request.after);
    let mut after = if resumes { request.after } else { journal.events_after(0, 0).first_id - 1 };
    while request.follow || after < last {
        if !journal.wait_for_event(after).await {
            return Err(Closed::Removed.into());
        }
        let page = journal.events_after(after, EVENTS_PER_RESPONSE);
        let missed = page.first_id - after - 1;
        after = page.first_id + page.events.len() as u64 - 1;
        let events = (page.first_id..).zip(page.events).map(views::event).collect();
        if client.send(Ok(pb::WatchResponse { events, missed })).await.is_err() {
            break;
        }
    }
    Ok(())
}

#[tonic::async_trait]
impl pb::admin_server::Admin for Service {
    type WatchStream = ReceiverStream<Result<pb::WatchResponse, Status>>;
    type TakeSnapshotStream =
        tokio_stream::Iter<std::vec::IntoIter<Result<pb::TakeSnapshotResponse, Status>>>;

    async fn list_shims(
        &self,
        request: Request<pb::ListShimsRequest>,
    ) -> Answer<pb::ListShimsResponse> {
        let caller = Caller::of(&request)?;
        let mut shims = Vec::new();
        for shim in self.registry.all().iter().filter(|shim| caller.shim(&shim.id).is_ok()) {
            shims.push(describe(shim).await);
        }
        Ok(Response::new(pb::ListShimsResponse { shims }))
    }

    async fn list_queues(
        &self,
        request: Request<pb::ListQueuesRequest>,
    ) -> Answer<pb::ListQueuesResponse> {
        let shim = self.shim(&request, |request| &request.shim)?;
        let pb::ListQueuesRequest { partition, page_size, page_token, .. } = request.into_inner();
        let listing = Listing { shim, partition, page_size, page_token };
        let (queues, next_page_token) = self.page(listing, Engine::queues, views::queue).await?;
        Ok(Response::new(pb::ListQueuesResponse { queues, next_page_token }))
    }

    async fn list_nodes(
        &self,
        request: Request<pb::ListNodesRequest>,
    ) -> Answer<pb::ListNodesResponse> {
        let shim = self.shim(&request, |request| &request.shim)?;
        let pb::ListNodesRequest { partition, page_size, page_token, .. } = request.into_inner();
        let listing = Listing { shim, partition, page_size, page_token };
        let (nodes, next_page_token) = self.page(listing, Engine::nodes, views::node).await?;
        Ok(Response::new(pb::ListNodesResponse { nodes, next_page_token }))
    }

    async fn list_applications(
        &self,
        request: Request<pb::ListApplicationsRequest>,
    ) -> Answer<pb::ListApplicationsResponse> {
        let shim = self.shim(&request, |request| &request.shim)?;
        let pb::ListApplicationsRequest {
            partition,
            page_size,
            page_token,
            finished,
            forecast,
            ..
        } = request.into_inner();
        let name = self::partition(&shim.id, &partition);
        let listing = Listing { shim: Arc::clone(&shim), partition, page_size, page_token };
        let list = if finished { Engine::finished_page } else { Engine::applications };
        let (mut applications, next_page_token) =
            self.page(listing, list, views::application).await?;
        if forecast && applications.iter().any(is_waiting) {
            let now = self.registry.clock().now();
            let forecast = shim.forecast(&name, now).await?;
            for it in applications.iter_mut().filter(|it| is_waiting(it)) {
                it.expected_start = Some(foresight::expected_start(forecast.of(&it.id, None), now));
            }
        }
        Ok(Response::new(pb::ListApplicationsResponse { applications, next_page_token }))
    }

    async fn explain(&self, request: Request<pb::ExplainRequest>) -> Answer<pb::ExplainResponse> {
        let shim = self.shim(&request, |request| &request.shim)?;
        let request = request.into_inner();
        let partition = partition(&shim.id, &request.partition);
        let ask = Some(request.ask).filter(|ask| !ask.is_empty());
        let about = (partition.clone(), request.application.clone(), ask.clone());
        let explained = shim.query(move |engine, now| {
            (engine.explain(now, &about.0, &about.1, about.2.as_deref()), now)
        });
        let (explanation, now) = explained.await?;
        let (explanation, mut expected_start) = (explanation?, None);
        if !matches!(explanation.reason.kind, ReasonKind::NotWaiting | ReasonKind::NoPlace) {
            let expected =
                shim.forecast(&partition, now).await?.of(&request.application, ask.as_deref());
            expected_start = Some(foresight::expected_start(expected, now));
        }
        Ok(Response::new(pb::ExplainResponse { expected_start, ..views::explanation(explanation) }))
    }

    async fn try_job(&self, request: Request<pb::TryJobRequest>) -> Answer<pb::TryJobResponse> {
        let (shim, request) = (self.shim(&request, |request| &request.shim)?, request.get_ref());
        foresight::try_job(&shim, &partition(&shim.id, &request.partition), request)
            .await
            .map(Response::new)
    }

    async fn preview_config(
        &self,
        request: Request<pb::PreviewConfigRequest>,
    ) -> Answer<pb::PreviewConfigResponse> {
        let shim = self.shim(&request, |request| &request.shim)?;
        let config = parse_config(request.into_inner().config).await?;
        foresight::preview(&shim, config.unwrap_or_else(|| shim.config().owned))
            .await
            .map(Response::new)
    }

    async fn take_snapshot(
        &self,
        request: Request<pb::TakeSnapshotRequest>,
    ) -> Answer<Self::TakeSnapshotStream> {
        let file = foresight::snapshot(&*self.shim(&request, |request| &request.shim)?).await?;
        let parts = file
            .chunks(SNAPSHOT_PART_BYTES)
            .map(|it| Ok(pb::TakeSnapshotResponse { data: it.into() }));
        Ok(Response::new(tokio_stream::iter(parts.collect::<Vec<_>>())))
    }

    async fn get_usage(
        &self,
        request: Request<pb::GetUsageRequest>,
    ) -> Answer<pb::GetUsageResponse> {
        let (caller, keeper, request) =
            (Caller::of(&request)?, self.records.keeper()?, request.get_ref());
        let shim =
            accounts::shim_named(&self.registry, &keeper, caller.shim(&request.shim)?).await?;
        let (partition, now) = (partition(&shim, &request.partition), self.registry.clock().now());
        accounts::usage(&keeper, (&shim, &partition), request, now).await.map(Response::new)
    }

    async fn control(&self, request: Request<pb::ControlRequest>) -> Answer<pb::ControlResponse> {
        let shim = self.shim(&request, |request| &request.shim)?;
        let by = super::rollouts::user(&Caller::of(&request)?, &request.get_ref().user)?;
        let (keeper, partition) =
            (self.records.keeper()?, partition(&shim.id, &request.get_ref().partition));
        controls::act(&keeper, (&shim, partition), request.get_ref(), by.into())
            .await
            .map(Response::new)
    }

    async fn get_load(&self, request: Request<pb::GetLoadRequest>) -> Answer<pb::GetLoadResponse> {
        let shim = self.shim(&request, |request| &request.shim)?;
        let request = request.into_inner();
        let partition = partition(&shim.id, &request.partition);
        super::load::of_shim(&shim, partition, &request.known_checksum).await.map(Response::new)
    }

    async fn get_config(
        &self,
        request: Request<pb::GetConfigRequest>,
    ) -> Answer<pb::GetConfigResponse> {
        let state = self.shim(&request, |request| &request.shim)?.config();
        let config = state.current();
        Ok(Response::new(pb::GetConfigResponse {
            config: config.text.to_string(),
            checksum: config.checksum.clone(),
            source: views::config_source(state.source),
            overridden: state.overriding.is_some(),
            warnings: config.warnings.clone(),
        }))
    }

    async fn update_config(
        &self,
        request: Request<pb::UpdateConfigRequest>,
    ) -> Answer<pb::UpdateConfigResponse> {
        let shim = self.shim(&request, |request| &request.shim)?;
        let pb::UpdateConfigRequest { config, epoch, .. } = request.into_inner();
        if epoch != 0 && epoch != shim.epoch {
            let message = format!("epoch {epoch} is not the shim's latest registration");
            return Err(status(Code::FailedPrecondition, message));
        }
        let config = parse_config(config).await.inspect_err(|refusal| {
            Trigger::Rpc.count(false);
            tracing::error!(shim = ?shim.id, "kept the old configuration: {}", refusal.message());
        })?;
        let state = match epoch {
            0 => self.registry.override_config(&shim, config),
            _ => self.registry.set_own_config(&shim, config),
        };
        // Answer only once the engine has it.
        shim.query(|_, _| ()).await?;
        Trigger::Rpc.count(true);
        let checksum = state.current().checksum.clone();
        tracing::info!(shim = ?shim.id, %checksum, by_admin = epoch == 0, "changed the configuration");
        let mut warnings = state.current().warnings.clone();
        warnings.extend(state.overriding.map(|_| how_long_it_lasts(state.source)));
        Ok(Response::new(pb::UpdateConfigResponse { checksum, warnings }))
    }

    async fn watch(&self, request: Request<pb::WatchRequest>) -> Answer<Self::WatchStream> {
        let journal = Arc::clone(&self.shim(&request, |request| &request.shim)?.journal);
        let request = request.into_inner();
        let shutdown = self.shutdown.clone();
        let (client, responses) = mpsc::channel(1);
        tokio::spawn(async move {
            let outcome = tokio::select! {
                outcome = send_events(&journal, &request, &client) => outcome,
                () = shutdown.cancelled() => Err(shutting_down()),
                () = client.closed() => Ok(()),
            };
            if let Err(failure) = outcome {
                client.send(Err(failure)).await.ok();
            }
        });
        Ok(Response::new(ReceiverStream::new(responses)))
    }

    async fn remove_shim(
        &self,
        request: Request<pb::RemoveShimRequest>,
    ) -> Answer<pb::RemoveShimResponse> {
        Caller::of(&request)?.shim(&request.get_ref().shim)?;
        let shim = request.into_inner().shim;
        if shim.is_empty() {
            return Err(Status::invalid_argument("name the shim to remove"));
        }
        self.registry.remove(&shim)?;
        tracing::info!(?shim, "removed");
        Ok(Response::new(pb::RemoveShimResponse {}))
    }
}

fn is_waiting(application: &pb::Application) -> bool {
    application.gated || application.pending_asks > 0
}
