//! The engine alone, with no network: `cargo bench --bench engine [FILTER]`.

#[path = "../common/mod.rs"]
mod common;
mod full_cluster;
mod ordering;
mod placement;
mod rig;

use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .nresamples(10_000)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(700));
    targets = ordering::applications, ordering::pending_asks, placement::equal_nodes,
        placement::mixed_nodes, full_cluster::gang, full_cluster::preemption,
        full_cluster::copy
}
criterion_main!(benches);
