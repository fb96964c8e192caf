//! Amounts by interned resource id, as the engine computes with them.

use smallvec::SmallVec;

use serde::{Deserialize, Serialize};

use super::{
    Name, Quantities, WHOLE_GPU, is_device, is_gpu, split_gpus, split_model, thousandths_of,
    whole_of,
};

/// An interned resource name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Kind(u32);

impl Kind {
    pub const FIRST: Self = Self(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

/// The resource names that one partition uses. Its vectors count GPUs in thousandths.
#[derive(Clone, Default)]
pub struct Kinds {
    names: Vec<Name>,
    ids: foldhash::HashMap<Name, Kind>,
    unused: Vec<Kind>,
}

impl Kinds {
    pub fn intern(&mut self, name: &str) -> Kind {
        if let Some(kind) = self.find(name) {
            return kind;
        }
        let name = whole_of(name).unwrap_or(name);
        let kind = self.unused.pop().unwrap_or(Kind(self.names.len() as u32));
        match self.names.get_mut(kind.index()) {
            Some(reused) => *reused = name.into(),
            None => self.names.push(name.into()),
        }
        self.ids.insert(name.into(), kind);
        kind
    }

    pub fn find(&self, name: &str) -> Option<Kind> {
        self.ids.get(whole_of(name).unwrap_or(name)).copied()
    }

    pub fn name(&self, kind: Kind) -> &Name {
        &self.names[kind.index()]
    }

    pub fn is_device(&self, kind: Kind) -> bool {
        is_device(self.name(kind))
    }

    /// The GPU resource that a kind is a model of, if it is one.
    pub fn device_of(&self, kind: Kind) -> Option<Kind> {
        self.find(split_model(self.name(kind))?.0)
    }

    /// Every name that has had an id, in the order of the ids.
    pub fn names(&self) -> &[Name] {
        &self.names
    }

    pub fn count(&self) -> usize {
        self.ids.len()
    }

    /// Forgets the other kinds, whose ids will be used again.
    pub fn retain(&mut self, is_used: impl Fn(Kind) -> bool) {
        self.unused.extend(self.ids.extract_if(|_, kind| !is_used(*kind)).map(|(_, kind)| kind));
        self.unused.sort_unstable_by(|a, b| b.cmp(a));
    }

    /// Keeps amounts of 0, which mean something in a limit.
    pub fn limit(&mut self, quantities: &Quantities) -> Vector {
        quantities.exact().map(|(name, amount)| (self.intern(name), amount)).collect()
    }

    /// Drops amounts of 0, which ask for nothing and offer nothing.
    pub fn size(&mut self, quantities: &Quantities) -> Vector {
        let amounts = quantities.exact().filter(|(_, amount)| *amount != 0);
        amounts.map(|(name, amount)| (self.intern(name), amount)).collect()
    }

    pub fn quantities<A: Into<i128>>(
        &self,
        amounts: impl Iterator<Item = (Kind, A)>,
    ) -> Quantities {
        let mut named = Vec::new();
        for (kind, amount) in amounts {
            let (name, amount) = (self.name(kind), Total::clamp(amount.into()));
            match is_gpu(name) {
                true => named.extend(split_gpus(name, amount)),
                false => named.push((name.clone(), amount)),
            }
        }
        named.into_iter().collect()
    }

    /// Amounts of one kind under one name: that of the thousandths, if any is part of a GPU.
    pub fn named<const N: usize>(&self, kind: Kind, amounts: [i128; N]) -> (Name, [i64; N]) {
        let (name, amounts) = (self.name(kind), amounts.map(Total::clamp));
        match is_gpu(name) {
            true if amounts.iter().any(|it| it % WHOLE_GPU != 0) => (thousandths_of(name), amounts),
            true => (name.clone(), amounts.map(|it| it / WHOLE_GPU)),
            false => (name.clone(), amounts),
        }
    }
}

/// The size of one thing, or a limit: only the kinds that it names, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Vector(SmallVec<[(Kind, i64); 3]>);

impl Vector {
    pub fn get(&self, kind: Kind) -> Option<i64> {
        let found = self.0.iter().find(|(named, _)| *named == kind);
        found.map(|(_, amount)| *amount)
    }

    pub fn amount(&self, kind: Kind) -> i128 {
        self.get(kind).unwrap_or(0).into()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Kind, i128)> + Clone + '_ {
        self.0.iter().map(|&(kind, amount)| (kind, amount.into()))
    }

    pub fn kinds(&self) -> impl Iterator<Item = Kind> + '_ {
        self.0.iter().map(|(kind, _)| *kind)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<(Kind, i64)> for Vector {
    fn from_iter<I: IntoIterator<Item = (Kind, i64)>>(amounts: I) -> Self {
        let mut sorted: SmallVec<_> = amounts.into_iter().collect();
        sorted.sort_unstable();
        Self(sorted)
    }
}

/// A sum of vectors, indexed by kind. Its terms are 64-bit and fewer than 2³²,
/// so it cannot overflow; every step is checked all the same.
#[derive(Clone, Debug, Default)]
pub struct Total {
    /// Most partitions have no more kinds than these.
    first: [i128; INLINE_KINDS],
    rest: Box<[i128]>,
}

const INLINE_KINDS: usize = 4;

impl Total {
    /// The nearest amount that the wire can carry.
    pub fn clamp(amount: i128) -> i64 {
        amount.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    #[inline]
    pub fn get(&self, kind: Kind) -> i128 {
        let amount = self.first.get(kind.index());
        amount.or_else(|| self.rest.get(kind.index() - INLINE_KINDS)).copied().unwrap_or(0)
    }

    /// The kinds whose amount is not 0.
    pub fn iter(&self) -> impl Iterator<Item = (Kind, i128)> + Clone + '_ {
        let kinds = (0..(INLINE_KINDS + self.rest.len()) as u32).map(Kind);
        kinds.map(|kind| (kind, self.get(kind))).filter(|(_, amount)| *amount != 0)
    }

    pub fn is_zero(&self) -> bool {
        self.first == [0; INLINE_KINDS] && self.rest.iter().all(|amount| *amount == 0)
    }

    pub fn add(&mut self, amounts: impl Iterator<Item = (Kind, i128)>) {
        self.add_times(amounts, 1);
    }

    pub fn subtract(&mut self, amounts: impl Iterator<Item = (Kind, i128)>) {
        self.add_times(amounts, -1);
    }

    #[inline(always)]
    pub fn add_times(&mut self, amounts: impl Iterator<Item = (Kind, i128)>, times: i32) {
        for (kind, amount) in amounts {
            let change = amount.saturating_mul(times.into());
            let sum = match self.first.get_mut(kind.index()) {
                Some(sum) => sum,
                None => self.further(kind.index() - INLINE_KINDS),
            };
            *sum = sum.checked_add(change).unwrap_or_else(|| saturated(change));
        }
    }

    #[cold]
    fn further(&mut self, index: usize) -> &mut i128 {
        if index >= self.rest.len() {
            let padded = self.rest.iter().copied().chain(std::iter::repeat(0));
            self.rest = padded.take((index + 1).next_power_of_two()).collect();
        }
        &mut self.rest[index]
    }

    pub fn covers(&self, size: &Vector) -> bool {
        size.iter().all(|(kind, amount)| self.get(kind) >= amount)
    }
}

/// Where a sum ends that this change has overflowed.
#[cold]
#[inline(never)]
fn saturated(change: i128) -> i128 {
    if change < 0 { i128::MIN } else { i128::MAX }
}

impl FromIterator<(Kind, i128)> for Total {
    fn from_iter<I: IntoIterator<Item = (Kind, i128)>>(amounts: I) -> Self {
        let mut total = Self::default();
        total.add(amounts.into_iter());
        total
    }
}

impl PartialEq for Total {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}
