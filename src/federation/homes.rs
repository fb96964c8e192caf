//! Each application's member, kept in the store. Callers who come together share one commit.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use super::{Job, Members, NoMember};
use crate::engine::Time;
use crate::proto::admin as pb;
use crate::resource::Name;
use crate::store::{Backend, Batch, Entry, StoreError};

const PREFIX: &str = "homes/";
const GROUP_MAX: usize = 4096;
/// A lost race leaves a home to read, so only callers who keep moving it lose again.
const ATTEMPTS_MAX: u32 = 8;
const SWEEP_PAGE: usize = 1000;
const SWEEP_PAUSE_MAX: Duration = Duration::from_secs(3600);

/// As it is stored, in JSON.
#[derive(Clone, Serialize, Deserialize)]
struct Home {
    member: Name,
    /// Unix nanoseconds.
    expires: u64,
}

pub struct Question {
    pub application: String,
    pub job: Job,
    pub rehome: bool,
    pub explain: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum RouteError {
    #[error("{0}")]
    NoMember(NoMember),
    #[error(transparent)]
    Store(StoreError),
    #[error("the stored home cannot be read; rehome the application to replace it")]
    Unreadable,
    #[error("other callers keep moving this application's home")]
    Contended,
    #[error("the router is stopping")]
    Stopped,
}

type Answer = Result<pb::RouteResponse, RouteError>;

struct Caller {
    question: Question,
    attempts: u32,
    answer: oneshot::Sender<Answer>,
}

impl Caller {
    fn answer(self, answer: Answer) {
        // It may have given up.
        self.answer.send(answer).ok();
    }
}

/// Works for as long as a clone of it lives.
#[derive(Clone)]
pub struct Homes(mpsc::Sender<Caller>);

impl Homes {
    pub fn start(store: Backend, members: Arc<Members>) -> Self {
        let (callers, mut waiting) = mpsc::channel(GROUP_MAX);
        let keeper = Keeper { store, members };
        tokio::spawn(async move {
            let serve = async {
                let mut group = Vec::new();
                while !group.is_empty() || waiting.recv_many(&mut group, GROUP_MAX).await > 0 {
                    group = keeper.settle(group).await;
                }
            };
            tokio::select! { () = serve => {}, () = keeper.sweep_forever() => {} }
        });
        Self(callers)
    }

    /// The home is durable once this returns it.
    pub async fn route(&self, question: Question) -> Answer {
        let (answer, answered) = oneshot::channel();
        let caller = Caller { question, attempts: 0, answer };
        self.0.send(caller).await.map_err(|_| RouteError::Stopped)?;
        answered.await.map_err(|_| RouteError::Stopped)?
    }
}

struct Keeper {
    store: Backend,
    members: Arc<Members>,
}

impl Keeper {
    /// One read and one commit. Returns the callers who need another round.
    async fn settle(&self, mut group: Vec<Caller>) -> Vec<Caller> {
        group.retain(|caller| !caller.answer.is_closed());
        let key = |caller: &Caller| [PREFIX, &caller.question.application].concat();
        let entries = match self.store.get(group.iter().map(key).collect()).await {
            Ok(entries) => entries,
            Err(error) => {
                group.into_iter().for_each(|c| c.answer(Err(RouteError::Store(error.clone()))));
                return Vec::new();
            }
        };
        let (mut again, mut writers, mut batches) = (Vec::new(), Vec::new(), Vec::new());
        let (now, mut written) = (wall_time(), HashSet::default());
        for (caller, entry) in group.into_iter().zip(entries) {
            let key = key(&caller);
            if written.contains(&key) {
                again.push(caller);
                continue;
            }
            match self.decide(now, &caller.question, entry.as_ref()) {
                Ok((response, Some(home))) => {
                    let value = serde_json::to_vec(&home).expect("text and a number are JSON");
                    written.insert(key.clone());
                    batches.push(Batch::swap(key, entry.map(|entry| entry.version), Some(value)));
                    writers.push((caller, response, home.expires));
                }
                decided => caller.answer(decided.map(|(response, _)| response)),
            }
        }
        if batches.is_empty() {
            return again;
        }
        let outcomes = self.store.commit_each(batches).await;
        for (index, (mut caller, response, expires)) in writers.into_iter().enumerate() {
            caller.attempts += 1;
            match outcomes.as_ref().map(|versions| versions[index].is_some()) {
                Ok(true) => {
                    caller.answer(Ok(pb::RouteResponse { expires_at: nanos(expires), ..response }))
                }
                Ok(false) if caller.attempts < ATTEMPTS_MAX => again.push(caller),
                Ok(false) => caller.answer(Err(RouteError::Contended)),
                // A home that could not be renewed still holds.
                Err(_) if response.kept => caller.answer(Ok(response)),
                Err(error) => caller.answer(Err(RouteError::Store(error.clone()))),
            }
        }
        again
    }

    /// The answer, and what must be stored before it is given.
    fn decide(
        &self,
        now: Time,
        question: &Question,
        entry: Option<&Entry>,
    ) -> Result<(pb::RouteResponse, Option<Home>), RouteError> {
        let stored = entry.filter(|_| !question.rehome).map(read).transpose()?;
        let (mut router, clock) = self.members.router();
        let ttl = router.settings().home_ttl;
        // Another router of a shared store may have a member that this one's file lacks so far.
        let is_listed = |home: &Home| router.find(&home.member).is_some();
        let kept = stored
            .filter(|home| now.0 < home.expires && (is_listed(home) || self.store.is_shared()));
        let is_foreign = kept.as_ref().is_some_and(|home| !is_listed(home));
        let verdicts = question.explain.then(|| router.verdicts(clock, &question.job));
        let member = match &kept {
            Some(home) => home.member.clone(),
            None => {
                let chosen = router.route(clock, &question.job).map_err(RouteError::NoMember)?;
                router.name(chosen).clone()
            }
        };
        let own = verdicts.iter().flatten().find(|verdict| verdict.name == member);
        let reason = own.map(|own| match kept {
            Some(_) if own.eligible => "it is the application's home".to_owned(),
            Some(_) => format!("it is the application's home, although {}", own.reason),
            None => format!("by the {} policy: {}", router.settings().policy.as_str(), own.reason),
        });
        let response = pb::RouteResponse {
            member: member.to_string(),
            kept: kept.is_some(),
            expires_at: kept.as_ref().map_or(0, |home| nanos(home.expires)),
            reason: match is_foreign && question.explain {
                true => "it is the application's home, although this router's file lacks it".into(),
                false => reason.unwrap_or_default(),
            },
            members: verdicts.unwrap_or_default(),
        };
        // With a tenth to spare, most who ask again need no write.
        // Only a router that has the member renews a home, so that of one which has left runs out.
        let is_due = kept.is_none_or(|home| !is_foreign && home.expires < (now + ttl).0);
        Ok((response, is_due.then(|| Home { member, expires: (now + ttl + ttl / 10).0 })))
    }

    async fn sweep_forever(&self) {
        loop {
            if let Err(error) = self.sweep().await {
                tracing::warn!("cannot remove expired homes: {error}");
            }
            let ttl = self.members.router().0.settings().home_ttl;
            tokio::time::sleep(ttl.min(SWEEP_PAUSE_MAX)).await;
        }
    }

    /// Only saves room: an expired home does not count, whether or not it is still stored.
    async fn sweep(&self) -> Result<(), StoreError> {
        let mut after = None;
        loop {
            let page = self.store.scan(PREFIX, after.as_deref(), SWEEP_PAGE).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after = Some(last.key.clone());
            let now = wall_time();
            let expired =
                page.into_iter().filter(|e| read(e).is_ok_and(|home| home.expires <= now.0));
            let deletions: Vec<_> =
                expired.map(|e| Batch::swap(e.key, Some(e.version), None)).collect();
            if !deletions.is_empty() {
                self.store.commit_each(deletions).await?;
            }
        }
    }
}

fn read(entry: &Entry) -> Result<Home, RouteError> {
    serde_json::from_slice(&entry.value).map_err(|_| RouteError::Unreadable)
}

/// Homes outlive the process and are shared, so they go by the calendar.
fn wall_time() -> Time {
    Time(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn nanos(time: u64) -> i64 {
    time.try_into().unwrap_or(i64::MAX)
}
