//! Stands in for the shim of the work that an engine has: that work ends when it is expected to,
//! releases are confirmed at once, and what was lost asks again.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;

use crate::engine::{AskSpec, Command, Decision, Engine, Release, Termination, Time};
use crate::resource::Name;

/// Ends the key of the member that stands in for a placeholder which nothing replaces.
const MEMBER: &str = "\0member";

/// An application and a key.
pub(super) type Key = (Name, Name);

/// One stay on a node.
pub struct Stay {
    pub spec: AskSpec,
    pub start: Time,
    /// `None` if nothing tells when. `SchedulingFailed` is that its node was lost.
    pub end: Option<(Time, Termination)>,
}

pub struct Tenants {
    /// The engine as it was. Run times come from here, so no guess is learnt from.
    known: Rc<Engine>,
    partition: Name,
    /// The chance that work ends sooner than it does here. With `None` nothing ends.
    odds: Option<f64>,
    /// Since when each runs, and its entry in `ends`.
    running: HashMap<Key, (Time, Option<(Time, u64)>)>,
    ends: BTreeMap<(Time, u64), Key>,
    serial: u64,
    placeholders: Vec<Key>,
    commands: Vec<Command>,
    /// Whether any run time depends on the odds.
    pub(super) has_spread: bool,
    /// Those that are over, if they are wanted.
    stays: Option<Vec<Stay>>,
}

impl Tenants {
    /// `known` has one partition.
    pub fn new(known: Rc<Engine>, now: Time, odds: Option<f64>) -> Self {
        let partition = known.partitions().pop().map(|it| it.name).unwrap_or_default();
        let (running, ends, serial, placeholders, commands, has_spread, stays) = Default::default();
        let mut tenants = Self {
            known: known.clone(),
            partition,
            odds,
            running,
            ends,
            serial,
            placeholders,
            commands,
            has_spread,
            stays,
        };
        for it in known.standings() {
            let key = (it.application.clone(), it.key.clone());
            match (it.releasing, it.since) {
                (Some(termination), _) => tenants.give_up(key, termination, false),
                (None, Some(_)) if it.is_placeholder => tenants.placeholders.push(key),
                (None, Some(since)) => tenants.start(key, since, now),
                (None, None) => {}
            }
        }
        tenants
    }

    pub fn keeping_stays(self) -> Self {
        Self { stays: Some(Vec::new()), ..self }
    }

    pub fn has(&self, application: &str) -> bool {
        self.known.has_application(application)
    }

    pub fn next_end(&self) -> Option<Time> {
        self.ends.first_key_value().map(|((end, _), _)| *end)
    }

    /// How many run with no end in sight.
    pub fn endless(&self) -> usize {
        self.running.len() - self.ends.len()
    }

    /// Ends the work whose time is up. Returns its applications.
    pub fn advance(&mut self, engine: &mut Engine, now: Time) -> Vec<Name> {
        let mut ended = Vec::new();
        while let Some(entry) = self.ends.first_entry().filter(|entry| entry.key().0 <= now) {
            let key @ (id, _) = &entry.remove();
            self.stop(key, now, Termination::Stopped);
            engine.handle(now, self.release_of(key.clone(), Termination::Stopped));
            if engine.is_idle(id) {
                let (partition, id) = (self.partition.clone(), id.clone());
                engine.handle(now, Command::RemoveApplication { partition, id });
            }
            ended.push(id.clone());
        }
        ended
    }

    pub fn react(&mut self, now: Time, decision: &Decision) {
        match decision {
            Decision::Allocated(new) if new.waited.is_some() => {
                let key = (new.application.clone(), new.key.clone());
                if new.flags.placeholder {
                    self.placeholders.push(key)
                } else {
                    self.start(key, now, now)
                }
            }
            Decision::Released(Release { application, key, termination, .. }) => {
                let key = (application.clone(), key.clone());
                // Its own ends are no longer running here, so this one has gone with its node.
                let ending = if *termination == Termination::Stopped {
                    Termination::SchedulingFailed
                } else {
                    *termination
                };
                let was_running = self.stop(&key, now, ending);
                self.give_up(key, *termination, was_running);
            }
            _ => {}
        }
    }

    /// Sends what it has to say. Returns whether there was anything.
    pub fn tell(&mut self, engine: &mut Engine, now: Time) -> bool {
        let has_any = !self.commands.is_empty();
        self.commands.drain(..).for_each(|command| engine.handle(now, command));
        has_any
    }

    /// At rest, a placeholder that nothing has replaced gets a member like itself.
    pub fn use_placeholders(&mut self, engine: &Engine) {
        for (application, key) in std::mem::take(&mut self.placeholders) {
            let standing = engine.standing(&application, &key);
            if standing.is_some_and(|it| it.since.is_some() && it.releasing.is_none()) {
                let member = self.spec_of(&(application, format!("{key}{MEMBER}").into()));
                self.commands.extend(member.map(Command::Ask));
            }
        }
    }

    /// With those that still run.
    pub fn into_stays(mut self) -> Vec<Stay> {
        let open = self.running.iter();
        let open = open.filter_map(|(key, (start, _))| {
            Some(Stay { spec: self.spec_of(key)?, start: *start, end: None })
        });
        let mut open: Vec<_> = open.collect();
        open.sort_by(|a, b| {
            (&a.spec.application, &a.spec.key).cmp(&(&b.spec.application, &b.spec.key))
        });
        self.stays.take().into_iter().flatten().chain(open).collect()
    }

    fn spec_of(&self, (application, key): &Key) -> Option<AskSpec> {
        let placeholder = key.strip_suffix(MEMBER);
        let mut spec = self.known.ask_again(application, placeholder.unwrap_or(key))?;
        spec.flags.placeholder &= placeholder.is_none();
        Some(AskSpec { key: key.clone(), ..spec })
    }

    fn start(&mut self, key: Key, since: Time, now: Time) {
        let (application, asked) = (&key.0, key.1.strip_suffix(MEMBER).unwrap_or(&key.1));
        let length = |odds| self.known.run_time(application, asked, now.since(since), odds);
        let expected = self.odds.and_then(length);
        self.has_spread = self.has_spread || expected != self.odds.and_then(|it| length(it / 2.0));
        self.serial += 1;
        let end = expected.map(|length| (since + length, self.serial));
        self.ends.extend(end.map(|end| (end, key.clone())));
        self.running.insert(key, (since, end));
    }

    fn stop(&mut self, key: &Key, now: Time, termination: Termination) -> bool {
        let Some((start, end)) = self.running.remove(key) else { return false };
        end.map(|end| self.ends.remove(&end));
        let spec = self.stays.as_ref().and_then(|_| self.spec_of(key));
        if let Some((stays, spec)) = self.stays.as_mut().zip(spec) {
            stays.push(Stay { spec, start, end: Some((now, termination)) });
        }
        true
    }

    /// Confirms a release, and asks again for what was evicted or has gone with its node.
    fn give_up(&mut self, key: Key, termination: Termination, was_running: bool) {
        let again = match termination {
            Termination::Preempted => self.spec_of(&key),
            Termination::Stopped if was_running => self.spec_of(&key),
            _ => None,
        };
        if termination != Termination::Stopped {
            self.commands.push(self.release_of(key, termination));
        }
        self.commands.extend(again.map(Command::Ask));
    }

    fn release_of(&self, (application, key): Key, termination: Termination) -> Command {
        let (partition, message) = (self.partition.clone(), Name::default());
        Command::Release(Release { partition, application, key, termination, message })
    }
}
