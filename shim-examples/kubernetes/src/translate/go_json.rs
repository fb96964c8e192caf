//! JSON in annotations, read as YuniKorn's Go reads it: a field's name in any
//! letter case, and `null` for a field that is not set.

use serde_json::Value;

/// Their keys are the user's own, and stay as they are.
const MAPS: [&str; 4] = ["labels", "matchLabels", "minResource", "nodeSelector"];

const FIELDS: [&str; 35] = [
    "affinity",
    "effect",
    "groups",
    "key",
    "labelSelector",
    "matchExpressions",
    "matchFields",
    "matchLabelKeys",
    "maxSkew",
    "minDomains",
    "minMember",
    "mismatchLabelKeys",
    "name",
    "namespaceSelector",
    "namespaces",
    "nodeAffinity",
    "nodeAffinityPolicy",
    "nodeSelectorTerms",
    "nodeTaintsPolicy",
    "operator",
    "podAffinity",
    "podAffinityTerm",
    "podAntiAffinity",
    "preference",
    "preferredDuringSchedulingIgnoredDuringExecution",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "tolerationSeconds",
    "tolerations",
    "topologyKey",
    "topologySpreadConstraints",
    "user",
    "value",
    "values",
    "weight",
    "whenUnsatisfiable",
];

pub fn parse(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map(tidy)
}

fn tidy(value: Value) -> Value {
    let field = |(key, mut value): (String, Value)| {
        let known = MAPS.into_iter().chain(FIELDS).find(|name| name.eq_ignore_ascii_case(&key));
        match &mut value {
            Value::Object(map) if known.is_some_and(|name| MAPS.contains(&name)) => {
                map.retain(|_, entry| !entry.is_null());
            }
            other => *other = tidy(other.take()),
        }
        (known.map_or(key, str::to_owned), value)
    };
    match value {
        Value::Object(fields) => {
            fields.into_iter().filter(|(_, value)| !value.is_null()).map(field).collect()
        }
        Value::Array(items) => items.into_iter().filter(|it| !it.is_null()).map(tidy).collect(),
        other => other,
    }
}
