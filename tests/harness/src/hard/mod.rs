//! Clusters that are hard to schedule on. Tests count the engine's steps on them, and
//! benchmarks time a server.

mod backlogs;
mod build;
mod labels;
mod lingering;
mod local;
mod preemption;
pub mod production;
pub mod random;
mod reservations;
mod stage;

pub use build::{add, queue_file, remove};
pub use local::Local;
pub use stage::{Cluster, Figure, Form, Measure, Outcome, Stage};

/// A cluster, and the events that are measured on it. All its counts grow with its nodes.
pub struct Case {
    pub name: &'static str,
    pub play: fn(&mut Stage),
    /// Whether it has labels or constraints whose memory is of interest.
    pub is_constrained: bool,
}

macro_rules! cases {
    ($($room:ident::$name:ident $is_constrained:literal,)+) => {
        pub const CASES: &[Case] = &[$(
            Case { name: stringify!($name), play: $room::$name, is_constrained: $is_constrained },
        )+];
    };
}

cases! {
    reservations::queues_wait_for_gpus false,
    reservations::large_backlog false,
    reservations::labelled_backlog false,
    reservations::many_reservations false,
    reservations::reservation_at_a_max false,
    reservations::many_may_not_borrow false,
    reservations::users_at_their_limit false,
    reservations::queues_wait_for_a_model false,
    reservations::queues_wait_at_the_gate false,
    preemption::gangs_wait_for_racks false,
    preemption::no_victim_helps false,
    preemption::victims_too_young false,
    preemption::many_queues_find_no_victims false,
    preemption::burst false,
    preemption::burst_with_anti_affinity true,
    preemption::burst_among_priorities false,
    preemption::burst_below_guarantees false,
    preemption::burst_at_a_max false,
    preemption::burst_at_user_limits false,
    preemption::gang_preempts_gangs false,
    preemption::rack_gangs_preempt false,
    preemption::long_searches false,
    lingering::victims_linger false,
    lingering::victims_of_small_services_linger true,
    lingering::victims_of_a_vast_service_linger true,
    lingering::victims_of_a_spread_linger true,
    lingering::victims_of_a_second_round_linger true,
    lingering::victims_of_gangs_linger false,
    lingering::victims_linger_at_a_max false,
    labels::independent_labels true,
    labels::labels_and_sizes true,
    labels::spread_by_host true,
    labels::spread_by_zone true,
    labels::anti_affinity_terms true,
    labels::vast_services true,
    labels::preferences true,
    labels::pools true,
    backlogs::many_sizes false,
    backlogs::fair_applications false,
    backlogs::changes_to_a_crowd false,
    backlogs::vast_application false,
}
