use std::collections::{BTreeMap, HashSet};
use std::fmt::Debug;
use std::ops::Bound;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::*;

pub type Key = Arc<str>;

/// A kind that is watched.
pub trait Object: Clone + Debug + PartialEq + DeserializeOwned + Send + Sync + 'static {
    /// The group and the version, such as `apps/v1`.
    const API: &'static str;
    const PLURAL: &'static str;

    fn meta(&self) -> &Meta;
    fn key_of(meta: &Meta) -> Key;

    fn key(&self) -> Key {
        Self::key_of(self.meta())
    }

    fn as_owner(&self, kind: &str) -> Owner {
        let Meta { name, uid, .. } = self.meta();
        let (api_version, kind) = (Self::API.to_owned(), kind.to_owned());
        Owner { api_version, kind, name: name.clone(), uid: uid.clone(), controller: false }
    }
}

macro_rules! objects {
    ($($kind:ty: $api:literal, $plural:literal, $key:ident;)*) => {$(
        impl Object for $kind {
            const API: &'static str = $api;
            const PLURAL: &'static str = $plural;

            fn meta(&self) -> &Meta {
                &self.metadata
            }

            fn key_of(meta: &Meta) -> Key {
                $key(meta)
            }
        }
    )*};
}

objects! {
    Pod: "v1", "pods", by_uid;
    Node: "v1", "nodes", by_name;
    Namespace: "v1", "namespaces", by_name;
    ConfigMap: "v1", "configmaps", by_name;
    Claim: "v1", "persistentvolumeclaims", by_qualified_name;
    Volume: "v1", "persistentvolumes", by_name;
    StatefulSet: "apps/v1", "statefulsets", by_qualified_name;
    Job: "batch/v1", "jobs", by_uid;
    PriorityClass: "scheduling.k8s.io/v1", "priorityclasses", by_name;
    Budget: "policy/v1", "poddisruptionbudgets", by_qualified_name;
    StorageClass: "storage.k8s.io/v1", "storageclasses", by_name;
    CsiNode: "storage.k8s.io/v1", "csinodes", by_name;
    CsiDriver: "storage.k8s.io/v1", "csidrivers", by_name;
    StorageCapacity: "storage.k8s.io/v1", "csistoragecapacities", by_qualified_name;
    Attachment: "storage.k8s.io/v1", "volumeattachments", by_name;
    DeviceSlice: "resource.k8s.io/v1", "resourceslices", by_name;
    DeviceClass: "resource.k8s.io/v1", "deviceclasses", by_name;
    DeviceClaim: "resource.k8s.io/v1", "resourceclaims", by_qualified_name;
    FinishedPod: "v1", "pods", by_uid;
    VolcanoGroup: "scheduling.volcano.sh/v1beta1", "podgroups", by_qualified_name;
    PluginGroup: "scheduling.x-k8s.io/v1alpha1", "podgroups", by_qualified_name;
    JobSet: "jobset.x-k8s.io/v1alpha2", "jobsets", by_qualified_name;
    LeaderWorkerSet: "leaderworkerset.x-k8s.io/v1", "leaderworkersets", by_qualified_name;
}

/// A pod that is made again under its name is another pod.
fn by_uid(meta: &Meta) -> Key {
    meta.uid.clone()
}

fn by_name(meta: &Meta) -> Key {
    meta.name.as_str().into()
}

fn by_qualified_name(meta: &Meta) -> Key {
    qualified(&meta.namespace, &meta.name).into()
}

#[derive(Debug)]
pub enum Change<T> {
    Put(Arc<T>),
    Delete(Key),
    /// Everything that exists.
    Listed(Vec<Arc<T>>),
}

/// An object that came, went or changed in a field that we read.
pub struct Difference<T> {
    pub key: Key,
    pub old: Option<Arc<T>>,
    pub new: Option<Arc<T>>,
}

#[derive(Default)]
pub struct Store<T>(BTreeMap<Key, Arc<T>>);

impl<T: Object> Store<T> {
    pub fn get(&self, key: &str) -> Option<&Arc<T>> {
        self.0.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Arc<T>)> {
        self.0.iter()
    }

    pub fn values(&self) -> impl Iterator<Item = &Arc<T>> {
        self.0.values()
    }

    /// For kinds that are stored by qualified name.
    pub fn in_namespace(
        &self,
        namespace: &str,
    ) -> impl Iterator<Item = (&Key, &Arc<T>)> + use<'_, T> {
        let start = qualified(namespace, "");
        let from = self.0.range::<str, _>((Bound::Included(start.as_str()), Bound::Unbounded));
        from.take_while(move |(key, _)| key.starts_with(&start))
    }

    pub fn apply(&mut self, change: Change<T>) -> Vec<Difference<T>> {
        match change {
            Change::Put(object) => self.put(object).into_iter().collect(),
            Change::Delete(key) => self.delete(key).into_iter().collect(),
            Change::Listed(objects) => {
                let listed: HashSet<Key> = objects.iter().map(|object| object.key()).collect();
                let gone: Vec<Key> =
                    self.0.keys().filter(|key| !listed.contains(*key)).cloned().collect();
                let mut differences: Vec<_> =
                    gone.into_iter().filter_map(|key| self.delete(key)).collect();
                differences.extend(objects.into_iter().filter_map(|object| self.put(object)));
                differences
            }
        }
    }

    fn put(&mut self, object: Arc<T>) -> Option<Difference<T>> {
        let key = object.key();
        let old = self.0.insert(key.clone(), object.clone());
        (old.as_ref() != Some(&object)).then_some(Difference { key, old, new: Some(object) })
    }

    fn delete(&mut self, key: Key) -> Option<Difference<T>> {
        let old = self.0.remove(&key)?;
        Some(Difference { key, old: Some(old), new: None })
    }
}

impl<T> Difference<T> {
    /// The old and the new object, of which at least one exists.
    pub fn both(&self) -> impl Iterator<Item = &Arc<T>> {
        self.old.iter().chain(&self.new)
    }
}
