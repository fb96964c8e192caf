//! Prometheus's text format, for series that come and go with shims and queues.
//! The `metrics` crate cannot hold those: it drops a series after a fixed idle time, and these
//! must go as soon as their queue does.

use std::collections::BTreeMap;
use std::fmt::Write;

use metrics_exporter_prometheus::formatting::{
    sanitize_label_value, write_help_line, write_type_line,
};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The rank of a gauge that is shown for the last time.
const GONE: usize = usize::MAX;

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
    /// Where not all fit, the lower ranks are kept. 0 always is.
    rank: usize,
}

/// The series of one scrape.
#[derive(Default)]
pub struct Exposition {
    families: BTreeMap<Family, Vec<Sample>>,
    /// Of what is added next.
    pub rank: usize,
}

impl Exposition {
    pub fn add(&mut self, family: Family, labels: Labels, value: f64) {
        self.add_part(family, "", labels, value);
    }

    /// For the `_bucket`, `_sum` and `_count` of a histogram.
    pub fn add_part(&mut self, family: Family, suffix: &'static str, labels: Labels, value: f64) {
        self.families.entry(family).or_default().push(Sample {
            suffix,
            labels,
            value,
            rank: self.rank,
        });
    }

    /// A gauge that has gone since `previous` is shown once more, at zero. Whole ranks are left out
    /// for the series to stay within `most_bytes`. Returns how many were.
    pub fn write(
        &mut self,
        previous: &Self,
        most_bytes: usize,
        out: &mut String,
    ) -> Result<usize, std::fmt::Error> {
        for (family, before) in &previous.families {
            let samples = self.families.entry(*family).or_default();
            let live: foldhash::HashSet<_> = samples.iter().map(|now| &now.labels).collect();
            let gone = before.iter().filter(|it| {
                family.kind == Kind::Gauge && it.rank != GONE && !live.contains(&it.labels)
            });
            let gone: Vec<_> = gone
                .map(|it| Sample { suffix: "", labels: it.labels.clone(), value: 0.0, rank: GONE })
                .collect();
            samples.extend(gone);
        }
        let (last_rank, mut left_out) = (self.last_rank_within(most_bytes), 0);
        for (family, samples) in &mut self.families {
            left_out += samples.extract_if(.., |it| it.rank > last_rank).count();
            write_header(out, family.name, family.kind, family.help);
            for Sample { suffix, labels, value, .. } in samples {
                writeln!(out, "{}{suffix}{{{}}} {value}", family.name, labels.0)?;
            }
        }
        Ok(left_out)
    }

    fn last_rank_within(&self, most_bytes: usize) -> usize {
        let (mut by_rank, mut sum) = (BTreeMap::<usize, usize>::new(), 0);
        for (family, samples) in &self.families {
            for Sample { suffix, labels, value, rank } in samples {
                let text =
                    [family.name, suffix, &labels.0, "{} \n", &value.to_string()].map(str::len);
                *by_rank.entry(*rank).or_default() += text.iter().sum::<usize>();
            }
        }
        let fitting = by_rank.into_iter().take_while(|(_, bytes)| {
            sum += bytes;
            sum <= most_bytes
        });
        fitting.last().map_or(0, |(rank, _)| rank)
    }
}

macro_rules! families {
    ($($id:ident: $kind:ident $name:literal $help:literal,)+) => {
        $(const $id: Family = Family { name: $name, kind: $crate::serving::exposition::Kind::$kind, help: $help };)+
    };
}
pub(crate) use families;
