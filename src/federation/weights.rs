//! Weights from each member's number of waiting applications.

use std::cmp::Reverse;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weighting {
    pub min_pending: u64,
    /// At least `min_pending`.
    pub max_pending: u64,
    /// How many of the most loaded members have their weight changed.
    pub max_edit: usize,
    /// From 0 to 1.
    pub min_weight: f64,
    pub scaling: Scaling,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scaling {
    Linear,
    Quadratic,
    Log,
    None,
}

impl Default for Weighting {
    fn default() -> Self {
        let scaling = Scaling::Linear;
        Self { min_pending: 100, max_pending: 1000, max_edit: 3, min_weight: 0.0, scaling }
    }
}

impl Weighting {
    /// A member without a load is out of service: it gets 0, and takes no part in the rest.
    /// Of equal loads, the earlier counts as the higher.
    pub fn weights(&self, loads: &[Option<u64>]) -> Vec<f64> {
        let even = || loads.iter().map(|load| f64::from(load.is_some())).collect::<Vec<_>>();
        let mut loaded: Vec<_> = (loads.iter().enumerate())
            .filter_map(|(member, load)| Some((Reverse((*load)?), member)))
            .filter(|(Reverse(load), _)| *load > self.min_pending)
            .collect();
        if self.max_edit < loaded.len() {
            loaded.select_nth_unstable(self.max_edit);
            loaded.truncate(self.max_edit);
        }
        let mut weights = even();
        for (Reverse(load), member) in loaded {
            weights[member] = self.raw(load) * (1.0 - self.min_weight) + self.min_weight;
        }
        if weights.iter().all(|weight| *weight == 0.0) { even() } else { weights }
    }

    /// For a load above `min_pending`.
    fn raw(&self, load: u64) -> f64 {
        if load >= self.max_pending {
            return 0.0;
        }
        let excess = (load - self.min_pending) as f64;
        let range = (self.max_pending - self.min_pending) as f64;
        match self.scaling {
            Scaling::Linear => (range - excess) / range,
            Scaling::Quadratic => (range * range - excess * excess) / (range * range),
            Scaling::Log => 1.0 - excess.ln_1p() / range.ln_1p(),
            Scaling::None => 1.0,
        }
    }
}
