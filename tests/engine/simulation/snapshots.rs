//! A snapshot from the middle of a history that has every feature.

use std::rc::Rc;

use allot::engine::{Engine, PageRequest, Time};
use allot::forecast::{Budget, LIKELY, Run, read_snapshot, write_snapshot};

use super::shim::Shim;
use crate::harness::Seeds;

/// Where each ask is, and when each application would next start if nothing more came.
fn fate(engine: Engine, now: Time) -> Vec<String> {
    let engine = Rc::new(engine);
    let run = Run::new(&engine, now, Some(LIKELY), None, Budget(None));
    let asks = engine.asks("", None, PageRequest::ALL).unwrap().items.into_iter();
    // An ask that was released before it ran is left out of a snapshot.
    let mut lines: Vec<_> = asks
        .filter(|it| it.placed.is_some() || it.releasing.is_none())
        .map(|it| {
            let start = run.start_of(&it.application).map(|at| at.since(now));
            let placed = it
                .placed
                .map(|(node, since)| (node, (!it.application.is_empty()).then_some(since)));
            format!("{} {placed:?} {:?} {:?} {start:?}", it.key, it.devices, it.releasing)
        })
        .collect();
    lines.sort();
    lines
}

#[test]
fn a_restored_engine_has_the_same_state_and_future() {
    Seeds { steps: 30_000 }.run(|seed| {
        let (mut engine, now, steps) = Shim::busy_engine(seed);
        engine.start_afresh();
        let mut file = Vec::new();
        write_snapshot(&engine.snapshot(now), &mut file).unwrap();
        let restored = Engine::restore(read_snapshot(&file[..]).unwrap()).unwrap();
        assert_eq!(restored.audit(), [""; 0]);
        // The settings of a queue that has left the file are not in a snapshot.
        if engine.queues("", PageRequest::ALL).unwrap().items.iter().any(|it| it.draining) {
            return steps;
        }
        let [original, restored] = [engine, restored].map(|it| fate(it, now));
        original
            .iter()
            .zip(&restored)
            .for_each(|(original, restored)| assert_eq!(original, restored));
        assert_eq!(original.len(), restored.len());
        steps
    });
}
