//! What every backend must do.

use std::time::Duration;

use allot::proto::admin::{self as pb, RolloutState as State};
use allot::store::*;
use allot_harness::samples::*;

pub const FIXTURE: &[u8] = include_bytes!("format-1.redb");

async fn open(backend: &Backend) -> RolloutStore {
    RolloutStore::open(backend.clone()).await.unwrap()
}

pub async fn create(store: &RolloutStore, summary: pb::RolloutSummary) -> Result<()> {
    store.create(plan(2, 2), layout(1, 0), change(summary, 0..0)).await.map(drop)
}

async fn fetch(store: &RolloutStore, key: &str) -> pb::Rollout {
    store.fetch(key).await.unwrap().unwrap().to_message()
}

async fn everything(backend: &Backend) -> Vec<Entry> {
    backend.scan("rollouts/", None, usize::MAX).await.unwrap()
}

fn keys(store: &RolloutStore, filter: &Filter) -> String {
    Vec::from_iter(store.list(filter, None, usize::MAX).0.into_iter().map(|it| it.key)).join(" ")
}

async fn write(backend: &Backend, write: Write) {
    backend.commit(Batch { expects: Vec::new(), writes: vec![write] }).await.unwrap().unwrap();
}

pub async fn batches_win_or_lose_alone(backend: Backend) {
    let put =
        |key: &str, expected, value: &str| Batch::swap(key.into(), expected, Some(value.into()));
    let batches = (0..300).map(|index| put(&format!("k{}", index % 200), None, &index.to_string()));
    let outcomes = backend
        .commit_each(batches.chain([put("new", None, "a"), put("new", None, "b")]).collect())
        .await
        .unwrap();
    assert!(
        outcomes.iter().map(Option::is_some).eq((0..302).map(|index| index < 200 || index == 300))
    );

    let found = backend.get(["k7", "none", "new", "k7"].map(String::from).into()).await.unwrap();
    let values = found.iter().map(|entry| entry.as_ref().map(|entry| &*entry.value));
    assert!(values.eq([Some(&b"7"[..]), None, Some(b"a"), Some(b"7")]));
    let first = outcomes[7];
    assert_eq!(found[0].as_ref().map(|entry| entry.version), first);
    assert!(backend.commit(Batch::swap("k7".into(), first, None)).await.unwrap().is_some());
    assert!(backend.commit(put("k7", None, "again")).await.unwrap() > first);
    assert_eq!(backend.commit(put("k7", first, "late")).await.unwrap(), None);
}

pub async fn scans_are_paged_and_stay_under_their_prefix(backend: Backend) {
    for key in ["a", "a/1", "a/2", "a/ü", "a0"] {
        write(&backend, Write::Put(key.into(), Vec::new())).await;
    }
    let scan = async |prefix, after, limit| {
        Vec::from_iter(
            backend.scan(prefix, after, limit).await.unwrap().into_iter().map(|it| it.key),
        )
    };
    assert_eq!(scan("a/", None, 2).await, ["a/1", "a/2"]);
    assert_eq!(scan("a/", Some("a/2"), 2).await, ["a/ü"]);
    assert_eq!(scan("a/", None, 0).await, [""; 0]);
    write(&backend, Write::DeletePrefix("a/".into())).await;
    assert_eq!(scan("a", None, 9).await, ["a", "a0"]);
}

pub async fn a_rollout_comes_back_as_it_was_written(backend: Backend) {
    let (store, key) = (open(&backend).await, "a/key with ü");
    create(&store, summary(key, State::RollingForward)).await.unwrap();
    for step in 0..40 {
        let state = if step == 39 { State::RolledForward } else { State::RollingForward };
        store.append(change(summary(key, state), step * 7..step * 7 + 7)).await.unwrap();
        assert_eq!(fetch(&open(&backend).await, key).await, fetch(&store, key).await);
    }
    let whole = fetch(&open(&backend).await, key).await;
    assert_eq!((whole.plan, whole.previous), (Some(plan(2, 2)), Some(layout(1, 0))));
    assert_eq!((whole.summary, whole.events.len()), (Some(summary(key, State::RolledForward)), 41));
    assert!(whole.instance_events.into_iter().eq((0..280).map(instance_event)));
    assert!(store.fetch("a").await.unwrap().is_none());
}

pub async fn a_fetched_rollout_does_not_change(backend: Backend) {
    let store = open(&backend).await;
    create(&store, summary("k", State::RollingForward)).await.unwrap();
    let before = store.append(change(summary("k", State::RollingForward), 0..3)).await.unwrap();
    let after = store.append(change(summary("k", State::Aborted), 3..5)).await.unwrap();
    assert_eq!((before.instance_events.len(), before.summary.state()), (3, State::RollingForward));
    for seen in 0..7 {
        assert!(after.instance_events.after(seen).cloned().eq((seen..5).map(instance_event)));
    }
}

pub async fn records_may_be_larger_than_one_request(backend: Backend) {
    let (store, mut large) = (open(&backend).await, plan(1000, 10_000));
    large.metadata.insert("large".into(), "x".repeat(5 << 20));
    store
        .create(large.clone(), layout(1, 0), change(summary("k", State::RollingForward), 0..0))
        .await
        .unwrap();
    store.append(change(summary("k", State::RolledForward), 0..60_000)).await.unwrap();
    let whole = fetch(&open(&backend).await, "k").await;
    assert!(
        whole.plan == Some(large)
            && whole.instance_events.into_iter().eq((0..60_000).map(instance_event))
    );
    assert_eq!(store.delete_all().await, Ok(1));
    assert_eq!(everything(&backend).await, []);
}

pub async fn a_stale_writer_is_refused_and_can_catch_up(backend: Backend) {
    let (store, conflict) = (open(&backend).await, Err(StoreError::Conflict("k".into())));
    create(&store, summary("k", State::RollingForward)).await.unwrap();
    assert_eq!(create(&store, summary("k", State::Aborted)).await, conflict);
    let stale = open(&backend).await;
    store.append(change(summary("k", State::ForwardPaused), 0..200)).await.unwrap();
    assert_eq!(
        stale.append(change(summary("k", State::Aborted), 500..700)).await.map(drop),
        conflict
    );
    assert_eq!(stale.refresh("k").await.unwrap().unwrap().to_message(), fetch(&store, "k").await);
    stale.append(change(summary("k", State::Aborted), 200..201)).await.unwrap();
}

pub async fn lists_are_filtered_and_paged(backend: Backend) {
    let store = open(&backend).await;
    for index in 0..7 {
        let state = [State::RolledForward, State::Failed, State::BackPaused][index % 3];
        let (application, user) =
            (["web", "db"][index % 2].into(), ["ann", "bob"][index / 4].into());
        create(
            &store,
            pb::RolloutSummary { application, user, ..summary(&index.to_string(), state) },
        )
        .await
        .unwrap();
    }
    let store = open(&backend).await;
    assert_eq!(keys(&store, &Filter { application: "db".into(), ..Default::default() }), "5 3 1");
    assert_eq!(
        keys(
            &store,
            &Filter { user: "bob".into(), application: "web".into(), ..Default::default() }
        ),
        "6 4"
    );
    assert_eq!(
        keys(
            &store,
            &Filter { states: vec![State::Failed, State::BackPaused], ..Default::default() }
        ),
        "5 4 2 1"
    );
    assert_eq!(keys(&store, &Filter { shim: "other".into(), ..Default::default() }), "");

    // What comes or goes between two pages does not shift them.
    let (first, next) = store.list(&Filter::default(), None, 3);
    create(&store, summary("7", State::Failed)).await.unwrap();
    store.delete(vec!["3".into(), "6".into()]).await.unwrap();
    let (second, end) = store.list(&Filter::default(), next, 3);
    assert_eq!(
        (String::from_iter(first.into_iter().chain(second).map(|it| it.key)), end),
        ("654210".into(), None)
    );
}

pub async fn history_is_pruned_by_count_and_age(backend: Backend) {
    let store = open(&backend).await;
    for (key, application, state, changed_at) in [
        ("active", "web", State::ForwardPaused, 0),
        ("old", "db", State::Failed, 10),
        ("third", "web", State::Aborted, 90),
        ("second", "web", State::RolledBack, 90),
        ("other", "db", State::RolledBack, 90),
        ("first", "web", State::RolledForward, 90),
    ] {
        create(
            &store,
            pb::RolloutSummary {
                application: application.into(),
                changed_at,
                ..summary(key, state)
            },
        )
        .await
        .unwrap();
    }
    assert_eq!(
        store.prune(100, Retention { per_application: 2, age: Duration::from_nanos(50) }).await,
        Ok(2)
    );
    assert_eq!(keys(&open(&backend).await, &Filter::default()), "first other second active");
}

pub async fn one_or_all_are_deleted_without_a_trace(backend: Backend) {
    let store = open(&backend).await;
    for key in ["k", "k/1", "k1"] {
        create(&store, summary(key, State::Aborted)).await.unwrap();
    }
    assert_eq!(store.delete(vec!["k".into(), "none".into()]).await, Ok(1));
    assert!(store.fetch("k").await.unwrap().is_none());
    assert_eq!(fetch(&open(&backend).await, "k/1").await.plan, Some(plan(2, 2)));
    assert_eq!(store.delete_all().await, Ok(2));
    assert_eq!(everything(&backend).await, []);
}

pub async fn what_an_unfinished_write_left_is_ignored(backend: Backend) {
    let store = open(&backend).await;
    create(&store, summary("k", State::RollingForward)).await.unwrap();
    let before = fetch(&store, "k").await;
    let part = |number: u32| {
        Write::Put(format!("rollouts/parts/{number:020}/{:010}", 1), b"left over".into())
    };
    // A part ahead of its head, and the first write of a rollout: a head with only its number, 2.
    for left in [part(1), part(2), Write::Put("rollouts/heads/unborn".into(), vec![0x10, 2])] {
        write(&backend, left).await;
    }
    let store = open(&backend).await;
    assert_eq!((fetch(&store, "k").await, keys(&store, &Filter::default())), (before, "k".into()));
    store.append(change(summary("k", State::Aborted), 0..9)).await.unwrap();
    assert_eq!(fetch(&open(&backend).await, "k").await.instance_events.len(), 9);
    assert_eq!(everything(&backend).await.len(), 2);
}

pub async fn damaged_records_are_refused_and_left(backend: Backend) {
    let store = open(&backend).await;
    store
        .create(plan(1, 1000), layout(1, 0), change(summary("k", State::RollingForward), 0..0))
        .await
        .unwrap();
    for damage in [
        Write::DeletePrefix("rollouts/parts/".into()),
        Write::Put("rollouts/heads/k".into(), b"\xff\xff".into()),
    ] {
        write(&backend, damage).await;
        let before = everything(&backend).await;
        let refusal = RolloutStore::open(backend.clone()).await.err().unwrap().to_string();
        assert!(refusal.contains("is damaged (rollout \"k\""), "{refusal}");
        assert_eq!(everything(&backend).await, before);
    }
}

/// Every later release must pass this with the file as it is. Both backends hold the same entries.
pub async fn the_fixture_of_format_1_is_read(backend: Backend) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("rollouts.redb");
    std::fs::write(&path, FIXTURE).unwrap();
    for entry in everything(&Embedded::open(&path).unwrap().into()).await {
        write(&backend, Write::Put(entry.key, entry.value)).await;
    }
    let store = open(&backend).await;
    let found = [fetch(&store, "ended").await, fetch(&store, "active").await];
    let wanted: [pb::Rollout; 2] = serde_json::from_str(include_str!("format-1.json")).unwrap();
    assert_eq!(found, wanted);
}
