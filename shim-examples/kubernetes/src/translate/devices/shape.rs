//! What a pod's unallocated claims ask for. Pods that ask for the same have one shape.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::objects::{Cluster, DeviceClaim, ExactRequest, Key, Quantity, Unread};
use crate::translate::Obstacle;

#[derive(Debug, Default, Hash)]
pub struct Shape {
    /// Also that of the resource which counts the room for it.
    pub name: Key,
    pub(super) requests: Vec<Request>,
    pub(super) rules: Vec<Rule>,
}

#[derive(Debug, Hash)]
pub(super) struct Request {
    /// Its claim's place among the pod's.
    pub claim: usize,
    /// The best first.
    pub alternatives: Vec<Alternative>,
}

#[derive(Debug, Hash)]
pub(super) struct Alternative {
    /// `REQUEST` or `REQUEST/ALTERNATIVE`.
    pub name: String,
    pub class: String,
    /// Those of its class come first.
    pub selectors: Vec<Key>,
    /// `None` is all that match.
    pub count: Option<usize>,
    pub capacity: BTreeMap<String, Quantity>,
    /// Places in `Shape::rules`.
    pub rules: Vec<usize>,
}

/// The devices that it covers have one value of an attribute, or all have different ones.
#[derive(Debug, Hash)]
pub(super) struct Rule {
    pub attribute: String,
    pub is_distinct: bool,
}

/// Whether a list of requests, of which none means all, has this one.
pub(super) fn covers<'a>(listed: impl IntoIterator<Item = &'a str>, name: &str) -> bool {
    let mut listed = listed.into_iter().peekable();
    listed.peek().is_none() || listed.any(|it| it == name || Some(it) == name.split('/').next())
}

impl Shape {
    pub fn of(cluster: &Cluster, claims: &[&DeviceClaim]) -> Result<Self, Obstacle> {
        let mut shape = Self::default();
        for (place, claim) in claims.iter().enumerate() {
            shape.add(cluster, place, claim)?;
        }
        let mut hasher = DefaultHasher::new();
        shape.hash(&mut hasher);
        shape.name = format!("claims-{:016x}", hasher.finish()).into();
        Ok(shape)
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn selectors(&self) -> impl Iterator<Item = &Key> {
        self.requests.iter().flat_map(|it| &it.alternatives).flat_map(|it| &it.selectors)
    }

    fn add(
        &mut self,
        cluster: &Cluster,
        place: usize,
        claim: &DeviceClaim,
    ) -> Result<(), Obstacle> {
        let wanted = &claim.spec.devices;
        check(claim, &wanted.unread)?;
        let first_rule = self.rules.len();
        for it in &wanted.constraints {
            check(claim, &it.unread)?;
            let attribute = it.match_attribute.as_ref().or(it.distinct_attribute.as_ref());
            let attribute = attribute.ok_or_else(|| refusal(claim, "an empty constraint"))?.clone();
            self.rules.push(Rule { attribute, is_distinct: it.match_attribute.is_none() });
        }
        for request in &wanted.requests {
            check(claim, &request.unread)?;
            let exact = request.exactly.iter().map(|it| (request.name.clone(), it));
            let listed = request.first_available.iter();
            let mut alternatives = Vec::new();
            for (name, it) in
                exact.chain(listed.map(|it| (format!("{}/{}", request.name, it.name), it)))
            {
                let rules = (first_rule..).zip(&wanted.constraints);
                let rules =
                    rules.filter(|(_, it)| covers(it.requests.iter().map(String::as_str), &name));
                let rules = rules.map(|(place, _)| place).collect();
                alternatives.push(Alternative { name, rules, ..alternative(cluster, claim, it)? });
            }
            self.requests.push(Request { claim: place, alternatives });
        }
        Ok(())
    }
}

fn alternative(
    cluster: &Cluster,
    claim: &DeviceClaim,
    from: &ExactRequest,
) -> Result<Alternative, Obstacle> {
    let class = from.device_class_name.clone();
    let Some(found) = cluster.device_classes.get(&class) else {
        return Err(Obstacle::waiting(format!("device class {class:?} does not exist")));
    };
    let selectors = found.spec.selectors.iter().chain(&from.selectors);
    let parts = selectors.clone().map(|it| &it.unread).chain([&from.unread, &from.capacity.unread]);
    for unread in parts {
        check(claim, unread)?;
    }
    Ok(Alternative {
        name: String::new(),
        class,
        selectors: selectors.map(|it| it.cel.expression.clone()).collect(),
        count: match from.allocation_mode.as_str() {
            "" | "ExactCount" => Some(from.count.max(1)),
            "All" => None,
            other => return Err(refusal(claim, &format!("the allocationMode {other:?}"))),
        },
        capacity: from.capacity.requests.clone(),
        rules: Vec::new(),
    })
}

fn check(claim: &DeviceClaim, unread: &Unread) -> Result<(), Obstacle> {
    unread.0.as_ref().map_or(Ok(()), |field| Err(refusal(claim, field)))
}

fn refusal(claim: &DeviceClaim, what: &str) -> Obstacle {
    Obstacle::unsupported(format_args!("{what} in resource claim {:?}", claim.metadata.name))
}
