//! The sizes that asks for GPUs come in, as learnt from those that arrive.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use serde::{Deserialize, Serialize};

use super::shape::Shape;
use crate::engine::api::{Constraints, Selector};
use crate::engine::collections::fingerprint;
use crate::resource::{Kind, Kinds, Name};

/// How many sizes placement looks after. Each costs time for every node that is compared.
const POPULAR: usize = 32;
/// The mix is reviewed whenever the arrivals have grown by a quarter, and at least this often.
const ARRIVALS_PER_REVIEW: u64 = 512;
/// An ask counts half as much after this many others.
const HALF_LIFE: f64 = 4096.0;
/// Amounts within an eighth of a doubling are one size, so that near misses add up.
const STEPS_PER_DOUBLING: u32 = 8;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Mix {
    sizes: HashMap<u64, Size>,
    arrivals: u64,
    /// The arrivals at the last review.
    pub reviewed: u64,
    pub popular: Vec<Size>,
    /// Of all sizes: how much of each kind is asked for.
    pub totals: Vec<(Kind, f64)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Size {
    /// How many asks it stands for, the older ones counting less.
    pub weight: f64,
    /// When it first came, to break ties.
    first: u64,
    /// The mean of each kind.
    pub amounts: Vec<(Kind, f64)>,
    /// Only a node selector and tolerations.
    pub filter: Arc<Constraints>,
}

/// Equal for shapes that count as one size.
pub(super) fn size_key(kinds: &Kinds, shape: &Shape) -> u64 {
    let step = |amount: i128| {
        let doublings = amount.max(1).ilog2();
        (doublings, (amount * i128::from(STEPS_PER_DOUBLING)) >> doublings)
    };
    let steps: BTreeMap<_, _> =
        shape.size.iter().map(|(kind, it)| (kinds.name(kind), step(it))).collect();
    let gpus: Vec<_> = shape.gpus.iter().map(|(_, amount)| amount).collect();
    let Constraints { node_selector, tolerations, .. } = &shape.constraints;
    fingerprint((steps, gpus, node_selector, tolerations))
}

impl Mix {
    /// Returns whether the mix was reviewed.
    pub fn learn(&mut self, shape: &Shape) -> bool {
        self.arrivals = self.arrivals.max(self.reviewed).saturating_add(1);
        let size = self.sizes.entry(shape.size_key).or_insert_with(|| Size {
            weight: 0.0,
            first: self.arrivals,
            amounts: shape.size.kinds().map(|kind| (kind, 0.0)).collect(),
            filter: Arc::new(Constraints {
                node_selector: shape.constraints.node_selector.clone(),
                tolerations: shape.constraints.tolerations.clone(),
                ..Constraints::default()
            }),
        });
        size.weight += 1.0;
        for (kind, mean) in &mut size.amounts {
            *mean += (shape.size.amount(*kind) as f64 - *mean) / size.weight;
        }
        let is_due = self.arrivals - self.reviewed > (self.reviewed / 4).min(ARRIVALS_PER_REVIEW);
        if is_due {
            self.review();
        }
        is_due
    }

    /// The weight of the popular sizes whose selectors name each label.
    pub fn selected_keys(&self) -> BTreeMap<&Name, f64> {
        let mut weights = BTreeMap::new();
        for size in &self.popular {
            let keys = size.filter.node_selector.iter().flat_map(Selector::keys);
            for key in keys.collect::<BTreeSet<_>>() {
                *weights.entry(key).or_default() += size.weight;
            }
        }
        weights
    }

    pub fn renumber(&mut self, new: impl Fn(Kind) -> Option<Kind>) {
        let sizes = self.sizes.values_mut().chain(&mut self.popular).map(|size| &mut size.amounts);
        for amounts in sizes.chain([&mut self.totals]) {
            amounts.retain_mut(|(kind, _)| new(*kind).map(|new| *kind = new).is_some());
        }
    }

    fn review(&mut self) {
        let kept =
            1.0 - (self.arrivals - self.reviewed) as f64 * std::f64::consts::LN_2 / HALF_LIFE;
        let mut sizes: Vec<_> = self.sizes.drain().collect();
        sizes.sort_by(|(_, a), (_, b)| b.weight.total_cmp(&a.weight).then(b.first.cmp(&a.first)));
        sizes.truncate(ARRIVALS_PER_REVIEW as usize);
        let mut totals = BTreeMap::<Kind, f64>::new();
        for (_, size) in &mut sizes {
            size.weight *= kept;
            size.amounts
                .iter()
                .for_each(|(kind, mean)| *totals.entry(*kind).or_default() += mean * size.weight);
        }
        self.popular = sizes.iter().take(POPULAR).map(|(_, size)| size.clone()).collect();
        (self.totals, self.reviewed) = (totals.into_iter().collect(), self.arrivals);
        self.sizes.extend(sizes);
    }
}
