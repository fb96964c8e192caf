//! Slices as NVIDIA's driver publishes them, and claims for their devices.

use std::collections::BTreeMap;

use super::*;

pub const DRA: &str = "resource.k8s.io/v1";
pub const GPU: &str = "gpu.nvidia.com";
pub const DEVICE_CLAIMS: &str = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";
pub const PCIE_ROOT: &str = "resource.kubernetes.io/pcieRoot";

pub fn cel(expression: &str) -> Value {
    json!([{"cel": {"expression": expression}}])
}

pub fn of_model(model: &str) -> Value {
    json!({"selectors": cel(&format!("device.attributes['{GPU}'].productName == 'NVIDIA {model}'"))})
}

pub fn device_classes() -> [Value; 2] {
    [(GPU, "gpu"), ("mig.nvidia.com", "mig")].map(|(name, kind)| {
        let test =
            format!("device.driver == '{GPU}' && device.attributes['{GPU}'].type == '{kind}'");
        object(DRA, "DeviceClass", name).spec(json!({"selectors": cel(&test)}))
    })
}

/// An H100 has 80Gi, and any other 40Gi. Two in a row have one PCIe root.
pub fn gpu(number: usize, model: &str) -> Value {
    let (memory, capability) = if model == "H100" { ("80Gi", "9.0.0") } else { ("40Gi", "8.0.0") };
    json!({
        "name": format!("gpu-{number}"),
        "attributes": {
            "type": {"string": "gpu"},
            "productName": {"string": format!("NVIDIA {model}")},
            "cudaComputeCapability": {"version": capability},
            PCIE_ROOT: {"string": format!("pci0000:{:02}", number / 2)},
        },
        "capacity": {"memory": {"value": memory}},
    })
}

/// Claims may take parts of its memory, in steps of 10Gi.
pub fn shareable(gpu: Value) -> Value {
    let all = &gpu["capacity"]["memory"]["value"];
    let policy = json!({"default": all, "validRange": {"min": "10Gi", "step": "10Gi"}});
    gpu.with(json!({"allowMultipleAllocations": true, "capacity": {"memory": {"requestPolicy": policy}}}))
}

pub fn slice(node: &str, devices: impl IntoIterator<Item = Value>) -> Value {
    object(DRA, "ResourceSlice", node).spec(json!({
        "driver": GPU,
        "nodeName": node,
        "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
        "devices": devices.into_iter().collect::<Value>(),
    }))
}

/// A node of 64 cores, and its slice.
pub fn gpu_node(name: &str, models: &[&str]) -> [Value; 2] {
    [node(name, "64"), slice(name, models.iter().enumerate().map(|(n, model)| gpu(n, model)))]
}

/// The spec of a claim for one GPU, unless `more` says otherwise.
pub fn gpus(more: Value) -> Value {
    let exactly = json!({"deviceClassName": GPU}).with(more);
    json!({"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}})
}

pub fn device_claim(name: &str, spec: Value) -> Value {
    namespaced(DRA, "ResourceClaim", name).spec(spec)
}

pub fn claiming(name: &str, claims: &[&str]) -> Value {
    let claims = claims.iter().map(|it| json!({"name": it, "resourceClaimName": it}));
    pod(name, "100m").spec(json!({"resourceClaims": claims.collect::<Value>()}))
}

/// Checks that each bound pod has its claims, on its node, and that no device is given
/// beyond what it holds. Gives the devices of each claim of such a pod, as `POOL/DEVICE`.
pub async fn check_devices(admin: &Admin) -> BTreeMap<String, Vec<String>> {
    let pods = admin.list(&format!("{PODS}?fieldSelector=spec.nodeName!=")).await;
    let claims = admin.list(DEVICE_CLAIMS).await;
    let claims: BTreeMap<_, _> = claims.into_iter().map(|it| (name_of(&it), it)).collect();
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let mut in_use = BTreeMap::new();
    for pod in &pods {
        let made = items(&pod["status"]["resourceClaimStatuses"]);
        for entry in items(&pod["spec"]["resourceClaims"]).iter().chain(&made) {
            let Some(name) = entry["resourceClaimName"].as_str() else { continue };
            let claim = &claims[name];
            let consumers = items(&claim["status"]["reservedFor"]);
            assert!(consumers.iter().any(|it| it["uid"] == pod["metadata"]["uid"]), "{claim}");
            assert!(!claim["metadata"]["finalizers"].is_null(), "{claim}");
            let results = items(&claim["status"]["allocation"]["devices"]["results"]);
            let is_near = |it: &Value| it["driver"] != GPU || it["pool"] == pod["spec"]["nodeName"];
            assert!(results.iter().all(is_near), "{claim}");
            in_use.insert(name.to_owned(), results);
        }
    }

    let id = |pool: &Value, device: &Value| format!("{}/{}", text(pool), text(device));
    let gibibytes = |amount: &Value| amount.as_str()?.strip_suffix("Gi")?.parse::<u32>().ok();
    let mut left = BTreeMap::new();
    for slice in admin.list(&format!("/apis/{DRA}/resourceslices")).await {
        for device in items(&slice["spec"]["devices"]) {
            let size = gibibytes(&device["capacity"]["memory"]["value"]).unwrap_or(1);
            left.insert(id(&slice["spec"]["pool"]["name"], &device["name"]), (size, size));
        }
    }
    let mut take = |result: &Value| {
        let device = id(&result["pool"], &result["device"]);
        let (size, left) = left.get_mut(&device).unwrap();
        let taken = gibibytes(&result["consumedCapacity"]["memory"]).unwrap_or(*size);
        *left = left.checked_sub(taken).unwrap_or_else(|| panic!("{device} is given twice"));
        device
    };
    in_use.into_iter().map(|(name, all)| (name, all.iter().map(&mut take).collect())).collect()
}
