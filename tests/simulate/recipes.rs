//! The queue files of `docs/recipes.md` do what it says.

use std::fs;

use crate::support::{Report, shipped, simulate};

const HOUR: f64 = 3600.0;

fn run(name: &str) -> Report {
    let queues = fs::read_to_string(shipped(&format!("{name}.queues.yaml"))).unwrap();
    assert!(
        include_str!("../../docs/recipes.md").contains(&queues),
        "the manual has another {name}"
    );
    let workload = shipped(&format!("{name}.yaml"));
    let report = simulate(&[], &[workload.to_str().unwrap(), "--baseline"]).unwrap();
    assert_eq!(report.warnings, "");
    report
}

/// When the jobs of a class started, in order: under the recipe, and in one shared queue.
fn starts(report: &Report, class: &str) -> [Vec<f64>; 2] {
    let mut starts = [Vec::new(), Vec::new()];
    for row in report.job_rows(&["class", "config", "start"]) {
        let cells = Vec::from_iter(row.split(' '));
        if cells[0] == class {
            starts[usize::from(cells[1] == "baseline")].push(cells[2].parse().unwrap());
        }
    }
    starts.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    starts
}

#[test]
fn a_team_takes_back_what_another_has_borrowed() {
    let report = run("borrowing");
    assert_eq!(starts(&report, "tuning"), [[HOUR + 30.0; 8], [8.0 * HOUR; 8]]);
    assert_eq!(report.figure("Preempted pods"), 8.0);
}

#[test]
fn production_goes_first_up_to_its_max() {
    let [recipe, shared] = starts(&run("production-first"), "release");
    assert_eq!(recipe, [vec![HOUR + 5.0; 6], vec![2.0 * HOUR + 5.0]].concat());
    assert_eq!(shared, [16.0 * HOUR; 7]);
}

#[test]
fn each_model_of_gpu_has_its_own_quota() {
    let report = run("gpu-models");
    assert_eq!(starts(&report, "train"), [[HOUR + 30.0], [8.0 * HOUR]]);
    assert_eq!(report.figure("Preempted pods"), 2.0);
}

#[test]
fn a_team_that_was_idle_catches_up() {
    let report = run("fair-week");
    let [recipe, shared] = starts(&report, "speech");
    // The cluster starts 96 jobs a day.
    let part = |from: f64, to: f64| {
        let within = recipe.iter().filter(|at| (from..to).contains(&(*at / 24.0 / HOUR)));
        within.count() as f64 / (96.0 * (to - from))
    };
    assert!((0.85..0.95).contains(&part(2.0, 4.0)), "{}", part(2.0, 4.0));
    assert!((0.45..0.55).contains(&part(4.0, 12.0)), "{}", part(4.0, 12.0));
    assert_eq!((shared[0], report.figure("Preempted pods")), (7.0 * 24.0 * HOUR, 0.0));
}
