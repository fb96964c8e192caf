//! Node traits and an ask's constraints, from the wire.

use crate::engine::{
    AffinityTerm, Cause, Constraints, Device, GPUS_PER_NODE_MAX, GangPart, GangTopology, HostPort,
    LabelTest, NodeTraits, PeerPreference, Preference, Rejection, Requirement, Selector, Spread,
    Taint, TaintEffect, Term, Toleration,
};
use crate::proto::si;
use crate::proto::si::label_requirement::Operator;
use crate::resource::Name;
use crate::serving::limits::{self, Checked, name};

pub fn invalid(message: impl Into<String>) -> Rejection {
    Rejection::new(Cause::Invalid, message)
}

pub fn known<E: TryFrom<i32>>(what: &str, number: i32) -> Checked<E> {
    E::try_from(number).map_err(|_| invalid(format!("unknown {what} {number}")))
}

pub fn required_name(what: &str, text: &str) -> Checked<Name> {
    if text.is_empty() { Err(invalid(format!("{what} is empty"))) } else { name(what, text) }
}

fn each<W, T>(items: &[W], convert: impl Fn(&W) -> Checked<T>) -> Checked<Vec<T>> {
    items.iter().map(convert).collect()
}

pub fn traits(traits: &si::NodeTraits) -> Checked<NodeTraits> {
    limits::at_most("taints", traits.taints.len(), limits::ENTRIES, "entries")?;
    limits::at_most("devices", traits.devices.len(), GPUS_PER_NODE_MAX, "entries")?;
    Ok(NodeTraits {
        labels: limits::map("labels", &traits.labels, limits::NAME_BYTES)?,
        taints: each(&traits.taints, taint)?,
        devices: traits.devices.iter().map(device).collect::<Checked<_>>()?,
    })
}

fn device(wire: &si::Device) -> Checked<Device> {
    let capacity = wire.capacity.iter().flat_map(|it| &it.resources);
    limits::at_most("a device's capacity", capacity.clone().count(), limits::ENTRIES, "kinds")?;
    let amount = |(key, amount): (&String, &si::Quantity)| {
        Ok((name("a capacity's name", key)?, amount.value))
    };
    Ok(Device {
        name: device_name(&wire.name)?,
        resource: name("a device's resource", &wire.resource)?,
        attributes: limits::map("a device's attributes", &wire.attributes, limits::NAME_BYTES)?,
        capacity: capacity.map(amount).collect::<Checked<_>>()?,
        is_failed: wire.failed,
    })
}

pub fn device_name(text: &str) -> Checked<Name> {
    limits::at_most("a device's name", text.len(), limits::DEVICE_NAME_BYTES, "bytes")?;
    Ok(text.into())
}

pub fn constraints(wire: &si::Constraints) -> Checked<Constraints> {
    let required_node = name("requiredNode", &wire.required_node)?;
    Ok(Constraints {
        node_selector: wire.node_selector.as_ref().map(selector).transpose()?,
        preferences: each(&wire.preferences, preference)?,
        tolerations: each(&wire.tolerations, toleration)?,
        required_node: Some(required_node).filter(|node| !node.is_empty()),
        host_ports: each(&wire.host_ports, host_port)?,
        affinity: each(&wire.affinity, affinity)?,
        anti_affinity: each(&wire.anti_affinity, affinity)?,
        spread: each(&wire.spread, spread)?,
        peer_preferences: each(&wire.peer_preferences, peer_preference)?,
        part: wire.gang_part.as_ref().map(gang_part).transpose()?,
    })
}

fn effect(number: i32) -> Checked<Option<TaintEffect>> {
    Ok(match known("taint effect", number)? {
        si::TaintEffect::AnyEffect => None,
        si::TaintEffect::NoSchedule => Some(TaintEffect::NoSchedule),
        si::TaintEffect::PreferNoSchedule => Some(TaintEffect::PreferNoSchedule),
        si::TaintEffect::NoExecute => Some(TaintEffect::NoExecute),
    })
}

fn taint(wire: &si::Taint) -> Checked<Taint> {
    Ok(Taint {
        key: required_name("a taint's key", &wire.key)?,
        value: name("a taint's value", &wire.value)?,
        effect: effect(wire.effect)?.unwrap_or(TaintEffect::NoSchedule),
    })
}

fn toleration(wire: &si::Toleration) -> Checked<Toleration> {
    if wire.key.is_empty() && !wire.any_value {
        return Err(invalid("a toleration with an empty key needs anyValue"));
    }
    Ok(Toleration {
        key: name("a toleration's key", &wire.key)?,
        value: (!wire.any_value).then(|| name("a toleration's value", &wire.value)).transpose()?,
        effect: effect(wire.effect)?,
    })
}

fn selector(wire: &si::Selector) -> Checked<Selector> {
    Ok(Selector { any_of: each(&wire.any_of, term)? })
}

fn term(wire: &si::SelectorTerm) -> Checked<Term> {
    Ok(Term { all_of: each(&wire.all_of, requirement)? })
}

fn requirement(wire: &si::LabelRequirement) -> Checked<Requirement> {
    let key = required_name("a requirement's key", &wire.key)?;
    let operator: Operator = known("label operator", wire.operator)?;
    let takes = |what: &str| invalid(format!("{} on {key:?} takes {what}", operator.as_str_name()));
    let values = || match wire.values.as_slice() {
        [] => Err(takes("at least one value")),
        values => each(values, |value| name("a requirement's value", value)),
    };
    let bound = || match wire.values.as_slice() {
        [value] => value.parse().map_err(|_| takes("one integer")),
        _ => Err(takes("one integer")),
    };
    let test = match operator {
        Operator::In => LabelTest::In(values()?),
        Operator::NotIn => LabelTest::NotIn(values()?),
        Operator::Exists | Operator::DoesNotExist if !wire.values.is_empty() => {
            return Err(takes("no values"));
        }
        Operator::Exists => LabelTest::Exists,
        Operator::DoesNotExist => LabelTest::DoesNotExist,
        Operator::GreaterThan => LabelTest::GreaterThan(bound()?),
        Operator::LessThan => LabelTest::LessThan(bound()?),
    };
    Ok(Requirement { key, test })
}

fn preference(wire: &si::NodePreference) -> Checked<Preference> {
    let term = wire.term.as_ref().map(term).transpose()?.unwrap_or_default();
    Ok(Preference { weight: wire.weight, term })
}

fn host_port(wire: &si::HostPort) -> Checked<HostPort> {
    if !(1..=u32::from(u16::MAX)).contains(&wire.port) {
        return Err(invalid(format!("host port {} is not from 1 to 65535", wire.port)));
    }
    let address = if wire.address == "0.0.0.0" { "" } else { &wire.address };
    Ok(HostPort {
        port: wire.port,
        protocol: name("a host port's protocol", &wire.protocol)?,
        address: name("a host port's address", address)?,
    })
}

fn affinity(wire: &si::AffinityTerm) -> Checked<AffinityTerm> {
    Ok(AffinityTerm {
        selector: wire.selector.as_ref().map(selector).transpose()?.unwrap_or_default(),
        topology_key: required_name("an affinity term's topologyKey", &wire.topology_key)?,
    })
}

fn spread(wire: &si::SpreadConstraint) -> Checked<Spread> {
    if wire.max_skew == 0 {
        return Err(invalid("a spread constraint needs a maxSkew of at least 1"));
    }
    Ok(Spread {
        selector: wire.selector.as_ref().map(selector).transpose()?.unwrap_or_default(),
        topology_key: required_name("a spread constraint's topologyKey", &wire.topology_key)?,
        max_skew: wire.max_skew,
        min_domains: wire.min_domains,
        ignore_node_selector: wire.ignore_node_selector,
        honor_taints: wire.honor_taints,
        counted_nodes: wire.counted_nodes.as_ref().map(selector).transpose()?,
    })
}

fn peer_preference(wire: &si::PeerPreference) -> Checked<PeerPreference> {
    let term = wire.term.as_ref().ok_or_else(|| invalid("a peer preference needs a term"))?;
    Ok(PeerPreference { weight: wire.weight, term: affinity(term)? })
}

fn gang_part(wire: &si::GangPart) -> Checked<GangPart> {
    Ok(GangPart {
        name: required_name("gangPart.name", &wire.name)?,
        label_key: required_name("gangPart.labelKey", &wire.label_key)?,
    })
}

pub fn gang_topology(wire: &si::GangTopology) -> Checked<GangTopology> {
    let preferred = name("gangTopology.preferredLabelKey", &wire.preferred_label_key)?;
    if !preferred.is_empty() && !wire.required {
        return Err(invalid("gangTopology.preferredLabelKey needs a required labelKey above it"));
    }
    Ok(GangTopology {
        label_key: required_name("gangTopology.labelKey", &wire.label_key)?,
        required: wire.required,
        preferred_key: Some(preferred).filter(|key| !key.is_empty() && *key != wire.label_key),
    })
}
