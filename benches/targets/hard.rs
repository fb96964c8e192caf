//! Each hard case on 500 and 5,000 nodes, beside the same events on an easy cluster.

use allot_harness::hard::{CASES, Case, Figure, Form, Measure, Stage};
use anyhow::Result;

use crate::process::Program;
use crate::remote::{Remote, aside};
use crate::table::Row;

const LARGE: usize = 5000;

/// The figures, and the resident memory at the end.
fn play(case: &Case, nodes: usize, form: Form, rest: Option<usize>) -> Result<(Vec<Figure>, f64)> {
    let mut remote = Remote::start(Program::Allot)?;
    let mut stage = Stage::new(&mut remote, nodes, form);
    stage.rest = rest.unwrap_or(stage.rest);
    (case.play)(&mut stage);
    let figures = stage.figures;
    Ok((figures, remote.server.resident_bytes()?))
}

fn time(microseconds: f64) -> String {
    match microseconds {
        ..100.0 => format!("{microseconds:.1} µs"),
        _ => format!("{:.2} ms", microseconds / 1e3),
    }
}

fn rows_of(case: &Case, rest: usize) -> Result<Vec<Row>> {
    let (small, _) = play(case, 500, Form::Hard, None)?;
    let (large, memory) = play(case, LARGE, Form::Hard, Some(rest))?;
    let (easy, _) = play(case, LARGE, Form::Easy, None)?;
    let mut rows = Vec::new();
    for (small, Figure { event, measure, value }) in small.iter().zip(large) {
        let (name, growth) = (format!("`{}`: {event}", case.name), value / small.value);
        let against_easy = easy.iter().find(|it| it.event == event).map(|it| value / it.value);
        let grown = format!("{}: {growth:.1} times that on 500 nodes", time(value));
        rows.push(match (measure, against_easy) {
            (Measure::Rest, _) => {
                Row::new(&name, format!("{:.3}% of a core", value / 1e4), "under 0.1%", value < 1e3)
            }
            (Measure::Stall | Measure::StallForReading, _) => {
                Row::new(&name, format!("a task waits {}", time(value)), "20 ms", value <= 20e3)
            }
            (Measure::Event | Measure::Searches, Some(ratio)) => {
                let figure = format!("{grown}, {ratio:.1} times an easy cluster's");
                Row::new(&name, figure, "2 and 10 times", growth <= 2.0 && ratio <= 10.0)
            }
            _ => Row::new(&name, grown, "2 times", growth <= 2.0),
        });
    }
    if case.is_constrained {
        let ratio = memory / play(case, LARGE, Form::Plain, None)?.1;
        let figure =
            format!("{:.0} MiB: {ratio:.1} times that without labels", memory / f64::from(1 << 20));
        rows.push(Row::new(&format!("`{}`: Memory", case.name), figure, "2 times", ratio <= 2.0));
    }
    Ok(rows)
}

/// With no names, all cases.
pub fn rows(names: &[String], rest: usize) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for case in
        CASES.iter().filter(|it| names.is_empty() || names.iter().any(|name| name == it.name))
    {
        eprintln!("{}", case.name);
        rows.extend(aside(|| rows_of(case, rest)).map_err(|error| error.context(case.name))?);
    }
    Ok(rows)
}
