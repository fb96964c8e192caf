//! Picks devices for all of a pod's claims on one node, with backtracking.

use std::rc::Rc;

use super::Expressions;
use super::inventory::{Device, Use};
use super::shape::{Alternative, Shape};

/// Devices tried in one search. Past it, the claims are taken not to fit.
const STEPS_MAX: usize = 20_000;
/// The most that a claim's status can list.
const DEVICES_MAX: usize = 32;

#[derive(Clone, Debug)]
pub struct Pick {
    pub(super) request: usize,
    pub(super) alternative: usize,
    /// Its place among the node's devices.
    pub(super) device: usize,
    pub(super) taken: Use,
}

/// The devices that an alternative matches, with what it would take of each.
type Candidates = Vec<(usize, Use)>;

pub struct Search<'a> {
    pub(super) shape: &'a Shape,
    pub(super) devices: &'a [Rc<Device>],
    /// By request and alternative.
    pub(super) candidates: Vec<Vec<Candidates>>,
    /// Why a device that matches is given to nobody.
    pub(super) flaw: Option<String>,
    /// Requests with a choice keep their order, which says who chooses first. The others
    /// follow with the pickiest first, so that a broad one does not take its device.
    order: Vec<usize>,
}

struct Attempt<'a> {
    used: &'a [Vec<Use>],
    picks: Vec<Pick>,
    steps: usize,
}

impl<'a> Search<'a> {
    /// Fails if a selector does.
    pub fn new(
        shape: &'a Shape,
        devices: &'a [Rc<Device>],
        expressions: &Expressions,
    ) -> Result<Self, String> {
        let mut flaw = None;
        let mut matching = |wanted: &Alternative| {
            let (mut found, mut lacks_one) = (Candidates::new(), false);
            for (place, device) in devices.iter().enumerate() {
                if expressions.select(&wanted.selectors, device)?
                    && let Some(taken) = device.use_for(&wanted.capacity)
                {
                    match &device.flaw {
                        Some(it) => {
                            (flaw, lacks_one) = (Some(format!("device {} {it}", device.id)), true)
                        }
                        None => found.push((place, taken)),
                    }
                }
            }
            Ok(if lacks_one && wanted.count.is_none() { Vec::new() } else { found })
        };
        let requests = shape.requests.iter();
        let candidates = requests.map(|it| it.alternatives.iter().map(&mut matching).collect());
        let candidates = candidates.collect::<Result<Vec<Vec<_>>, String>>()?;
        let mut order: Vec<_> = (0..candidates.len()).collect();
        order.sort_by_key(|at| if let [only] = &candidates[*at][..] { only.len() + 1 } else { 0 });
        Ok(Self { shape, devices, candidates, flaw, order })
    }

    /// `used` has what others take of each device.
    pub fn run(&self, used: &[Vec<Use>]) -> Option<Vec<Pick>> {
        let mut attempt = Attempt { used, picks: Vec::new(), steps: 0 };
        self.serve(&mut attempt, 0).then_some(())?;
        attempt.picks.sort_by_key(|it| it.request);
        Some(attempt.picks)
    }

    /// Serves the requests from this place in `order` on.
    fn serve(&self, attempt: &mut Attempt, turn: usize) -> bool {
        let Some(&request) = self.order.get(turn) else { return true };
        let claim = self.shape.requests[request].claim;
        let held = attempt.picks.iter().filter(|it| self.shape.requests[it.request].claim == claim);
        let room = DEVICES_MAX.saturating_sub(held.count());
        self.candidates[request].iter().enumerate().any(|(alternative, candidates)| {
            let wanted = self.shape.requests[request].alternatives[alternative].count;
            let count = wanted.unwrap_or(candidates.len());
            let picks = candidates.iter().cloned();
            let picks = picks.map(|(device, taken)| Pick { request, alternative, device, taken });
            let mut free: Vec<_> = picks.filter(|it| self.has_room(attempt, it)).collect();
            // A share takes the tightest gap, as in the core's own count.
            free.sort_by_cached_key(|it| -self.weight(it.device, &attempt.used[it.device]));
            (1..=room).contains(&count) && self.take(attempt, turn, &free, count)
        })
    }

    /// Takes `count` of `free`, and goes on to the next request.
    fn take(&self, attempt: &mut Attempt, turn: usize, free: &[Pick], count: usize) -> bool {
        if count == 0 {
            return self.serve(attempt, turn + 1);
        }
        for (place, pick) in free.iter().enumerate().take((free.len() + 1).saturating_sub(count)) {
            attempt.steps += 1;
            if attempt.steps > STEPS_MAX {
                return false;
            }
            if self.keeps_rules(&attempt.picks, pick) {
                attempt.picks.push(pick.clone());
                if self.take(attempt, turn, &free[place + 1..], count - 1) {
                    return true;
                }
                attempt.picks.pop();
            }
        }
        false
    }

    fn has_room(&self, attempt: &Attempt, pick: &Pick) -> bool {
        let own = attempt.picks.iter().filter(|it| it.device == pick.device).chain([pick]);
        let uses = attempt.used[pick.device].iter().chain(own.map(|it| &it.taken));
        self.devices[pick.device].holds(uses)
    }

    fn keeps_rules(&self, earlier: &[Pick], pick: &Pick) -> bool {
        self.wanted(pick).rules.iter().all(|place| {
            let rule = &self.shape.rules[*place];
            let value = |of: &Pick| self.devices[of.device].attribute(&rule.attribute);
            let mut peers = earlier.iter().filter(|it| self.wanted(it).rules.contains(place));
            value(pick).is_some() && peers.all(|it| (value(it) != value(pick)) == rule.is_distinct)
        })
    }

    pub(super) fn wanted(&self, by: &Pick) -> &Alternative {
        &self.shape.requests[by.request].alternatives[by.alternative]
    }

    pub(super) fn weight(&self, device: usize, uses: &[Use]) -> i64 {
        uses.iter().map(|it| self.devices[device].weight(it)).sum()
    }
}
