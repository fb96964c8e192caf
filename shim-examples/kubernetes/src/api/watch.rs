//! Lists and watches of every kind that scheduling reads.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::core::{DynamicResourceScope, ObjectMeta};
use kube::runtime::watcher::{self, Event};
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;
use tokio::sync::mpsc::Sender;
use tokio::task::JoinSet;

use super::{Api, Failure};
use crate::args::Args;
use crate::objects::{Change, Namespace, Object, Update};

const RESUME_DELAY: Duration = Duration::from_millis(100);
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(500);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(4);

#[derive(Debug)]
pub enum News {
    Update(Update),
    /// The watch has missed events, and lists again.
    Expired,
    /// The API server cannot be reached, or refuses. The watch will list again.
    Unreachable,
    /// The list is complete.
    Current,
}

/// The watches are numbered from 0, and each tells its number with its news.
pub fn watch_all(api: &Api, args: &Args, news: Sender<(usize, News)>) -> JoinSet<()> {
    let mut all = Watches { api, news, tasks: JoinSet::new() };
    let unfinished = "status.phase!=Succeeded,status.phase!=Failed";
    all.start(None, watcher::Config::default().fields(unfinished), Update::Pods);
    let finished = "status.phase!=Pending,status.phase!=Running,status.phase!=Unknown";
    all.start(None, watcher::Config::default().fields(finished), Update::FinishedPods);
    all.optional(Update::Jobs);
    all.optional(Update::DeviceSlices);
    all.optional(Update::DeviceClasses);
    all.optional(Update::DeviceClaims);
    all.optional(Update::VolcanoGroups);
    all.optional(Update::PluginGroups);
    all.optional(Update::JobSets);
    all.optional(Update::LeaderWorkerSets);
    all.everywhere(Update::Nodes);
    all.everywhere(Update::Namespaces);
    all.everywhere(Update::PriorityClasses);
    all.everywhere(Update::Budgets);
    all.everywhere(Update::Claims);
    all.everywhere(Update::Volumes);
    all.everywhere(Update::StorageClasses);
    all.everywhere(Update::CsiNodes);
    all.everywhere(Update::CsiDrivers);
    all.everywhere(Update::Capacities);
    all.everywhere(Update::Attachments);
    if args.rollouts {
        all.everywhere(Update::StatefulSets);
    }
    // By name, so that a role can allow these and no others.
    for (place, name) in args.config_map.iter().enumerate() {
        let named = watcher::Config::default().fields(&format!("metadata.name={}", name.trim()));
        let namespace = api.client.default_namespace();
        all.start(Some(namespace), named, move |change| Update::ConfigMap(place, change));
    }
    all.tasks
}

struct Watches<'a> {
    api: &'a Api,
    news: Sender<(usize, News)>,
    tasks: JoinSet<()>,
}

impl Watches<'_> {
    fn everywhere<T: Object>(&mut self, wrap: fn(Change<T>) -> Update) {
        self.start(None, watcher::Config::default(), wrap);
    }

    /// For a kind that may not be installed, or that an older role does not allow.
    fn optional<T: Object>(&mut self, wrap: fn(Change<T>) -> Update) {
        let watch = self.watch(None, watcher::Config::default(), wrap);
        self.tasks.spawn(watch.run_optional());
    }

    fn start<T: Object>(
        &mut self,
        namespace: Option<&str>,
        config: watcher::Config,
        wrap: impl Fn(Change<T>) -> Update + Send + Sync + 'static,
    ) {
        let watch = self.watch(namespace, config, wrap);
        self.tasks.spawn(watch.run());
    }

    fn watch<T: Object>(
        &self,
        namespace: Option<&str>,
        config: watcher::Config,
        wrap: impl Fn(Change<T>) -> Update + Send + Sync + 'static,
    ) -> Watch<T> {
        let client = self.api.client.clone();
        let api = match namespace {
            Some(namespace) => kube::Api::namespaced_with(client, namespace, &()),
            None => kube::Api::all(client),
        };
        let (number, news) = (self.tasks.len(), self.news.clone());
        Watch { api, config, wrap: Box::new(wrap), number, news }
    }
}

struct Watch<T> {
    api: kube::Api<Seen<T>>,
    config: watcher::Config,
    wrap: Box<dyn Fn(Change<T>) -> Update + Send + Sync>,
    number: usize,
    news: Sender<(usize, News)>,
}

impl<T: Object> Watch<T> {
    async fn run(self) {
        let (mut delay, mut complaint) = (FIRST_RETRY_DELAY, String::new());
        loop {
            let started = tokio::time::Instant::now();
            let failure = self.follow(true).await;
            super::count(&failure);
            if started.elapsed() > 2 * LONGEST_RETRY_DELAY {
                (delay, complaint) = (FIRST_RETRY_DELAY, String::new());
            }
            if complaint != failure.message {
                complaint = failure.message;
                tracing::warn!(
                    resource = T::PLURAL,
                    cause = complaint,
                    "cannot watch; trying again"
                );
            }
            self.tell(News::Unreachable).await;
            tokio::time::sleep(delay).await;
            delay = (2 * delay).min(LONGEST_RETRY_DELAY);
        }
    }

    /// Only its first try holds up scheduling: without its objects, just the pods that name them wait.
    async fn run_optional(self) {
        let mut complaint = String::new();
        loop {
            let failure = self.follow(false).await;
            if matches!(failure.code, Some(403 | 404)) {
                self.change(Some(Change::Listed(Vec::new()))).await;
            }
            if failure.code != Some(404) && complaint != failure.message {
                super::count(&failure);
                complaint = failure.message;
                tracing::warn!(
                    resource = T::PLURAL,
                    api = T::API,
                    cause = complaint,
                    "cannot watch; trying again"
                );
            }
            self.tell(News::Current).await;
            tokio::time::sleep(LONGEST_RETRY_DELAY).await;
        }
    }

    /// Lists, then watches for as long as the server lets it resume.
    async fn follow(&self, is_needed: bool) -> Failure {
        let mut events = watcher::watcher(self.api.clone(), self.config.clone()).boxed();
        let mut listed = Vec::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) if is_needed => self.tell(News::Expired).await,
                Ok(Event::Init) => {}
                Ok(Event::InitApply(seen)) => listed.extend(seen.object),
                Ok(Event::InitDone) => {
                    metrics::counter!("allot_kubernetes_lists_total", "resource" => T::PLURAL)
                        .increment(1);
                    self.change(Some(Change::Listed(std::mem::take(&mut listed)))).await;
                    self.tell(News::Current).await;
                }
                Ok(Event::Apply(seen)) => self.change(seen.object.map(Change::Put)).await,
                Ok(Event::Delete(seen)) => self.change(Some(Change::Delete(seen.key))).await,
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                Err(watcher::Error::WatchError(status)) => return kube::Error::Api(status).into(),
                Err(watcher::Error::WatchFailed(_)) => tokio::time::sleep(RESUME_DELAY).await,
                Err(
                    watcher::Error::InitialListFailed(it) | watcher::Error::WatchStartFailed(it),
                ) => {
                    return it.into();
                }
                Err(other) => return Failure::unanswered(other.to_string()),
            }
        }
        Failure::unanswered("the watch ended")
    }

    async fn change(&self, change: Option<Change<T>>) {
        if let Some(change) = change {
            self.tell(News::Update((self.wrap)(change))).await;
        }
    }

    async fn tell(&self, news: News) {
        self.news.send((self.number, news)).await.ok();
    }
}

/// One of our slim objects, in the form that the library's watcher needs.
#[derive(Clone, Debug)]
struct Seen<T> {
    /// Only the version is set.
    meta: ObjectMeta,
    key: crate::objects::Key,
    /// `None` if it cannot be read, which must not stop the watch.
    object: Option<Arc<T>>,
}

impl<'de, T: Object> Deserialize<'de> for Seen<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = Box::<RawValue>::deserialize(from)?;
        let (version, key, object) = match serde_json::from_str::<T>(text.get()) {
            Ok(it) => (it.meta().resource_version.0.clone(), it.key(), Some(Arc::new(it))),
            Err(cause) => {
                let bare = serde_json::from_str::<Namespace>(text.get());
                let meta = bare.map_err(de::Error::custom)?.metadata;
                let resource = T::PLURAL;
                tracing::error!(resource, meta.namespace, meta.name, %cause, "cannot read an object");
                (meta.resource_version.0.clone(), T::key_of(&meta), None)
            }
        };
        let meta = ObjectMeta { resource_version: Some(version), ..ObjectMeta::default() };
        Ok(Self { meta, key, object })
    }
}

impl<T: Object> kube::Resource for Seen<T> {
    type DynamicType = ();
    type Scope = DynamicResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        T::PLURAL.into()
    }

    fn group((): &()) -> Cow<'_, str> {
        T::API.rsplit_once('/').map_or("", |(group, _)| group).into()
    }

    fn version((): &()) -> Cow<'_, str> {
        T::API.rsplit_once('/').map_or(T::API, |(_, version)| version).into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        T::PLURAL.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
