//! The search for a gang's nodes, beside an exhaustive one, on small clusters that it only just fits.

use std::collections::HashSet;
use std::time::Duration;

use allot::engine::*;
use fastrand::Rng;

use crate::harness::*;

/// Cores and GiB.
type Size = [i64; 2];

fn text([cores, memory]: Size) -> String {
    format!("vcore={cores},memory={memory}Gi")
}

struct Case {
    nodes: Vec<Size>,
    /// Each with its node. All are in one queue.
    running: Vec<(usize, Size)>,
    /// The cores that this queue is guaranteed.
    guaranteed: i64,
    members: Vec<Size>,
}

impl Case {
    fn random(rng: &mut Rng, shapes: usize, members: usize, victims: usize) -> Self {
        let shapes: Vec<Size> = (0..shapes).map(|_| [rng.i64(1..=8), rng.i64(1..=8)]).collect();
        let mut members: Vec<Size> = (0..members)
            .map(|at| shapes[if at < shapes.len() { at } else { rng.usize(..shapes.len()) }])
            .collect();
        members.sort_unstable();
        // The nodes are made to hold the members in one way, give or take a little.
        let mut nodes: Vec<Size> =
            (0..rng.usize(2..=5)).map(|_| [rng.i64(0..=2), rng.i64(0..=2)]).collect();
        for member in &members {
            let node = rng.usize(..nodes.len());
            nodes[node] = [0, 1].map(|kind| nodes[node][kind] + member[kind]);
        }
        nodes.iter_mut().for_each(|node| {
            *node = node.map(|it| (it - i64::from(rng.u32(..8) == 0) + victims as i64 / 2).max(1))
        });
        let (mut free, mut running) = (nodes.clone(), Vec::new());
        for _ in 0..victims {
            let (node, size) = (rng.usize(..nodes.len()), [rng.i64(1..=6), rng.i64(1..=6)]);
            if size[0] <= free[node][0] && size[1] <= free[node][1] {
                free[node] = [0, 1].map(|kind| free[node][kind] - size[kind]);
                running.push((node, size));
            }
        }
        let used = running.iter().map(|(_, size)| size[0]).sum();
        Self { nodes, running, guaranteed: if rng.bool() { rng.i64(0..=used) } else { 0 }, members }
    }

    /// Tries every set of victims that the guarantee allows, with the largest going last.
    fn fits(&self) -> bool {
        (0..1_u32 << self.running.len()).any(|set| {
            let (mut free, mut kept, mut largest) = (self.nodes.clone(), 0, None);
            for (index, (node, size)) in self.running.iter().enumerate() {
                if set >> index & 1 == 1 {
                    largest = largest.max(Some(size[0]));
                } else {
                    free[*node] = [0, 1].map(|kind| free[*node][kind] - size[kind]);
                    kept += size[0];
                }
            }
            largest.is_none_or(|last| kept + last > self.guaranteed)
                && packs(&self.members, free, &mut HashSet::new())
        })
    }

    fn is_placed(&self) -> bool {
        let lender = if self.guaranteed > 0 {
            format!("a guaranteed:{}", self.guaranteed)
        } else {
            "a".into()
        };
        let mut engine =
            Engine::new(config(&["root overcommit-factor:off", &lender, "b guaranteed:1000"]));
        let total = self.members.iter().fold([0, 0], |sum, it| [sum[0] + it[0], sum[1] + it[1]]);
        let mut commands: Vec<Command> =
            vec![app("a", "a").into(), app("g", "b").gang(&text(total)).into()];
        commands.extend(
            (0..)
                .zip(&self.nodes)
                .map(|(at, it): (u32, _)| node(&format!("n{at}"), &text(*it)).into()),
        );
        for (at, (node, size)) in self.running.iter().enumerate() {
            commands.push(ask(&format!("a/{at}"), &text(*size)).on(&format!("n{node}")).into());
        }
        for (at, size) in self.members.iter().enumerate() {
            commands.push(
                ask(&format!("g/{at}"), &text(*size)).placeholder(&text(*size)).preempts().into(),
            );
        }
        for seconds in [0, 30, 31] {
            let now = START + Duration::from_secs(seconds);
            commands.drain(..).for_each(|command| engine.handle(now, command));
            while engine.schedule(now, 1_000) {}
            commands.extend(engine.take_decisions().filter_map(|decision| match decision {
                Decision::Released(release) => Some(Command::Release(release)),
                _ => None,
            }));
        }
        engine.application("default", "g").unwrap().allocations > 0
    }
}

fn packs(members: &[Size], mut free: Vec<Size>, tried: &mut HashSet<(usize, Vec<Size>)>) -> bool {
    let Some((member, rest)) = members.split_last() else { return true };
    free.sort_unstable();
    let has_enough = |kind: usize| {
        members.iter().map(|it| it[kind]).sum::<i64>() <= free.iter().map(|it| it[kind]).sum()
    };
    has_enough(0)
        && has_enough(1)
        && tried.insert((members.len(), free.clone()))
        && (0..free.len()).any(|node| {
            let mut free = free.clone();
            free[node] = [0, 1].map(|kind| free[node][kind] - member[kind]);
            free[node].iter().all(|left| *left >= 0) && packs(rest, free, tried)
        })
}

fn small_gangs_are_placed_if_they_fit(victims: usize) {
    let mut outcomes = [0, 0];
    Seeds { steps: 400 }.run(|seed| {
        let rng = &mut Rng::with_seed(seed);
        let (shapes, members) = (rng.usize(1..=3), rng.usize(3..=16));
        let case = Case::random(rng, shapes, members, victims);
        let Case { nodes, running, guaranteed, members } = &case;
        let fits = case.fits();
        assert_eq!(
            case.is_placed(),
            fits,
            "{members:?} on {nodes:?}, with {running:?} and {guaranteed}"
        );
        outcomes[usize::from(fits)] += 1;
        1
    });
    assert!(
        Seeds::replaying() || outcomes.iter().all(|count| *count > 0),
        "too tame: {outcomes:?}"
    );
}

#[test]
fn a_small_gang_that_fits_is_placed() {
    small_gangs_are_placed_if_they_fit(0);
}

#[test]
fn a_small_gang_that_fits_with_victims_is_placed() {
    small_gangs_are_placed_if_they_fit(7);
}

/// With `--nocapture` it prints how often the bounded search misses.
#[test]
fn a_larger_gang_is_placed_only_if_it_fits() {
    let (mut fitting, mut missed) = (0, 0);
    Seeds { steps: 40 }.run(|seed| {
        let rng = &mut Rng::with_seed(seed);
        let (shapes, members) = (rng.usize(4..=6), rng.usize(14..=20));
        let case = Case::random(rng, shapes, members, 0);
        let (fits, is_placed) = (case.fits(), case.is_placed());
        assert!(fits || !is_placed);
        (fitting, missed) = (fitting + u32::from(fits), missed + u32::from(fits && !is_placed));
        1
    });
    println!("it missed {missed} of the {fitting} that fit");
}
