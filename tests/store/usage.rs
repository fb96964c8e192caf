//! Past use, in either backend.

use std::time::Duration;

use allot::engine::{PastUsage, Time};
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
        let (mut store, _) = UsageStore::open(backend.clone()).await.unwrap();
        store.save(&"a/b".into(), usage).await.unwrap();
        store.save(&"a".into(), &many[..1]).await.unwrap();
        let (_, stored) = UsageStore::open(backend.clone()).await.unwrap();
        assert!(stored.get("a/b").map_or(&[][..], |it| it) == usage, "{} accounts", usage.len());
        assert_eq!(stored["a"], many[..1]);
    }
    assert_eq!(backend.scan("usage/", None, usize::MAX).await.unwrap().len(), 1);
}

pub async fn the_sample_of_past_use_is_read_and_damage_is_refused(backend: Backend) {
    put(&backend, "usage/0/0/0", include_bytes!("format-1-usage.json")).await;
    assert_eq!(UsageStore::open(backend.clone()).await.unwrap().1["rm"], [account("ann")]);
    put(&backend, "usage/0/0/1", b"{").await;
    assert!(matches!(UsageStore::open(backend).await, Err(StoreError::Damaged { .. })));
}
