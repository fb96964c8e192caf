//! GPUs, which are the one resource that is counted both whole and in thousandths.
//!
//! Amounts cross the engine's boundary as whole numbers, so what is left of a GPU has a name of its
//! own: 1.2 GPUs are `nvidia.com/gpu=1` and `nvidia.com/gpu.thousandths=200`.

use smol_str::format_smolstr;

use super::{Name, Quantities, VCORE};

/// The thousandths in one device.
pub const WHOLE_GPU: i64 = 1000;

const PART_SUFFIX: &str = ".thousandths";

/// Whether a resource is one that nodes have devices of.
pub fn is_device(resource: &str) -> bool {
    resource.ends_with("/gpu") || matches!(resource, "gpu.intel.com/i915" | "gpu.intel.com/xe")
}

/// Whether a resource counts GPUs: all those of a vendor, or those of one model.
pub fn is_gpu(resource: &str) -> bool {
    is_device(resource) || split_model(resource).is_some()
}

/// The name under which a quota counts the GPUs of one model: `nvidia.com/gpu:H100`.
pub fn model_name(gpu: &str, model: &str) -> Name {
    format_smolstr!("{gpu}:{model}")
}

/// The GPU resource and the model that such a name stands for.
pub fn split_model(resource: &str) -> Option<(&str, &str)> {
    resource.split_once(':').filter(|(gpu, model)| is_device(gpu) && !model.ends_with(PART_SUFFIX))
}

/// The name under which the thousandths of a GPU resource are counted.
pub fn thousandths_of(gpu: &str) -> Name {
    format_smolstr!("{gpu}{PART_SUFFIX}")
}

/// The GPU resource whose thousandths this name counts, if it does.
pub fn whole_of(resource: &str) -> Option<&str> {
    resource.strip_suffix(PART_SUFFIX).filter(|gpu| is_gpu(gpu))
}

/// Thousandths as whole GPUs and the rest. The whole ones are left out only beside a rest.
pub fn split_gpus(gpu: &str, thousandths: i64) -> impl Iterator<Item = (Name, i64)> + use<> {
    let (whole, part) = (thousandths / WHOLE_GPU, thousandths % WHOLE_GPU);
    let whole = (whole != 0 || part == 0).then(|| (Name::from(gpu), whole));
    whole.into_iter().chain((part != 0).then(|| (thousandths_of(gpu), part)))
}

/// An amount as the engine counts it, in cores, bytes or devices.
pub fn in_units(resource: &str, amount: f64) -> f64 {
    if resource == VCORE || is_gpu(resource) { amount / 1000.0 } else { amount }
}

impl Quantities {
    /// All of a GPU resource, in thousandths.
    pub fn gpu_thousandths(&self, gpu: &str) -> i64 {
        let whole = self.get(gpu).unwrap_or(0).saturating_mul(WHOLE_GPU);
        whole.saturating_add(self.get(&thousandths_of(gpu)).unwrap_or(0))
    }

    /// Each resource once, in wire units, but a GPU in thousandths.
    pub fn exact(&self) -> impl Iterator<Item = (&str, i64)> {
        self.iter().filter_map(|(name, amount)| match whole_of(name) {
            Some(gpu) => self.get(gpu).is_none().then_some((gpu, amount)),
            None if is_gpu(name) => Some((name.as_str(), self.gpu_thousandths(name))),
            None => Some((name.as_str(), amount)),
        })
    }

    /// Of each resource, the larger amount.
    pub fn at_least(&self, other: &Self) -> Self {
        let mut larger = std::collections::BTreeMap::new();
        for (name, amount) in self.exact().chain(other.exact()) {
            larger.entry(name).and_modify(|it: &mut i64| *it = amount.max(*it)).or_insert(amount);
        }
        let (gpus, others): (Vec<_>, Vec<_>) =
            larger.into_iter().partition(|(name, _)| is_gpu(name));
        let gpus = gpus.into_iter().flat_map(|(gpu, thousandths)| split_gpus(gpu, thousandths));
        others.into_iter().map(|(name, amount)| (Name::from(name), amount)).chain(gpus).collect()
    }

    /// Each resource once, in cores, bytes or devices.
    pub fn in_units(&self) -> impl Iterator<Item = (&str, f64)> {
        self.exact().map(|(name, amount)| (name, in_units(name, amount as f64)))
    }
}
