//! What a rollout is to do: its checks, and the spec of each instance before and after.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use prost::Message;

use crate::proto::admin as pb;

pub const MAX_INSTANCES: u32 = 100_000;
pub const PAYLOAD_BYTES: usize = 256 << 10;
pub const NAME_BYTES: usize = 1024;
const PLAN_BYTES: usize = 16 << 20;
const SPEC_BYTES: usize = 256 << 20;
const RESOURCE_KINDS: usize = 1024;
const MAX_FAILURES_PER_INSTANCE: u32 = 100;

const HEALTHY_FOR: Duration = Duration::from_secs(10);
const DEADLINE: Duration = Duration::from_secs(5 * 60);
const KEEP_PLACE: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(Invalid(format!($($message)+)));
        }
    };
}

pub fn check_length(what: &str, text: &str, most: usize) -> Result<(), Invalid> {
    require!(text.len() <= most, "{what} has {} bytes; the limit is {most}", text.len());
    Ok(())
}

pub fn check_spec(what: &str, spec: &pb::InstanceSpec) -> Result<(), Invalid> {
    check_length(&format!("the payload of {what}"), &spec.payload, PAYLOAD_BYTES)?;
    let kinds = spec.resources.len();
    require!(
        kinds <= RESOURCE_KINDS,
        "{what} has {kinds} resources; the limit is {RESOURCE_KINDS}"
    );
    for (name, amount) in &spec.resources {
        require!(!name.is_empty(), "{what} has a resource without a name");
        check_length(&format!("a resource's name in {what}"), name, NAME_BYTES)?;
        require!(*amount >= 0, "{what} has a negative amount of {name:?}: {amount}");
    }
    let is_something = kinds == 0 || spec.resources.values().any(|amount| *amount > 0);
    require!(is_something, "the resources of {what} are all zero");
    Ok(())
}

/// A spec whose parts may come from different ones.
#[derive(Clone, Copy)]
struct Spec<'a> {
    payload: &'a str,
    resources: &'a BTreeMap<String, i64>,
}

impl<'a> Spec<'a> {
    fn of(spec: &'a pb::InstanceSpec) -> Self {
        Self { payload: &spec.payload, resources: &spec.resources }
    }

    /// Takes what it leaves empty from `other`.
    fn or(self, other: &'a pb::InstanceSpec) -> Self {
        Self {
            payload: if self.payload.is_empty() { &other.payload } else { self.payload },
            resources: if self.resources.is_empty() { &other.resources } else { self.resources },
        }
    }

    /// Resources are compared only if both name some.
    fn is_same(self, other: Self) -> bool {
        let amounts = |spec: Self| spec.resources.iter().filter(|(_, amount)| **amount != 0);
        let is_unsized = self.resources.is_empty() || other.resources.is_empty();
        self.payload == other.payload && (is_unsized || amounts(self).eq(amounts(other)))
    }

    fn bytes(self) -> usize {
        self.payload.len() + self.resources.keys().map(|name| name.len() + 8).sum::<usize>()
    }
}

/// Disjoint ranges by their first instance, each with its last and a value.
struct Ranges<T>(BTreeMap<u32, (u32, T)>);

impl<T> Ranges<T> {
    fn get(&self, instance: u32) -> Option<&T> {
        let (_, (last, value)) = self.0.range(..=instance).next_back()?;
        (instance <= *last).then_some(value)
    }
}

fn check_range(what: &str, range: pb::InstanceRange, count: u32) -> Result<(), Invalid> {
    let pb::InstanceRange { first, last } = range;
    require!(first <= last, "the range {first}-{last} in {what} runs backwards");
    require!(last < count, "{what} names instance {last}, but there are only {count}, from 0");
    Ok(())
}

/// A checked layout.
struct Layout {
    count: u32,
    base: Arc<pb::InstanceSpec>,
    exceptions: Ranges<Option<Arc<pb::InstanceSpec>>>,
}

impl Layout {
    fn new(what: &str, layout: &pb::InstanceLayout, usual_count: u32) -> Result<Self, Invalid> {
        let count = layout.count.unwrap_or(usual_count);
        require!(
            count <= MAX_INSTANCES,
            "{what} has {count} instances; the limit is {MAX_INSTANCES}"
        );
        let bytes = layout.encoded_len();
        require!(bytes <= PLAN_BYTES, "{what} has {bytes} bytes; the limit is {PLAN_BYTES}");
        let checked = |what: &str, spec: &Option<pb::InstanceSpec>| {
            let spec = spec.clone().unwrap_or_default();
            check_spec(what, &spec).map(|()| Arc::new(spec))
        };
        let mut ranges: Vec<_> = layout.absent.iter().map(|range| (*range, None)).collect();
        for each in &layout.overrides {
            require!(each.spec.is_some(), "an override of {what} has no spec");
            require!(!each.instances.is_empty(), "an override of {what} names no instance");
            let spec = checked(&format!("an override of {what}"), &each.spec)?;
            ranges.extend(each.instances.iter().map(|range| (*range, Some(Arc::clone(&spec)))));
        }
        ranges.sort_by_key(|(range, _)| range.first);
        let (mut exceptions, overrides) =
            (Ranges(BTreeMap::new()), format!("an override of {what}"));
        for (range, spec) in ranges {
            check_range(&overrides, range, count)?;
            let first = range.first;
            require!(exceptions.get(first).is_none(), "{what} overrides instance {first} twice");
            exceptions.0.insert(first, (range.last, spec));
        }
        Ok(Self { count, base: checked(what, &layout.spec)?, exceptions })
    }

    fn spec(&self, instance: u32) -> Option<&pb::InstanceSpec> {
        let spec = self.exceptions.get(instance).map_or(Some(&*self.base), Option::as_deref);
        spec.filter(|_| instance < self.count)
    }
}

/// The shortest layout that gives each of these instances its spec.
pub fn layout_of(specs: &BTreeMap<u32, pb::InstanceSpec>) -> pb::InstanceLayout {
    let add = |ranges: &mut Vec<pb::InstanceRange>, instance: u32| match ranges.last_mut() {
        Some(range) if range.last + 1 == instance => range.last = instance,
        _ => ranges.push(pb::InstanceRange { first: instance, last: instance }),
    };
    let count = specs.keys().next_back().map_or(0, |last| last + 1);
    let (mut absent, mut groups) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for instance in 0..count {
        match specs.get(&instance) {
            Some(spec) => {
                add(groups.entry((&spec.payload, &spec.resources)).or_default(), instance)
            }
            None => add(&mut absent, instance),
        }
    }
    let mut overrides: Vec<_> = groups
        .into_values()
        .map(|instances| pb::SpecOverride {
            spec: specs.get(&instances[0].first).cloned(),
            instances,
        })
        .collect();
    let size = |each: &pb::SpecOverride| -> u32 {
        each.instances.iter().map(|range| range.last - range.first + 1).sum()
    };
    overrides.sort_by_cached_key(size);
    let spec = overrides.pop().and_then(|commonest| commonest.spec);
    pb::InstanceLayout { count: Some(count), spec, overrides, absent }
}

/// A checked plan.
pub struct Plan {
    pub settings: pb::RolloutSettings,
    previous: Layout,
    target: Layout,
    /// The instances that change, in the order of the way forward.
    pub work: Vec<u32>,
}

impl Plan {
    pub fn new(plan: &pb::RolloutPlan, previous: &pb::InstanceLayout) -> Result<Self, Invalid> {
        let bytes = plan.encoded_len();
        require!(bytes <= PLAN_BYTES, "the plan has {bytes} bytes; the limit is {PLAN_BYTES}");
        require!(previous.count.is_some(), "the previous layout has no count");
        let previous = Layout::new("the previous layout", previous, 0)?;
        let Some(target) = &plan.target else {
            return Err(Invalid("the plan has no target".into()));
        };
        let target = Layout::new("the target", target, previous.count)?;
        let settings = plan.settings.clone().unwrap_or_default();
        let mut checked = Self { settings, previous, target, work: Vec::new() };
        checked.work = checked.choose(&plan.only)?;
        checked.check_settings()?;
        checked.check_floor()?;
        checked.check_size()?;
        Ok(checked)
    }

    fn choose(&self, only: &[pb::InstanceRange]) -> Result<Vec<u32>, Invalid> {
        let count = self.previous.count.max(self.target.count);
        only.iter().try_for_each(|range| check_range("`only`", *range, count))?;
        let mut ranges: Vec<_> = only.iter().map(|range| range.first..range.last + 1).collect();
        ranges.extend(only.is_empty().then_some(0..count));
        ranges.sort_by_key(|range| range.start);
        let (mut work, mut next) = (Vec::new(), 0);
        for range in ranges {
            work.extend(
                (range.start.max(next)..range.end).filter(|instance| self.changes(*instance)),
            );
            next = next.max(range.end);
        }
        if self.settings.highest_first {
            work.reverse();
        }
        Ok(work)
    }

    fn changes(&self, instance: u32) -> bool {
        match (self.before(instance), self.after(instance)) {
            (Some(old), Some(new)) => !old.is_same(new),
            (old, new) => old.is_some() != new.is_some(),
        }
    }

    fn check_settings(&self) -> Result<(), Invalid> {
        let settings = &self.settings;
        let Ok(strategy) = pb::RolloutStrategy::try_from(settings.strategy) else {
            return Err(Invalid(format!("there is no strategy {}", settings.strategy)));
        };
        require!(!settings.sizes.contains(&0), "a window or batch cannot have the size 0");
        if strategy == pb::RolloutStrategy::Window {
            require!(settings.sizes.len() <= 1, "a window has one size; only batches can grow");
            require!(!settings.pause_after_batch, "a window has no batches to pause after");
        }
        let (failures, most) = (settings.max_failures_per_instance, MAX_FAILURES_PER_INSTANCE);
        require!(failures <= most, "max_failures_per_instance is {failures}; the limit is {most}");
        Ok(())
    }

    /// Each instruction carries its spec, and a whole batch of them may wait for the shim.
    fn check_size(&self) -> Result<(), Invalid> {
        let mut bytes = 0;
        for &instance in &self.work {
            let sizes = [self.before(instance), self.after(instance)].into_iter().flatten();
            bytes += sizes.map(Spec::bytes).max().unwrap_or_default();
            require!(
                bytes <= SPEC_BYTES,
                "the specs of all its instances pass the limit of {SPEC_BYTES} bytes"
            );
        }
        Ok(())
    }

    /// Refuses a floor that could not be kept even if every instance were healthy.
    fn check_floor(&self) -> Result<(), Invalid> {
        let added = self.work.iter().filter(|at| self.before(**at).is_none()).count();
        let removed = self.work.iter().filter(|at| self.after(**at).is_none()).count();
        let before = (0..self.previous.count).filter_map(|at| self.previous.spec(at)).count();
        // A window takes the instances that it adds ahead of their turn.
        let most = before + if self.is_window() { added } else { 0 };
        let floor = self.settings.min_healthy as usize;
        let stops_any = self.work.len() > added;
        require!(
            !stops_any || floor < most,
            "min_healthy is {floor}, so none of the {most} instances could be stopped"
        );
        let left = before + added - removed;
        require!(removed == 0 || floor <= left, "min_healthy is {floor}, but {left} would be left");
        Ok(())
    }

    fn before(&self, instance: u32) -> Option<Spec<'_>> {
        self.previous.spec(instance).map(Spec::of)
    }

    /// What the target leaves empty stays as it is. A new instance is like most of the old.
    fn after(&self, instance: u32) -> Option<Spec<'_>> {
        let old = self.previous.spec(instance).unwrap_or(&self.previous.base);
        Some(Spec::of(self.target.spec(instance)?).or(&self.target.base).or(old))
    }

    fn wanted(&self, instance: u32, back: bool) -> Option<Spec<'_>> {
        if back { self.before(instance) } else { self.after(instance) }
    }

    /// What an instance is to run. `None` is nothing.
    pub fn spec(&self, instance: u32, back: bool) -> Option<pb::InstanceSpec> {
        let Spec { payload, resources } = self.wanted(instance, back)?;
        Some(pb::InstanceSpec { payload: payload.into(), resources: resources.clone() })
    }

    /// Whether a report's spec is what the instance is to run.
    pub(crate) fn is_wanted(&self, instance: u32, back: bool, running: &pb::InstanceSpec) -> bool {
        self.wanted(instance, back).is_some_and(|wanted| wanted.is_same(Spec::of(running)))
    }

    pub(crate) fn is_removed(&self, instance: u32, back: bool) -> bool {
        self.wanted(instance, back).is_none()
    }

    fn is_window(&self) -> bool {
        self.settings.strategy() == pb::RolloutStrategy::Window
    }

    /// How many instances may be under way at once, within one batch.
    pub fn window(&self) -> usize {
        let size = self.settings.sizes.first().map_or(1, |size| *size as usize);
        if self.is_window() { size } else { usize::MAX }
    }

    /// The batch of each instance of `work`. A window is one batch.
    pub fn batches(&self) -> impl Iterator<Item = u32> {
        let sizes = if self.is_window() { &[u32::MAX][..] } else { &self.settings.sizes };
        let sizes =
            sizes.iter().copied().chain(std::iter::repeat(sizes.last().copied().unwrap_or(1)));
        sizes.zip(0..).flat_map(|(size, batch)| std::iter::repeat_n(batch, size as usize))
    }

    pub(crate) fn healthy_for(&self) -> Duration {
        self.settings.healthy_for_ms.map_or(HEALTHY_FOR, Duration::from_millis)
    }

    pub fn deadline(&self) -> Duration {
        nonzero(self.settings.deadline_ms).unwrap_or(DEADLINE)
    }

    pub(crate) fn pulse_interval(&self) -> Option<Duration> {
        nonzero(self.settings.pulse_interval_ms)
    }

    pub(crate) fn keep_place(&self) -> Duration {
        let usual = KEEP_PLACE.max(self.deadline().saturating_add(self.healthy_for()));
        nonzero(self.settings.keep_place_ms).unwrap_or(usual)
    }
}

fn nonzero(millis: u64) -> Option<Duration> {
    (millis != 0).then(|| Duration::from_millis(millis))
}
