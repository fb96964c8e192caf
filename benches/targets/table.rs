//! The rows of the printed table.

use std::fmt;

pub const HEADER: &str = "| Measure | Figure | Target | Verdict |\n|---|---|---|---|";

pub struct Row {
    pub measure: String,
    pub figure: String,
    pub target: String,
    /// `None` for a figure that is only reported.
    pub met: Option<bool>,
}

impl Row {
    pub fn new(measure: &str, figure: String, target: &str, met: bool) -> Self {
        Self { measure: measure.to_owned(), figure, target: target.to_owned(), met: Some(met) }
    }

    /// Compares two costs in microseconds. Runs at the same index were made back to back.
    pub fn ratio(measure: &str, base: &[f64], other: &[f64], most: f64) -> Self {
        let ratio = median(other.iter().zip(base).map(|(other, base)| other / base));
        let (other, base) = (median(other.iter().copied()), median(base.iter().copied()));
        let figure = format!("{ratio:.2} times ({other:.2} µs against {base:.2} µs)");
        Self::new(measure, figure, &format!("at most {most} times"), ratio <= most)
    }
}

impl fmt::Display for Row {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = self.met.map_or("", |met| if met { "met" } else { "**missed**" });
        write!(out, "| {} | {} | {} | {verdict} |", self.measure, self.figure, self.target)
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut sorted: Vec<f64> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    (sorted[sorted.len() / 2] + sorted[(sorted.len() - 1) / 2]) / 2.0
}

/// `12345` as `12,345`.
pub fn grouped(number: f64) -> String {
    indicatif::HumanCount(number.round() as u64).to_string()
}
