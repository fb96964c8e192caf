//! One run of a copy of the engine, with no further arrivals.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::tenants::{Key, Tenants};
use crate::engine::{Decision, Engine, Event, EventKind, Termination, Time};
use crate::resource::Name;

const STEPS_PER_SLICE: usize = 512;
/// Nothing is said of what lies further ahead.
const HORIZON: Duration = Duration::from_secs(366 * 86_400);
/// How many of the applications whose end lets another start are named.
const CAUSES_KEPT: usize = 3;

/// How long one run may take. `None` is as long as it needs.
#[derive(Clone, Copy)]
pub struct Budget(pub Option<Duration>);

impl Budget {
    /// An answer takes up to four runs.
    pub const SERVER: Self = Self(Some(Duration::from_millis(400)));
}

pub(super) struct Start {
    pub at: Time,
    pub node: Name,
}

/// What became of the asks that waited.
#[derive(Default)]
pub struct Run {
    /// `None` for one that did not start.
    pub(super) asks: HashMap<Key, Option<Start>>,
    /// The first start of each application, and whose end or eviction it came after.
    pub(super) applications: HashMap<Name, (Time, Arc<[Name]>)>,
    pub(super) evictions: Vec<Event>,
    /// Applications whose time is up while they still wait.
    pub(super) timed_out: HashSet<Name>,
    pub(super) first_end: Option<Time>,
    /// How far it got, if its budget ran out.
    pub(super) cut_at: Option<Time>,
    /// Some work has no end in sight.
    pub(super) has_endless: bool,
    pub(super) has_spread: bool,
}

impl Run {
    /// Goes on until the waiting asks of `only`, or else all, have started. `odds` is the chance that
    /// work ends sooner than it does here, and with `None` nothing ends.
    pub fn new(
        known: &Rc<Engine>,
        mut now: Time,
        odds: Option<f64>,
        only: Option<&str>,
        Budget(budget): Budget,
    ) -> Self {
        let (mut engine, mut tenants) =
            (Engine::clone(known), Tenants::new(known.clone(), now, odds));
        let waiting = known.standings().filter(|it| it.since.is_none() && it.releasing.is_none());
        let waiting = waiting.filter(|it| only.is_none_or(|only| it.application == only));
        let asks = waiting.map(|it| ((it.application.clone(), it.key.clone()), None)).collect();
        let mut run = Self { asks, first_end: tenants.next_end(), ..Self::default() };
        let (mut left, mut causes) = (run.asks.len(), Arc::from([]));
        // Only from here, or a large cluster would spend it all on being copied.
        let (began, horizon) = (Instant::now(), now + HORIZON);
        'run: loop {
            tenants.tell(&mut engine, now);
            let has_more = engine.schedule(now, STEPS_PER_SLICE);
            for decision in engine.take_decisions() {
                let is_an_end = matches!(&decision, Decision::Event(it) if it.kind == EventKind::RunTimeExceeded);
                if is_an_end && odds.is_none() {
                    break 'run;
                }
                tenants.react(now, &decision);
                left -= usize::from(run.note(now, decision, &mut causes));
            }
            if budget.is_some_and(|budget| began.elapsed() > budget) {
                run.cut_at = Some(now);
                break;
            } else if tenants.tell(&mut engine, now) || has_more {
                continue;
            }
            tenants.use_placeholders(&engine);
            if tenants.tell(&mut engine, now) {
                continue;
            }
            let next = tenants.next_end().into_iter().chain(engine.next_deadline()).min();
            let Some(next) = next.filter(|next| left > 0 && *next < horizon) else { break };
            now = now.max(next);
            causes = first_few(tenants.advance(&mut engine, now));
        }
        run.has_endless = tenants.endless() > 0 || tenants.next_end().is_some();
        Self { has_spread: tenants.has_spread, ..run }
    }

    pub fn start_of(&self, application: &str) -> Option<Time> {
        self.applications.get(application).map(|(at, _)| *at)
    }

    /// Returns whether it is the first start of an ask that waited.
    fn note(&mut self, now: Time, decision: Decision, causes: &mut Arc<[Name]>) -> bool {
        match decision {
            Decision::Allocated(new) => {
                let Some(start @ None) = self.asks.get_mut(&(new.application.clone(), new.key))
                else {
                    return false;
                };
                *start = Some(Start { at: now, node: new.node });
                self.applications.entry(new.application).or_insert_with(|| (now, causes.clone()));
                return true;
            }
            Decision::Released(it) if it.termination == Termination::Timeout => {
                self.timed_out.insert(it.application);
            }
            Decision::Event(event) if event.kind == EventKind::Preempted => {
                let victim = event.subject.application.clone();
                *causes = first_few(causes.iter().cloned().chain([victim]));
                self.evictions.push(*event);
            }
            _ => {}
        }
        false
    }
}

fn first_few(names: impl IntoIterator<Item = Name>) -> Arc<[Name]> {
    let mut few = Vec::new();
    for name in names {
        if few.len() < CAUSES_KEPT && !few.contains(&name) {
            few.push(name);
        }
    }
    few.into()
}
