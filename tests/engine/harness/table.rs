//! A configuration as a table, one queue a row, read by the real parser.

use std::sync::Arc;

use allot::config::Config;
use serde_json::{Value, json};

/// A row is a path below `root` (or `root`, or `partition`), then `key:value` settings:
///
/// ```text
/// partition nodesortpolicy.type:binpacking create:true
/// team      max:vcore=8,memory=4Gi apps:3 user[*]:2 group[ops]:apps=1 template.max:2
/// team.web  guaranteed:4 priority.offset:10
/// ```
///
/// A bare amount is cores, and any other key of a queue is a property.
pub fn config(rows: &[impl AsRef<str>]) -> Arc<Config> {
    let mut partition = json!({
        "name": "default",
        "placementrules": [{"name": "provided"}],
        "queues": [{"name": "root", "submitacl": "*"}],
    });
    for row in rows {
        let mut words = row.as_ref().split_whitespace();
        let path = words.next().unwrap();
        let settings = words.map(|word| word.split_once(':').unwrap());
        if path == "partition" {
            settings.for_each(|(key, value)| set_on_partition(&mut partition, key, value));
        } else {
            let names = path.split('.').filter(|name| *name != "root");
            let queue = names.fold(&mut partition["queues"][0], child);
            settings.for_each(|(key, value)| set_on_queue(queue, key, value));
        }
    }
    let text = json!({"partitions": [partition]}).to_string();
    Arc::new(Config::parse(&text).unwrap_or_else(|error| panic!("{error}\n{text}")))
}

fn list(value: &mut Value) -> &mut Vec<Value> {
    if value.is_null() {
        *value = json!([]);
    }
    value.as_array_mut().unwrap()
}

fn child<'a>(parent: &'a mut Value, name: &str) -> &'a mut Value {
    let children = list(&mut parent["queues"]);
    let index = children.iter().position(|child| child["name"] == name).unwrap_or_else(|| {
        children.push(json!({"name": name}));
        children.len() - 1
    });
    &mut children[index]
}

fn scalar(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|_| json!(text))
}

fn amounts(text: &str) -> Value {
    let pairs = text.split(',').map(|pair| pair.split_once('=').unwrap_or(("vcore", pair)));
    pairs.map(|(name, amount)| (name, scalar(amount))).collect()
}

fn set_on_partition(partition: &mut Value, key: &str, value: &str) {
    match key {
        "create" => partition["placementrules"][0]["create"] = scalar(value),
        "weights" => partition["nodesortpolicy"]["resourceweights"] = amounts(value),
        _ => *key.split('.').fold(partition, |parent, key| &mut parent[key]) = scalar(value),
    }
}

fn set_on_queue(queue: &mut Value, key: &str, value: &str) {
    if let Some(key) = key.strip_prefix("template.") {
        return set_on_queue(&mut queue["childtemplate"], key, value);
    }
    if let Some((kind, name)) = key.strip_suffix(']').and_then(|key| key.split_once('[')) {
        let mut limit = json!({"limit": key, format!("{kind}s"): [name]});
        for (resource, amount) in amounts(value).as_object().unwrap() {
            match resource.as_str() {
                "apps" => limit["maxapplications"] = amount.clone(),
                _ => limit["maxresources"][resource] = amount.clone(),
            }
        }
        return list(&mut queue["limits"]).push(limit);
    }
    match key {
        "guaranteed" | "max" => queue["resources"][key] = amounts(value),
        "apps" => queue["maxapplications"] = scalar(value),
        "parent" => queue["parent"] = scalar(value),
        _ => queue["properties"][key] = json!(value),
    }
}
