//! Selectors as the protocol has them: an OR of ANDs.

use std::collections::{BTreeMap, BTreeSet};

use super::{Obstacle, labels};
use crate::objects::{LabelSelector, Labels, NodeSelector, NodeSelectorTerm, Requirement};
use crate::proto::si::label_requirement::Operator;
use crate::proto::si::{LabelRequirement, Selector, SelectorTerm};

/// The most alternatives that the AND of two selectors may have.
const TERMS_MAX: usize = 256;

pub(super) fn requirement(
    key: impl Into<String>,
    operator: Operator,
    values: impl IntoIterator<Item = impl Into<String>>,
) -> LabelRequirement {
    let values = values.into_iter().map(Into::into).collect();
    LabelRequirement { key: key.into(), operator: operator.into(), values }
}

pub(super) fn equals(key: impl Into<String>, value: &str) -> LabelRequirement {
    requirement(key, Operator::In, [value])
}

pub fn missing(key: &str) -> LabelRequirement {
    requirement(key, Operator::DoesNotExist, None::<String>)
}

pub(super) fn all_of(requirements: impl IntoIterator<Item = LabelRequirement>) -> Selector {
    Selector { any_of: vec![SelectorTerm { all_of: requirements.into_iter().collect() }] }
}

pub fn and(left: &Selector, right: &Selector) -> Result<Selector, Obstacle> {
    let count = left.any_of.len().saturating_mul(right.any_of.len());
    if count > TERMS_MAX {
        return Err(Obstacle::unsupported(format_args!(
            "selectors that combine to {count} alternatives (the limit is {TERMS_MAX})"
        )));
    }
    let pairs = left.any_of.iter().flat_map(|a| right.any_of.iter().map(move |b| (a, b)));
    let join = |(a, b): (&SelectorTerm, &SelectorTerm)| SelectorTerm {
        all_of: a.all_of.iter().chain(&b.all_of).cloned().collect(),
    };
    Ok(Selector { any_of: pairs.map(join).collect() })
}

/// ANDs into a selector, where `None` allows everything.
pub fn narrow(selector: &mut Option<Selector>, by: Selector) -> Result<(), Obstacle> {
    if !by.any_of.iter().any(|term| term.all_of.is_empty()) {
        *selector = Some(match selector {
            Some(selector) => and(selector, &by)?,
            None => by,
        });
    }
    Ok(())
}

/// The OR of terms. Those that differ only in the values of their first `In`
/// become one, so that a thousand local volumes make a single term.
pub(super) fn any_of(terms: impl IntoIterator<Item = SelectorTerm>) -> Selector {
    type Shape = Vec<(String, i32, Vec<String>)>;
    let mut merged: BTreeMap<Shape, (SelectorTerm, BTreeSet<String>)> = BTreeMap::new();
    let first_in = |term: &SelectorTerm| {
        term.all_of.iter().position(|requirement| requirement.operator() == Operator::In)
    };
    for mut term in terms {
        let values = first_in(&term).map(|at| std::mem::take(&mut term.all_of[at].values));
        let shape = term.all_of.iter().map(|it| (it.key.clone(), it.operator, it.values.clone()));
        let (_, union) = merged.entry(shape.collect()).or_insert((term, BTreeSet::new()));
        union.extend(values.into_iter().flatten());
    }
    let restore = |(mut term, union): (SelectorTerm, BTreeSet<String>)| {
        if let Some(at) = first_in(&term) {
            term.all_of[at].values = union.into_iter().collect();
        }
        term
    };
    Selector { any_of: merged.into_values().map(restore).collect() }
}

fn expression(key: String, from: &Requirement) -> Result<LabelRequirement, Obstacle> {
    let operator = match from.operator.as_str() {
        "In" => Operator::In,
        "NotIn" => Operator::NotIn,
        "Exists" => Operator::Exists,
        "DoesNotExist" => Operator::DoesNotExist,
        "Gt" => Operator::GreaterThan,
        "Lt" => Operator::LessThan,
        other => {
            return Err(Obstacle::unsupported(format_args!("the selector operator {other:?}")));
        }
    };
    Ok(requirement(key, operator, &from.values))
}

/// The requirements of a label selector, on the keys that `rename` gives.
pub(super) fn requirements(
    selector: &LabelSelector,
    rename: fn(&str) -> String,
) -> Result<Vec<LabelRequirement>, Obstacle> {
    let exact = selector.match_labels.iter().map(|(key, value)| Ok(equals(rename(key), value)));
    let expressions = selector.match_expressions.iter().map(|it| expression(rename(&it.key), it));
    exact.chain(expressions).collect()
}

/// A missing selector matches nothing, and an empty one everything.
pub(super) fn of_labels(selector: Option<&LabelSelector>) -> Result<Selector, Obstacle> {
    selector.map_or(Ok(Selector::default()), |it| requirements(it, str::to_owned).map(all_of))
}

/// `None` for a term that matches no node: an empty one, or one that compares
/// with something other than an integer.
pub(super) fn of_node_term(term: &NodeSelectorTerm) -> Result<Option<SelectorTerm>, Obstacle> {
    let expressions = term.match_expressions.iter().map(|it| expression(it.key.clone(), it));
    let fields = term.match_fields.iter().map(|field| match field.key.as_str() {
        "metadata.name" => expression(labels::NODE.to_owned(), field),
        other => Err(Obstacle::unsupported(format_args!("the node field {other:?}"))),
    });
    let all_of: Vec<_> = expressions.chain(fields).collect::<Result<_, _>>()?;
    let sound = all_of.iter().all(|it| {
        !matches!(it.operator(), Operator::GreaterThan | Operator::LessThan) || bound(it).is_some()
    });
    Ok((sound && !all_of.is_empty()).then_some(SelectorTerm { all_of }))
}

pub(super) fn of_nodes(selector: &NodeSelector) -> Result<Selector, Obstacle> {
    let terms = selector.node_selector_terms.iter().filter_map(|it| of_node_term(it).transpose());
    Ok(any_of(terms.collect::<Result<Vec<_>, _>>()?))
}

fn bound(requirement: &LabelRequirement) -> Option<i64> {
    match requirement.values.as_slice() {
        [value] => value.parse().ok(),
        _ => None,
    }
}

pub fn matches<'a>(selector: &Selector, label: impl Fn(&str) -> Option<&'a str>) -> bool {
    let holds = |requirement: &LabelRequirement| {
        let value = label(&requirement.key);
        let listed = || value.is_some_and(|value| requirement.values.iter().any(|it| it == value));
        let numbers = || value.and_then(|it| it.parse::<i64>().ok()).zip(bound(requirement));
        match requirement.operator() {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::GreaterThan => numbers().is_some_and(|(value, bound)| value > bound),
            Operator::LessThan => numbers().is_some_and(|(value, bound)| value < bound),
        }
    };
    selector.any_of.iter().any(|term| term.all_of.iter().all(holds))
}

pub(super) fn matches_labels(selector: &Selector, labels: &Labels) -> bool {
    matches(selector, |key| labels.get(key).map(String::as_str))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::objects::parse;

    fn selects(terms: Value, labels: Value) -> bool {
        let selector = of_nodes(&parse(json!({"nodeSelectorTerms": terms}))).unwrap();
        matches_labels(&selector, &parse(labels))
    }

    fn term(operator: &str, values: &[&str]) -> Value {
        json!({"matchExpressions": [{"key": "k", "operator": operator, "values": values}]})
    }

    #[test]
    fn operators_treat_missing_and_odd_values_as_kubernetes_does() {
        assert!(selects(json!([term("NotIn", &["a"])]), json!({})));
        assert!(selects(json!([term("Gt", &["9"])]), json!({"k": "10"})));
        assert!(!selects(json!([term("Lt", &["9"])]), json!({"k": "x"})));
        assert!(!selects(json!([term("Lt", &["x"])]), json!({"k": "1"})));
        assert!(selects(json!([term("Lt", &["x"]), term("Exists", &[])]), json!({"k": "1"})));
        assert!(!selects(json!([{}]), json!({"k": "1"})));
    }

    #[test]
    fn many_single_host_terms_become_one() {
        let hosts = (0..1000).flat_map(|n| all_of([equals("host", &format!("n{n}"))]).any_of);
        let selector = any_of(hosts.chain(all_of([missing("host")]).any_of));
        assert_eq!(selector.any_of.len(), 2);
        assert!(matches(&selector, |_| Some("n999")));
        assert!(!matches(&selector, |_| Some("n1000")));
    }

    #[test]
    fn a_product_past_the_limit_is_refused_by_name() {
        let wide = |n| any_of((0..n).flat_map(|n| all_of([missing(&format!("k{n}"))]).any_of));
        assert_eq!(and(&wide(16), &wide(16)).unwrap().any_of.len(), 256);
        assert!(and(&wide(16), &wide(17)).unwrap_err().message.contains("272 alternatives"));
    }
}
