//! One suite for both backends, and what only one of them has.

mod etcd;
mod file;
mod records;
mod suite;

use allot::store::{Backend, Embedded, InEtcd};

mod checks {
    pub use crate::records::*;
    pub use crate::suite::*;
}

macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {
        mod in_a_file {
            use super::*;
            $(
                #[tokio::test]
                async fn $test() {
                    let directory = tempfile::tempdir().unwrap();
                    let file = Embedded::open(&directory.path().join("store.redb")).unwrap();
                    checks::$test(Backend::from(file)).await;
                }
            )+
        }

        mod in_etcd {
            use super::*;
            $(
                #[tokio::test]
                #[ignore = "needs etcd"]
                async fn $test() {
                    let server = allot_harness::rig::EtcdServer::start().await;
                    let etcd = InEtcd::open(server.client.clone(), "/test", None).await.unwrap();
                    checks::$test(Backend::from(etcd)).await;
                }
            )+
        }
    };
}

on_both!(
    batches_win_or_lose_alone,
    scans_are_paged_and_stay_under_their_prefix,
    a_rollout_comes_back_as_it_was_written,
    a_fetched_rollout_does_not_change,
    records_may_be_larger_than_one_request,
    a_stale_writer_is_refused_and_can_catch_up,
    lists_are_filtered_and_paged,
    history_is_pruned_by_count_and_age,
    one_or_all_are_deleted_without_a_trace,
    what_an_unfinished_write_left_is_ignored,
    damaged_records_are_refused_and_left,
    the_fixture_of_format_1_is_read,
    past_use_comes_back_and_each_save_replaces_the_last,
    the_samples_of_records_are_read_and_damage_is_refused,
    accounts_add_up_over_restarts_and_are_pruned_by_age,
);
