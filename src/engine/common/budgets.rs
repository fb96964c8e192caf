//! Disruption budgets: how many more victims each allows.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use crate::resource::Name;

/// An application and an allocation key.
type Victim = (Name, Name);

#[derive(Clone, Default)]
pub(crate) struct Budgets(HashMap<Name, Budget>);

#[derive(Clone)]
struct Budget {
    reported: u32,
    /// The victims since that report. Earlier ones are the shim's to count.
    victims: HashSet<Victim>,
}

impl Budgets {
    /// `None` forgets the budget.
    pub fn report(&mut self, name: Name, allowed: Option<u32>) {
        match allowed {
            Some(reported) => self.0.insert(name, Budget { reported, victims: HashSet::default() }),
            None => self.0.remove(&name),
        };
    }

    /// `None` for a budget that the shim has not reported, which allows any number.
    pub fn left(&self, name: &Name) -> Option<u64> {
        let Budget { reported, victims } = self.0.get(name)?;
        Some(u64::from(*reported).saturating_sub(victims.len() as u64))
    }

    /// What each allows now.
    pub fn all(&self) -> BTreeMap<Name, u32> {
        let left = |name| self.left(name).and_then(|left| left.try_into().ok()).unwrap_or(0);
        self.0.keys().map(|name| (name.clone(), left(name))).collect()
    }

    pub fn spend(&mut self, names: &[Name], victim: &Victim) {
        for name in names {
            self.0.get_mut(name).map(|budget| budget.victims.insert(victim.clone()));
        }
    }

    pub fn refund(&mut self, names: &[Name], victim: &Victim) {
        for name in names {
            self.0.get_mut(name).map(|budget| budget.victims.remove(victim));
        }
    }
}
