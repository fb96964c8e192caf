//! Custom kinds, defined only as far as the shim needs them.

use super::*;

pub const VOLCANO: &str = "scheduling.volcano.sh/v1beta1";
pub const PLUGINS: &str = "scheduling.x-k8s.io/v1alpha1";

/// It has a `status` subresource where the real one does.
pub async fn install_kind(plane: &Plane, api: &str, kind: &str) {
    let ((group, version), plural) = (api.split_once('/').unwrap(), kind.to_lowercase() + "s");
    let any = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let subresources = if api == VOLCANO { json!({}) } else { json!({"status": {}}) };
    let name = format!("{plural}.{group}");
    let definition = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name);
    plane.create(definition.spec(json!({
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": true, "storage": true, "schema": any, "subresources": subresources}],
    }))).await;
    let path = format!("/apis/{api}/{plural}");
    eventually("the kind is served", async || plane.find(&path).await).await;
    eventually("kubectl can find it", async || plane.find(&format!("/apis/{api}")).await).await;
}
