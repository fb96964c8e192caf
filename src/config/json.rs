//! The configuration as JSON.

use std::sync::Arc;

use serde_json::{Value, json};

use super::filter::{Filter, Names};
use super::rules::{Kind, Rule};
use super::{
    Config, Limit, PartitionConfig, PlacementRules, QueueConfig, RECOVERY_QUEUE, Template,
};
use crate::resource::{Quantities, format_quantity};

impl Config {
    /// The configuration in effect, under the file's own keys, so that it loads again.
    /// Properties include the inherited ones, and what is unset is left out.
    pub fn to_json(&self) -> Value {
        let partitions = self.partitions.iter().map(partition).collect();
        object([("checksum", self.checksum.as_str().into()), ("partitions", partitions)])
    }
}

impl PlacementRules {
    /// The rules in order, ending with `recovery`, under the field names of YuniKorn's REST API.
    pub fn describe(&self) -> Value {
        let recovery = json!({"name": "recovery", "parameters": {"queue": RECOVERY_QUEUE}});
        self.0.iter().map(describe_rule).chain([recovery]).collect()
    }
}

fn partition(partition: &PartitionConfig) -> Value {
    let node_sort = json!({
        "type": partition.node_policy.unwrap_or_default().name(),
        "resourceweights": partition.resource_weights,
    });
    let preemption = json!({
        "enabled": partition.preemption_enabled,
        "quotapreemptionenabled": partition.quota_preemption_enabled,
    });
    object([
        ("name", json!(partition.name)),
        ("queues", Value::Array(vec![queue(&partition.root, None)])),
        ("placementrules", partition.placement.0.iter().map(rule).collect()),
        ("preemption", preemption),
        ("nodesortpolicy", node_sort),
    ])
}

fn queue(this: &QueueConfig, inherited: Option<&Arc<Template>>) -> Value {
    let is_own = |own: &&Arc<Template>| !inherited.is_some_and(|above| Arc::ptr_eq(own, above));
    let children = this.children.iter().map(|child| queue(child, this.template.as_ref()));
    object([
        ("name", this.path.rsplit('.').next().into()),
        ("parent", this.is_parent.into()),
        ("resources", resources(&this.guaranteed, &this.max)),
        ("maxapplications", this.max_applications.into()),
        ("submitacl", this.submit_acl.to_string().into()),
        ("adminacl", this.admin_acl.to_string().into()),
        ("properties", json!(this.settings.properties)),
        ("childtemplate", this.template.as_ref().filter(is_own).map(|own| template(own)).into()),
        ("limits", this.limits.iter().map(limit).collect()),
        ("queues", children.collect()),
    ])
}

fn template(template: &Template) -> Value {
    object([
        ("resources", resources(&template.guaranteed, &template.max)),
        ("maxapplications", template.max_applications.into()),
        ("properties", json!(template.settings.properties)),
    ])
}

fn limit(limit: &Limit) -> Value {
    object([
        ("users", json!(limit.users)),
        ("groups", json!(limit.groups)),
        ("maxresources", quantities(&limit.max_resources)),
        ("maxapplications", limit.max_applications.into()),
    ])
}

fn resources(guaranteed: &Quantities, max: &Quantities) -> Value {
    object([("guaranteed", quantities(guaranteed)), ("max", quantities(max))])
}

fn quantities(amounts: &Quantities) -> Value {
    amounts.iter().map(|(name, amount)| (name.as_str(), format_quantity(name, amount))).collect()
}

fn rule(this: &Rule) -> Value {
    let names = |names: &Names| match names {
        Names::Pattern(pattern) => json!([pattern.as_str()]),
        listed => list(listed),
    };
    let filter = object([
        ("type", filter_type(&this.filter)),
        ("users", names(&this.filter.users)),
        ("groups", names(&this.filter.groups)),
    ]);
    object([
        ("name", this.kind.name().into()),
        ("value", json!(this.value)),
        ("create", this.create.into()),
        ("filter", filter),
        ("parent", this.parent.as_deref().map(rule).into()),
    ])
}

fn describe_rule(rule: &Rule) -> Value {
    let mut parameters = json!({"create": rule.create.to_string()});
    match rule.kind {
        Kind::Tag => parameters["tagName"] = json!(rule.value),
        Kind::Fixed => {
            parameters["queue"] = json!(rule.value);
            parameters["qualified"] = rule.is_fixed_from_root().to_string().into();
        }
        Kind::Provided | Kind::User => {}
    }
    let pattern = |names: &Names| match names {
        Names::Pattern(pattern) => pattern.as_str().into(),
        _ => Value::Null,
    };
    let filter = object([
        ("type", filter_type(&rule.filter)),
        ("userList", list(&rule.filter.users)),
        ("groupList", list(&rule.filter.groups)),
        ("userExp", pattern(&rule.filter.users)),
        ("groupExp", pattern(&rule.filter.groups)),
    ]);
    object([
        ("name", rule.kind.name().into()),
        ("parameters", parameters),
        ("filter", filter),
        ("parentRule", rule.parent.as_deref().map(describe_rule).into()),
    ])
}

fn filter_type(filter: &Filter) -> Value {
    if filter.denies { "deny".into() } else { filter.has_lists().then_some("allow").into() }
}

fn list(names: &Names) -> Value {
    match names {
        Names::Listed(names) => json!(names),
        _ => Value::Null,
    }
}

/// Leaves out what is null, false, 0 or empty.
fn object<const N: usize>(fields: [(&str, Value); N]) -> Value {
    let is_set = |value: &Value| match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_u64() != Some(0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    };
    fields.into_iter().filter(|(_, value)| is_set(value)).collect()
}
