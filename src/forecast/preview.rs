//! What another queue file would do to the work that is there.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::LIKELY;
use super::run::{Budget, Run};
use crate::config::Config;
use crate::engine::{Command, Engine, Event, Time};
use crate::resource::Name;

#[derive(Default)]
pub struct Preview {
    /// Applications that would start without anything ending, and do not now.
    pub started: Vec<Name>,
    /// The evictions that only the new file would make.
    pub evictions: Vec<Event>,
    /// Applications whose leaf would be gone or a parent.
    pub homeless: Vec<Name>,
    /// By leaf, before and after.
    pub waits: BTreeMap<Name, [QueueWaits; 2]>,
    /// The leaf of each application that is named here.
    pub queues: BTreeMap<Name, Name>,
    /// A run was cut short, so this leaves some out.
    pub is_partial: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct QueueWaits {
    pub waiting: u64,
    /// Those of them with a start in sight, and how long from now they wait in all.
    pub starting: u64,
    pub total: Duration,
}

/// `engine` is a copy with one partition.
pub fn preview(engine: Engine, now: Time, config: Arc<Config>, budget: Budget) -> Preview {
    let (partition, mut changed) = (engine.partitions().pop(), engine.clone());
    changed.handle(now, Command::Reconfigure(config));
    // The new file may have brought the other partitions back.
    partition.into_iter().for_each(|it| _ = changed.keep_only(&it.name));
    let engines = [engine, changed].map(Rc::new);
    let runs = |odds| engines.each_ref().map(|engine| Run::new(engine, now, odds, None, budget));
    let ([still, moved], likely) = (runs(None), runs(Some(LIKELY)));

    let victim = |event: &Event| (event.subject.application.clone(), event.subject.key.clone());
    let mut seen: BTreeSet<_> = still.evictions.iter().map(victim).collect();
    let starts_more = |(key, start): (&(Name, Name), &Option<_>)| {
        (start.is_some() && matches!(still.asks.get(key), Some(None))).then(|| key.0.clone())
    };
    let started: BTreeSet<Name> = moved.asks.iter().filter_map(starts_more).collect();
    let is_partial = [&still, &moved].into_iter().chain(&likely).any(|run| run.cut_at.is_some());
    let mut preview = Preview { is_partial, ..Preview::default() };
    let waiting: BTreeSet<&Name> = still.asks.keys().map(|(application, _)| application).collect();
    for ((id, queue, was_homeless), (.., is_homeless)) in engines[0].homes().zip(engines[1].homes())
    {
        preview.homeless.extend((is_homeless && !was_homeless).then(|| id.clone()));
        if started.contains(id) || is_homeless {
            preview.queues.insert(id.clone(), queue.clone());
        }
        if waiting.contains(id) {
            for (waits, run) in
                preview.waits.entry(queue.clone()).or_default().iter_mut().zip(&likely)
            {
                waits.waiting += 1;
                waits.starting += u64::from(run.start_of(id).is_some());
                waits.total += run.start_of(id).unwrap_or(now).since(now);
            }
        }
    }
    preview.homeless.sort();
    preview.evictions = moved.evictions.into_iter().filter(|it| seen.insert(victim(it))).collect();
    Preview { started: started.into_iter().collect(), ..preview }
}
