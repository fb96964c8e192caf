//! Past use, controls and accounts, in either backend.

use std::collections::BTreeMap;
use std::time::Duration;

use allot::engine::{Account, Control, PastUsage, Target, Time};
use allot::store::*;

fn account(user: &str) -> PastUsage {
    PastUsage {
        partition: "default".into(),
        queue: "root.a".into(),
        user: user.into(),
        share: 0.25,
        half_life: Duration::from_secs(7 * 86_400),
        at: Time::from_unix_seconds(1_800_000_000),
    }
}

async fn put(backend: &Backend, key: &str, value: &[u8]) {
    backend.commit(Batch::swap(key.into(), None, Some(value.into()))).await.unwrap().unwrap();
}

pub async fn past_use_comes_back_and_each_save_replaces_the_last(backend: Backend) {
    let many: Vec<_> = (0..20_000).map(|number| account(&format!("user \"{number}\""))).collect();
    for usage in [&many[..], &many[..3], &[]] {
        let (mut store, _) = Shelf::<PastUsage>::open(backend.clone()).await.unwrap();
        store.save(&"a/b".into(), usage).await.unwrap();
        store.save(&"a".into(), &many[..1]).await.unwrap();
        let (_, stored) = Shelf::<PastUsage>::open(backend.clone()).await.unwrap();
        assert!(stored.get("a/b").map_or(&[][..], |it| it) == usage, "{} accounts", usage.len());
        assert_eq!(stored["a"], many[..1]);
    }
    assert_eq!(backend.scan("usage/", None, usize::MAX).await.unwrap().len(), 1);
}

const DAY: Duration = Duration::from_secs(86_400);
const NOON: Time = Time(1_800_014_400_000_000_000);

fn core_seconds(user: &str, seconds: f64) -> Account {
    let used = [("vcore".into(), seconds)].into();
    Account { queue: "root.a".into(), user: user.into(), used, ..Account::default() }
}

async fn total(store: &AccountStore, since: Time) -> f64 {
    let mut total = 0.0;
    store.visit(&"rm".into(), since, |it| total += it.used["vcore"]).await.unwrap();
    total
}

pub async fn accounts_add_up_over_restarts_and_are_pruned_by_age(backend: Backend) {
    let many: Vec<_> = (0..250).map(|it| core_seconds(&format!("user-{it}"), 2.0)).collect();
    let (shim, open) = ("rm".into(), async || AccountStore::open(backend.clone()).await.unwrap());
    for day in [0, 0, 1, 40] {
        let mut store = open().await;
        store.add(&shim, NOON + DAY * day, &many);
        let unsaved = total(&store, Time(0)).await;
        store.save(&shim).await.unwrap();
        store.save(&shim).await.unwrap();
        assert_eq!(total(&store, Time(0)).await, unsaved);
    }
    let (mut store, now) = (open().await, NOON + DAY * 40);
    assert_eq!(store.shims().collect::<Vec<_>>(), [(&shim, now)]);
    assert_eq!(total(&store, Time(0)).await, 2000.0);
    assert_eq!(total(&store, NOON + DAY).await, 1000.0);
    store.prune(now, DAY * 39).await.unwrap();
    assert_eq!(total(&open().await, Time(0)).await, 1000.0);
    store.prune(now + DAY * 40, DAY * 39).await.unwrap();
    assert_eq!(backend.scan("accounts/", None, usize::MAX).await.unwrap().len(), 0);
}

pub async fn the_samples_of_records_are_read_and_damage_is_refused(backend: Backend) {
    let sample: BTreeMap<String, serde_json::Value> =
        serde_json::from_str(include_str!("format-1-records.json")).unwrap();
    for (key, value) in &sample {
        put(&backend, key, value.to_string().as_bytes()).await;
    }
    assert_eq!(Shelf::<PastUsage>::open(backend.clone()).await.unwrap().1["rm"], [account("ann")]);
    let control = Shelf::<Control>::open(backend.clone()).await.unwrap().1["rm"][0].clone();
    assert_eq!(control.target, Target::Application("train".into()));
    assert_eq!((control.held.unwrap().by, control.priority.unwrap().0), ("ops".into(), 7));
    assert_eq!(total(&AccountStore::open(backend.clone()).await.unwrap(), NOON).await, 7200.0);
    put(&backend, "usage/0/0/1", b"{").await;
    assert!(matches!(Shelf::<PastUsage>::open(backend).await, Err(StoreError::Damaged { .. })));
}
