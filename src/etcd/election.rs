//! The leader is the server whose lease holds the key `PREFIX/leader`.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use tokio_util::sync::CancellationToken;

use super::{Compare, Etcd, EtcdError, Lease, RequestOp, TxnRequest};

/// How often a standby looks, and how soon a failed renewal is tried again.
const RETRY: Duration = Duration::from_millis(250);
/// Each term takes so many epochs for itself, so that they rise whatever the clocks say.
const EPOCHS_PER_TERM: u64 = 1 << 24;

pub struct Election {
    pub etcd: Etcd,
    /// With no slash at its end.
    pub prefix: String,
    pub lease: Duration,
    /// Tells an operator who leads.
    pub candidate: String,
}

/// One unbroken time of leading.
pub struct Term {
    etcd: Etcd,
    key: String,
    /// At which the key was created.
    revision: i64,
    lease: Lease,
    /// Above those of every earlier term.
    pub epochs: Range<u64>,
    began: Instant,
    /// Nanoseconds after `began` until which no other server can lead. 0 once it has ended.
    safe_for: AtomicU64,
    ended: CancellationToken,
}

impl Election {
    /// Waits until this server leads, through any failure of etcd.
    pub async fn campaign(&self) -> Arc<Term> {
        let mut reported = None;
        loop {
            let state = match self.try_to_lead().await {
                Ok(Ok(term)) => {
                    let term = Arc::new(term);
                    tokio::spawn(Arc::clone(&term).keep());
                    return term;
                }
                Ok(Err(leader)) => Ok(leader),
                Err(error) => Err(error),
            };
            let summary = Some(state.as_ref().ok().cloned());
            if std::mem::replace(&mut reported, summary.clone()) != summary {
                match state {
                    Ok(leader) => tracing::info!(?leader, "standing by"),
                    Err(error) => tracing::warn!("cannot stand for election, trying on: {error}"),
                }
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    /// The term, or the name of the server that leads.
    async fn try_to_lead(&self) -> Result<Result<Term, String>, EtcdError> {
        let etcd = self.etcd.with_call_time(self.lease / 4);
        let [key, epoch_key] = ["leader", "epoch"].map(|name| format!("{}/{name}", self.prefix));
        if let Some(leader) = etcd.get(key.as_str()).await? {
            return Ok(Err(String::from_utf8_lossy(&leader.value).into_owned()));
        }
        let taken = etcd.get(epoch_key.as_str()).await?.unwrap_or_default();
        let taken_to = String::from_utf8_lossy(&taken.value).parse().unwrap_or(0);
        // A server without etcd counts in Unix microseconds, and one may have come before.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        let first: u64 = now.max(taken_to);
        let epochs = first..first.saturating_add(EPOCHS_PER_TERM);

        let began = Instant::now();
        let lease = etcd.grant(self.lease).await?;
        let claim = TxnRequest {
            compare: vec![
                Compare::absent(key.as_str()),
                Compare::modified_at(epoch_key.as_str(), taken.mod_revision),
            ],
            success: vec![
                RequestOp::put_leased(key.as_str(), self.candidate.as_str(), lease.id),
                RequestOp::put(epoch_key, epochs.end.to_string()),
            ],
            failure: vec![RequestOp::get(key.as_str())],
        };
        match etcd.txn(claim).await {
            Ok(claim) if claim.succeeded => Ok(Ok(Term {
                etcd,
                key,
                revision: claim.revision(),
                lease,
                epochs,
                began,
                safe_for: AtomicU64::new(nanos(safe_part(lease.ttl))),
                ended: CancellationToken::new(),
            })),
            lost => {
                // If the claim went through unheard, this frees the key. Else the lease runs out.
                etcd.revoke(lease.id).await.ok();
                let leader = lost?.into_found().next().unwrap_or_default();
                Ok(Err(String::from_utf8_lossy(&leader.value).into_owned()))
            }
        }
    }
}

/// Counted from before the request was sent. The rest allows for clocks that run apart.
fn safe_part(ttl: Duration) -> Duration {
    ttl - ttl / 5
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Term {
    /// Makes a transaction succeed only while etcd knows this term as the present one.
    pub fn fence(&self) -> Compare {
        Compare::created_at(self.key.as_str(), self.revision)
    }

    /// It reads the clock, so it is right even in a process that has just been woken.
    pub fn is_current(&self) -> bool {
        !self.time_left().is_zero()
    }

    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }

    /// Stops leading. The lease runs out, unless [`Self::resign`] follows.
    pub fn end(&self) {
        self.safe_for.store(0, Ordering::SeqCst);
        self.ended.cancel();
    }

    /// Stops leading, and lets a standby take over at once.
    pub(crate) async fn resign(&self) {
        self.end();
        if let Err(error) = self.etcd.revoke(self.lease.id).await {
            tracing::debug!("left the lease to run out: {error}");
        }
    }

    fn time_left(&self) -> Duration {
        let safe_for = Duration::from_nanos(self.safe_for.load(Ordering::SeqCst));
        safe_for.saturating_sub(self.began.elapsed())
    }

    async fn keep(self: Arc<Self>) {
        let mut pause = self.lease.ttl / 5;
        let mut failure = "this process did not run in time".to_owned();
        while self.is_current() {
            let renewal = async {
                tokio::time::sleep(pause).await;
                self.renew().await
            };
            match tokio::time::timeout(self.time_left(), renewal).await {
                Ok(Ok(true)) => pause = self.lease.ttl / 5,
                Ok(Ok(false)) => {
                    failure = "etcd no longer has it".into();
                    break;
                }
                Ok(Err(error)) => (pause, failure) = (RETRY, error.to_string()),
                Err(_) => break,
            }
        }
        if !self.ended.is_cancelled() {
            tracing::error!("stopped leading, since the lease was not renewed: {failure}");
        }
        self.end();
    }

    /// False if the lease or the key has gone.
    async fn renew(&self) -> Result<bool, EtcdError> {
        let sent = self.began.elapsed();
        let ttl = self.etcd.renew(self.lease.id).await?;
        // Deleting the key leaves its lease alive.
        let key = self.etcd.get(self.key.as_str()).await?;
        let held = !ttl.is_zero() && key.is_some_and(|key| key.create_revision == self.revision);
        // A term that has lapsed never comes back.
        let extend = |_| (held && self.is_current()).then(|| nanos(sent + safe_part(ttl)));
        Ok(self.safe_for.fetch_update(Ordering::SeqCst, Ordering::SeqCst, extend).is_ok())
    }
}
