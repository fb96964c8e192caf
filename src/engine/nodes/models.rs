//! GPU models as resources of their own, such as `nvidia.com/gpu:H100`, so that quotas can name them.
//!
//! Once a quota names a model of a GPU resource, each node has as much of one model as it has of
//! that resource. What runs there has the same shape as its ask, with that model added.

use std::collections::BTreeSet;

use smol_str::format_smolstr;

use super::state::Nodes;
use crate::engine::api::NodeTraits;
use crate::engine::common::{Assignment, ShapeId};
use crate::resource::{Kind, Name, Quantities, Total, Vector, WHOLE_GPU, model_name, split_model};

/// Stands for every model that no quota names.
const OTHER_MODELS: &str = "*";

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Models {
    /// `None` is the resource's name and `.product`.
    label: Option<Name>,
    names: BTreeSet<Name>,
}

impl Models {
    /// Takes the models among the resources that quotas name.
    pub fn new<'a>(label: Option<Name>, named: impl Iterator<Item = &'a Name>) -> Self {
        let with_others = |(gpu, model)| [model, OTHER_MODELS].map(|it| model_name(gpu, it));
        let names = named.filter_map(|name| split_model(name)).flat_map(with_others).collect();
        Self { label, names }
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.names.iter()
    }

    /// Whether a resource is a model that is not counted yet.
    pub fn lacks(&self, name: &Name) -> bool {
        split_model(name).is_some() && !self.names.contains(name)
    }

    /// That of a node's GPUs of one resource, whether or not a quota names it.
    fn of<'a>(&self, traits: &'a NodeTraits, gpu: &str) -> Option<&'a Name> {
        traits.labels.get(&self.label.clone().unwrap_or_else(|| format_smolstr!("{gpu}.product")))
    }

    fn counted_as(&self, traits: &NodeTraits, gpu: &str) -> Option<&Name> {
        let own = self.of(traits, gpu).and_then(|model| self.names.get(&model_name(gpu, model)));
        own.or_else(|| self.names.get(&model_name(gpu, OTHER_MODELS)))
    }
}

impl Nodes {
    pub fn has_models(&self) -> bool {
        !self.models.names.is_empty()
    }

    pub fn models(&self) -> &Models {
        &self.models
    }

    pub(super) fn intern_models(&mut self) -> Vec<Kind> {
        self.models.names.iter().map(|name| self.kinds.intern(name)).collect()
    }

    pub(super) fn capacity_of(&mut self, declared: &Quantities, traits: &NodeTraits) -> Vector {
        let size = self.kinds.size(declared);
        let gpus = size.iter().filter(|(kind, _)| self.has_models() && self.kinds.is_device(*kind));
        let model = |(kind, working): (Kind, i128)| {
            let gpu = self.kinds.name(kind);
            // What runs on a failed device takes nothing from the others.
            let failed = traits.devices.iter().filter(|it| it.resource == *gpu && it.is_failed);
            let all = working + failed.count() as i128 * i128::from(WHOLE_GPU);
            Some((self.kinds.find(self.models.counted_as(traits, gpu)?)?, all))
        };
        let amounts = size.iter().chain(gpus.filter_map(model));
        amounts.map(|(kind, amount)| (kind, Total::clamp(amount))).collect()
    }

    /// The models that a shape's GPUs may be of, if quotas name any.
    pub fn models_for(&self, shape: ShapeId) -> impl Iterator<Item = Kind> + Clone {
        let all = self.models.names.iter().filter_map(|name| self.kinds.find(name));
        let of = move |gpu| all.clone().filter(move |it| self.kinds.device_of(*it) == Some(gpu));
        let mut gpus = self.shapes[shape].gpus.iter().map(move |(gpu, _)| of(*gpu));
        gpus.find(|models| models.clone().next().is_some()).into_iter().flatten()
    }

    /// The name and the amount of the GPUs that a shape has on a node, if their model is known.
    pub fn model_of(&self, (node, shape): Assignment) -> Option<(Name, i128)> {
        let (kind, amount) = self.shapes[shape].gpus.first()?;
        let gpu = self.kinds.name(*kind);
        Some((model_name(gpu, self.models.of(&self.nodes[node].traits, gpu)?), (*amount).into()))
    }

    /// The shape that this one has on a node, which the caller must release.
    pub fn shape_on(&mut self, (node, shape): Assignment) -> ShapeId {
        let is_there = |model: &Kind| {
            let name = self.kinds.name(*model);
            let there = |(gpu, _)| self.models.counted_as(&self.nodes[node].traits, gpu);
            split_model(name).and_then(there) == Some(name)
        };
        let model = self.models_for(shape).find(is_there);
        self.with_model(shape, model)
    }
}
