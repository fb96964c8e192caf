//! The embedded store's file.

use std::fs;
use std::path::Path;

use allot::proto::admin::RolloutState as State;
use allot::store::*;
use allot_harness::samples::*;
use allot_harness::*;

use crate::suite::{FIXTURE, create};

/// The bytes of a store that was closed, and of one whose process was killed.
async fn closed_and_killed(path: &Path) -> [Vec<u8>; 2] {
    let store = RolloutStore::open(Embedded::open(path).unwrap().into()).await.unwrap();
    create(&store, summary("needle", State::RollingForward)).await.unwrap();
    let killed = fs::read(path).unwrap();
    drop(store);
    [fs::read(path).unwrap(), killed]
}

#[track_caller]
fn assert_refused_and_left(path: &Path, bytes: &[u8], words: &str) {
    fs::write(path, bytes).unwrap();
    let refusal = Embedded::open(path).err().expect("it is opened").to_string();
    assert!(refusal.contains(words) && refusal.contains("left as it is"), "{refusal}");
    assert!(fs::read(path).unwrap() == bytes, "it was changed");
}

#[tokio::test]
async fn a_damaged_file_is_refused_and_left_as_it_is() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("rollouts.redb");
    for whole in closed_and_killed(&path).await {
        let mut flipped = whole.clone();
        for at in (0..whole.len()).filter(|at| whole[*at..].starts_with(b"needle")) {
            flipped[at] ^= 1;
        }
        let blank_start = [&[0; 512], &whole[512..]].concat();
        for bytes in
            [&flipped, &blank_start, &whole[..5000], &whole[..100], b"some other file\n", b""]
        {
            assert_refused_and_left(&path, bytes, "is damaged");
        }
        fs::write(&path, &whole).unwrap();
        let store = RolloutStore::open(Embedded::open(&path).unwrap().into()).await.unwrap();
        assert!(store.cached("needle").is_some());
    }
}

#[tokio::test]
async fn a_later_format_is_refused_and_left_as_it_is() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("rollouts.redb");
    fs::write(&path, FIXTURE).unwrap();
    let database = redb::Database::open(&path).unwrap();
    let transaction = database.begin_write().unwrap();
    transaction
        .open_table(redb::TableDefinition::<&str, u64>::new("meta"))
        .unwrap()
        .insert("format", 2)
        .unwrap();
    transaction.commit().unwrap();
    let killed = fs::read(&path).unwrap();
    drop(database);
    for bytes in [fs::read(&path).unwrap(), killed] {
        assert_refused_and_left(&path, &bytes, "has format 2, and this release reads up to 1");
    }

    let mut server = Process::spawn(serve_command().arg("--data-dir").arg(directory.path()));
    server.log.containing("rollouts.redb has format 2").await;
    assert!(!server.exit().await.success());
}

#[tokio::test]
async fn half_a_new_file_does_not_count() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("rollouts.new"), &FIXTURE[..300]).unwrap();
    Embedded::in_directory(Some(directory.path()), "rollouts").unwrap();
    let names = fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().file_name());
    assert!(names.eq(["rollouts.redb"]));
}

#[test]
fn a_long_history_is_dropped_without_recursion() {
    let mut log = Log::from(Vec::new());
    (0..500_000).for_each(|item| log.append(vec![item]));
    assert!(log.after(499_998).eq(&[499_998, 499_999]));
}
