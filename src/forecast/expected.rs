//! When waiting work is expected to start: from runs with short, likely and long run times.

use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;

use super::LIKELY;
use super::run::{Budget, Run};
use crate::engine::{Engine, Time};
use crate::resource::Name;

/// The odds of the runs that give the ends of a range.
const RANGE: [f64; 2] = [0.1, 0.9];

const NO_WAY: Outlook = Outlook::Never("on this cluster with these queues");

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outlook {
    /// Without a `latest`, it may wait for work that has no end in sight.
    Range {
        earliest: Time,
        likely: Time,
        latest: Option<Time>,
    },
    /// The forecast reaches only this far.
    NotBefore(Time),
    Unknown(&'static str),
    Never(&'static str),
}

impl Outlook {
    /// The earliest, the likely and the latest start, as far as it has them.
    pub fn times(self) -> [Option<Time>; 3] {
        match self {
            Self::Range { earliest, likely, latest } => [Some(earliest), Some(likely), latest],
            Self::NotBefore(at) => [Some(at), None, None],
            Self::Unknown(_) | Self::Never(_) => [None; 3],
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Expected {
    pub outlook: Outlook,
    /// Applications whose end or eviction lets it start.
    pub waits_for: Vec<Name>,
}

pub struct Forecast {
    made_at: Time,
    /// The likely one first.
    runs: Vec<Run>,
    /// For each waiting application, what is said if it does not start.
    otherwise: HashMap<Name, Option<Outlook>>,
}

impl Forecast {
    /// `known` has one partition. With `only`, nothing is said of other applications.
    pub fn new(known: &Rc<Engine>, now: Time, only: Option<&str>, budget: Budget) -> Self {
        let likely = Run::new(known, now, Some(LIKELY), only, budget);
        let mut otherwise = HashMap::default();
        for (application, _) in likely.asks.keys() {
            otherwise.entry(application.clone()).or_insert_with(|| match () {
                () if known.is_recovering() => {
                    Some(Outlook::Unknown("its shim is replaying its state"))
                }
                () if known.is_held(application) => Some(Outlook::Unknown("it is on hold")),
                () => known.is_stuck(application).then_some(NO_WAY),
            });
        }
        let others = if likely.has_spread { &RANGE[..] } else { &[] };
        let others = others.iter().map(|odds| Run::new(known, now, Some(*odds), only, budget));
        Self { made_at: now, runs: [likely].into_iter().chain(others).collect(), otherwise }
    }

    pub(super) fn likely(&self) -> &Run {
        &self.runs[0]
    }

    /// When work that it expects to end has not, it is out of date.
    pub fn holds_until(&self) -> Option<Time> {
        self.likely().first_end
    }

    /// For an application's next start, or that of one ask.
    pub fn of(&self, application: &str, ask: Option<&str>) -> Expected {
        let start_in = |run: &Run| match ask {
            Some(ask) => Some(run.asks.get(&(application.into(), ask.into()))?.as_ref()?.at),
            None => run.start_of(application),
        };
        let (likely, starts) = (self.likely(), || self.runs.iter().map(start_in));
        let is_known = |ask: &str| likely.asks.contains_key(&(application.into(), ask.into()));
        let outlook = match (
            self.otherwise.get(application).filter(|_| ask.is_none_or(is_known)),
            start_in(likely),
        ) {
            (None, _) => {
                Outlook::Unknown("it had no waiting ask when the latest forecast was made")
            }
            (_, Some(likely)) => Outlook::Range {
                earliest: starts().flatten().fold(likely, Time::min),
                likely,
                latest: starts().try_fold(likely, |latest, it| Some(latest.max(it?))),
            },
            (Some(Some(outlook)), None) => *outlook,
            (Some(None), None) if likely.timed_out.contains(application) => {
                Outlook::Never("as its time will be up first")
            }
            (Some(None), None) => match likely.cut_at {
                Some(at) if at == self.made_at => Outlook::Unknown("the forecast ran out of time"),
                Some(at) => Outlook::NotBefore(starts().flatten().fold(at, Time::min)),
                None if likely.has_endless => {
                    Outlook::Unknown("the work in its way has no declared or known run time")
                }
                None => NO_WAY,
            },
        };
        let first =
            likely.applications.get(application).filter(|(at, _)| Some(*at) == start_in(likely));
        Expected {
            outlook,
            waits_for: first.map(|(_, causes)| causes.to_vec()).unwrap_or_default(),
        }
    }
}

/// Such as `90s` or `5h`.
pub fn span(length: Duration) -> String {
    let seconds = length.as_secs_f64();
    let units = [(86_400.0, 'd'), (3600.0, 'h'), (60.0, 'm')];
    // A little under two, since two hours that have just begun should not read as `120m`.
    let (size, unit) =
        units.into_iter().find(|(size, _)| seconds >= 1.95 * size).unwrap_or((1.0, 's'));
    format!("{:.0}{unit}", seconds / size)
}

impl Expected {
    /// Such as `in 4m to 12m`.
    pub fn summary(&self, now: Time) -> String {
        let from_now = |at: Time| span(at.since(now));
        match self.outlook {
            Outlook::Range { earliest, latest: Some(latest), .. } => {
                match [earliest, latest].map(from_now) {
                    [_, latest] if latest == "0s" => "now".to_owned(),
                    [earliest, latest] if earliest == latest => format!("in {latest}"),
                    [earliest, latest] => format!("in {earliest} to {latest}"),
                }
            }
            Outlook::Range { earliest: at, .. } | Outlook::NotBefore(at) => {
                format!("in {} or later", from_now(at))
            }
            Outlook::Unknown(why) => format!("not known, as {why}"),
            Outlook::Never(why) => format!("never, {why}"),
        }
    }
}
