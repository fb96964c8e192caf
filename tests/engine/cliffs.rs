//! The steps for one event do not grow with the cluster or the backlog.

use allot_harness::hard::random::{self, Mix};
use allot_harness::hard::*;

use crate::harness::Seeds;

/// From 100 to 800 nodes, a logarithm grows 1.45 times, and one of a logarithm's worth 2.1 times.
const GROWTH: f64 = 2.5;
/// Two clusters of one mix differ in chance states, such as whether a reservation has room to
/// lend. Those cost a bounded number of steps, of which this is about the most.
const CHANCE: f64 = 30_000.0;

fn figures(nodes: usize, play: &dyn Fn(&mut Stage)) -> Vec<Figure> {
    let mut cluster = Local::with_short_turns();
    let mut stage = Stage::new(&mut cluster, nodes, Form::Hard);
    play(&mut stage);
    stage.figures
}

/// What has grown too fast between two sizes.
fn cliffs(sizes: [usize; 2], chance: f64, play: &dyn Fn(&mut Stage)) -> Vec<String> {
    let [small, large] = sizes.map(|nodes| figures(nodes, play));
    assert!(small.iter().any(|it| it.value > 0.0), "no steps were counted");
    let judge = |(small, large): (Figure, Figure)| {
        let most = match small.measure {
            Measure::StallForReading => {
                GROWTH * small.value.max(chance) * (sizes[1] / sizes[0]) as f64
            }
            _ => GROWTH * small.value + chance,
        };
        let text = || format!("{}: {:.0}, then {:.0}", small.event, small.value, large.value);
        (large.value > most).then(text)
    };
    small.into_iter().zip(large).filter_map(judge).collect()
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only debug builds count steps")]
fn the_known_hard_cases_have_no_cliffs() {
    let of_case = |case: &Case| (case.name, cliffs([100, 400], CHANCE / 10.0, &case.play));
    let found: Vec<_> = CASES.iter().map(of_case).filter(|it| !it.1.is_empty()).collect();
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only debug builds count steps")]
fn random_hard_clusters_have_no_cliffs() {
    Seeds { steps: 3 }.run(|seed| {
        assert_no_cliffs(&[seed]);
        1
    });
}

fn assert_no_cliffs(seeds: &[u64]) {
    for mix in seeds.iter().copied().map(Mix::new) {
        let found = cliffs([100, 800], CHANCE, &|stage| random::play(stage, &mix));
        assert!(found.is_empty(), "{mix:?}: {found:#?}");
    }
}

/// In turn: priorities that are not round, beside reservations and at the gate, claimants of
/// changing priority, services that their peers shut out, gangs under many guarantees, gangs that
/// want a rack, whole nodes that guarantees keep from being cleared, minimums that lack a little of a
/// lesser resource, many priorities just below a reservation's, ports that are taken wherever there
/// is room, claims in leaves that each have a `max`, proxies that are replaced while they stand
/// in two lines, and preemptors that linger under a `max` and under quotas for models.
#[test]
#[cfg_attr(not(debug_assertions), ignore = "only debug builds count steps")]
fn mixes_that_are_hard_to_park_in_classes_have_no_cliffs() {
    assert_no_cliffs(&[494, 330, 149, 269, 210, 349, 1018, 1176, 1291, 27, 1558, 1029, 291, 252]);
}

/// In turn: refused borrowers, a vast service whose peers change, one release that many classes
/// would fit, and work above a guarantee in two models of GPU.
#[test]
#[cfg_attr(not(debug_assertions), ignore = "only debug builds count steps")]
fn mixes_in_which_one_event_concerns_many_classes_have_no_cliffs() {
    assert_no_cliffs(&[628, 1810, 2351, 3960]);
}

/// In turn: a search in slices under a limit, a spread beside host ports, and users far above
/// their limits.
#[test]
#[cfg_attr(not(debug_assertions), ignore = "only debug builds count steps")]
fn mixes_with_long_searches_for_victims_have_no_cliffs() {
    assert_no_cliffs(&[1603, 1993, 3792]);
}

#[test]
fn the_production_workload_stays_full_and_preempts() {
    let mut cluster = Local::default();
    let mut workload =
        production::Production::start(&mut cluster, 700, production::Load::Preemption);
    for _ in 0..10 {
        assert!(workload.round(&mut cluster) >= 800);
        workload.note(cluster.pass(std::time::Duration::from_millis(400)));
    }
    let partition = &cluster.engine.partitions()[0];
    let cores = [&partition.allocated, &partition.capacity].map(|it| it.get("vcore").unwrap());
    assert!(cores[0] * 100 >= cores[1] * 92, "{cores:?}");
    assert!(workload.evictions > 0 && partition.pending_asks > 2000);
    assert_eq!(cluster.engine.audit(), [""; 0]);
}

/// With no command in between, the size of a slice changes no decision.
#[test]
fn slices_of_any_size_decide_alike() {
    Seeds { steps: 4 }.run(|seed| {
        let [whole, sliced] = [usize::MAX, 1].map(|slice| {
            let mut cluster = Local::with_short_turns().recording(slice);
            random::play(&mut Stage::new(&mut cluster, 80, Form::Hard), &Mix::new(seed));
            assert_eq!(cluster.engine.audit(), [""; 0]);
            cluster.transcript.unwrap()
        });
        assert!(whole.len() > 100 && whole == sliced);
        1
    });
}
