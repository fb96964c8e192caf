//! A model shim drives the engine through random histories that mix every
//! feature, and checks the invariants from its own books after each step.

mod books;
mod controls;
mod guarantees;
mod preemptions;
mod shim;
mod snapshots;
mod waiting;

use std::collections::BTreeMap;

use shim::Shim;

use crate::harness::Seeds;

/// How often each event, reason and check came up.
type Coverage = BTreeMap<&'static str, u64>;

#[test]
fn the_invariants_hold_and_all_work_ends() {
    let mut coverage = Coverage::new();
    Seeds { steps: 100_000 }.run(|seed| {
        let mut shim = Shim::new(seed);
        shim.live();
        for (name, count) in shim.books.coverage {
            *coverage.entry(name).or_default() += count;
        }
        shim.steps
    });
    println!("{coverage:#?}");

    let events = allot::engine::EventKind::ALL.iter().map(|kind| kind.as_str());
    let reasons = allot::engine::ReasonKind::ALL[2..].iter().map(|kind| kind.as_str());
    let mut missed: Vec<_> = events
        .chain(reasons)
        .chain(preemptions::CHECKS)
        .chain(guarantees::CHECKS)
        .chain([books::RETURNED])
        .collect();
    // The first is about a running allocation, and `controls` reaches the others.
    let elsewhere = ["no_place", "held", "hold_released", "priority_set", "moved", "killed"];
    missed.retain(|name| !coverage.contains_key(name) && !elsewhere.contains(name));
    assert!(Seeds::replaying() || missed.is_empty(), "never reached: {missed:?}");
}

/// Then a few nodes are enough for long work, shared searches, and searches that are cut short.
#[test]
fn the_invariants_hold_with_the_shortest_turns() {
    Seeds { steps: 30_000 }.run(live_in_short_turns);
    // A preemptor that its peers let in, while covered work goes first.
    live_in_short_turns(21_050_706);
}

fn live_in_short_turns(seed: u64) -> u64 {
    let mut shim = Shim::new(seed);
    shim.engine.set_turn(1);
    shim.live();
    shim.steps
}

/// Rare turns that a short run does not reach, such as a claim at one gate by work that another holds.
#[test]
fn rare_histories_keep_every_invariant() {
    [
        425, 2638, 2811, 3004, 4507, 5940, 6806, 6949, 8048, 21_992, 103_513, 201_204, 202_293,
        202_857, 204_532,
    ]
    .into_iter()
    .for_each(|seed| {
        let mut dice = crate::model::random::Dice::new(seed, true);
        dice.extras = None;
        Shim::with(dice).live();
    });
    // With rollouts and topology, such as a preferred label that spans zones.
    [
        110_621, 310_009, 350_348, 501_572, 1_080_110, 2_030_325, 2_050_698, 7_030_490, 7_160_316,
        7_210_071, 7_440_539, 7_470_586, 8_051_206, 10_071_532, 10_210_654, 11_111_164, 11_190_890,
        11_241_519, 12_011_528, 17_051_450, 18_011_230, 21_002_760,
    ]
    .into_iter()
    .for_each(|seed| Shim::new(seed).live());
}

#[test]
fn the_same_seed_gives_the_same_decisions() {
    Seeds { steps: 10_000 }.run(|seed| {
        let [first, second] = [(); 2].map(|()| {
            let mut shim = Shim::new(seed);
            shim.transcript = Some(Vec::new());
            shim.live();
            shim
        });
        let (steps, first, second) =
            (first.steps, first.transcript.unwrap(), second.transcript.unwrap());
        first.iter().zip(&second).for_each(|(first, second)| assert_eq!(first, second));
        assert_eq!(first.len(), second.len());
        steps
    });
}

#[test]
fn a_clone_decides_as_the_original_does() {
    Seeds { steps: 10_000 }.run(|seed| {
        let (mut shim, step) = (Shim::new(seed), fastrand::Rng::with_seed(seed).u64(1..100));
        shim.clones_at = Some(step);
        shim.live();
        shim.steps.saturating_sub(step)
    });
}
