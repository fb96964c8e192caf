//! Prometheus's text format, for series that come and go with shims and queues.
//! The `metrics` crate cannot hold those: it drops a series after a fixed idle time, and these
//! must go as soon as their queue does.

use std::collections::BTreeMap;
use std::fmt::Write;

use metrics_exporter_prometheus::formatting::{
    sanitize_label_value, write_help_line, write_type_line,
};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Counter,
    Gauge,
    Histogram,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Family {
    pub name: &'static str,
    pub kind: Kind,
    pub help: &'static str,
}

/// Label pairs, as they stand between the braces.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Labels(pub String);

impl Labels {
    pub fn with(&self, key: &str, value: &str) -> Self {
        let comma = if self.0.is_empty() { "" } else { "," };
        // The library leaves a pair of backslashes as it is, so each is doubled first.
        let value = sanitize_label_value(&value.replace('\\', r"\\"));
        Self([&self.0, comma, key, "=\"", &value, "\""].concat())
    }
}

pub fn write_header(out: &mut String, name: &str, kind: Kind, help: &str) {
    let kind = match kind {
        Kind::Counter => "counter",
        Kind::Gauge => "gauge",
        Kind::Histogram => "histogram",
    };
    write_help_line(out, name, None, None, help);
    write_type_line(out, name, None, None, kind);
}

struct Sample {
    suffix: &'static str,
    labels: Labels,
    value: f64,
}

/// The series of one scrape.
#[derive(Default)]
pub struct Exposition(BTreeMap<Family, Vec<Sample>>);

impl Exposition {
    pub fn add(&mut self, family: Family, labels: Labels, value: f64) {
        self.add_part(family, "", labels, value);
    }

    /// For the `_bucket`, `_sum` and `_count` of a histogram.
    pub fn add_part(&mut self, family: Family, suffix: &'static str, labels: Labels, value: f64) {
        self.0.entry(family).or_default().push(Sample { suffix, labels, value });
    }

    /// A gauge that has gone since `previous` is shown once more, at zero.
    pub fn write(&mut self, previous: &Self, out: &mut String) -> std::fmt::Result {
        for family in previous.0.keys() {
            self.0.entry(*family).or_default();
        }
        for (family, samples) in &self.0 {
            write_header(out, family.name, family.kind, family.help);
            for Sample { suffix, labels, value } in samples {
                writeln!(out, "{}{suffix}{{{}}} {value}", family.name, labels.0)?;
            }
            if let Some(before) = previous.0.get(family).filter(|_| family.kind == Kind::Gauge) {
                let live: foldhash::HashSet<_> = samples.iter().map(|now| &now.labels).collect();
                for gone in before.iter().filter(|sample| !live.contains(&sample.labels)) {
                    writeln!(out, "{}{{{}}} 0", family.name, gone.labels.0)?;
                }
            }
        }
        Ok(())
    }
}
