//! Pod templates.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, de};
use serde_json::{Value, json};

use super::{Pod, Toleration};

/// The pod that the API server would make of a template. A limit stands for a missing
/// request, and clusters that taint nodes for a device add the toleration on admission.
pub(super) fn as_admitted<'de, D: Deserializer<'de>>(from: D) -> Result<Arc<Pod>, D::Error> {
    let mut template = Value::deserialize(from)?;
    for list in ["/spec/containers", "/spec/initContainers"] {
        let containers = template.pointer_mut(list).and_then(Value::as_array_mut);
        for resources in containers.into_iter().flatten().filter_map(|it| it.get_mut("resources")) {
            let given = ["limits", "requests"].iter().filter_map(|key| resources[key].as_object());
            let requests: serde_json::Map<_, _> = given.flat_map(Clone::clone).collect();
            *resources = json!({"requests": requests});
        }
    }
    let mut pod = Pod::deserialize(template).map_err(de::Error::custom)?;
    let requested = pod.spec.containers.iter().flat_map(|it| it.resources.requests.iter());
    let devices = requested.filter(|(name, _)| name.contains('/')).map(|(name, _)| Toleration {
        key: name.to_owned(),
        operator: "Exists".to_owned(),
        effect: "NoSchedule".to_owned(),
        ..Toleration::default()
    });
    pod.spec.tolerations = pod.spec.tolerations.iter().cloned().chain(devices).collect();
    Ok(Arc::new(pod))
}
