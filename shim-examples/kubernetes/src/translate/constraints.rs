//! Where a pod may run, volumes aside.

use super::selector::{self, all_of, equals, missing};
use super::{Obstacle, labels, node, preferences, request};
use crate::objects::{Labels, Pod, PodAffinityTerm, PodSpec, Spread, Toleration};
use crate::proto::si::label_requirement::Operator;
use crate::proto::si::{self, AffinityTerm, Constraints, Selector};

/// Annotations with which pods ask other schedulers for a part of a GPU.
const GPU_SHARES: [&str; 3] = ["gpu-fraction", "gpu-memory", "gpu-fraction-num-devices"];

/// Holds a pod that has a hard requirement which nothing here evaluates.
pub fn check_supported(pod: &Pod) -> Result<(), Obstacle> {
    let spec = &pod.spec;
    let share = GPU_SHARES.into_iter().find(|key| pod.metadata.annotation(key).is_some());
    if let Some(key) = share
        && !pod.has_device_claims()
        && !request::of(pod).iter().any(|(resource, _)| resource.contains("gpu"))
    {
        return Err(Obstacle::unsupported(format_args!("the annotation {key} (a share of a GPU)")));
    }
    if spec.workload_ref.is_some() {
        return Err(Obstacle::unsupported("spec.workloadRef"));
    }
    if spec.scheduling_group.is_some() {
        return Err(Obstacle::unsupported("spec.schedulingGroup"));
    }
    match spec.volumes.iter().find_map(|volume| Some((&volume.name, volume.inline_disk()?))) {
        Some((name, kind)) => Err(Obstacle::unsupported(format_args!(
            "the inline {kind} volume {name:?} (use a claim)"
        ))),
        None => Ok(()),
    }
}

/// What keeps others away from a pod, once it has a node.
pub fn exclusions(spec: &PodSpec, namespace: &str) -> Result<Constraints, Obstacle> {
    let terms = spec.affinity.iter().flat_map(|it| &it.pod_anti_affinity.required);
    let anti_affinity = terms.map(|term| Ok(over(term, pods_of(term, namespace)?)));
    Ok(Constraints {
        anti_affinity: anti_affinity.collect::<Result<_, Obstacle>>()?,
        host_ports: host_ports(spec),
        ..Constraints::default()
    })
}

/// Adds what a pod needs of its node to its `exclusions`.
pub fn add_needs(
    constraints: &mut Constraints,
    spec: &PodSpec,
    namespace: &str,
    labels: &Labels,
) -> Result<(), Obstacle> {
    constraints.node_selector = node_selector(spec)?;
    constraints.tolerations = spec.tolerations.iter().filter_map(toleration).collect();
    let spreads = spec.topology_spread_constraints.iter();
    for hard in spreads.filter(|it| !it.is_soft()) {
        constraints.spread.push(spread(hard, namespace, labels)?);
    }
    preferences::add(constraints, spec, namespace, labels);
    let Some(affinity) = &spec.affinity else { return Ok(()) };
    // Only a pod that matches every term counts for any of them.
    let terms = &affinity.pod_affinity.required;
    let partners = terms
        .iter()
        .try_fold(all_of([]), |all, term| selector::and(&all, &pods_of(term, namespace)?))?;
    constraints.affinity = terms.iter().map(|term| over(term, partners.clone())).collect();
    Ok(())
}

pub fn node_selector(spec: &PodSpec) -> Result<Option<Selector>, Obstacle> {
    let required = spec.affinity.as_ref().and_then(|it| it.node_affinity.required.as_ref());
    let mut nodes = required.map(selector::of_nodes).transpose()?;
    let exact = spec.node_selector.iter().map(|(key, value)| equals(key, value));
    selector::narrow(&mut nodes, all_of(exact))?;
    Ok(nodes)
}

/// Narrows where a pod may go, but not which nodes its spread counts.
pub fn restrict(constraints: &mut Constraints, to: Option<Selector>) {
    let own = std::mem::replace(&mut constraints.node_selector, to);
    if own != constraints.node_selector {
        for spread in constraints.spread.iter_mut().filter(|it| !it.ignore_node_selector) {
            spread.counted_nodes = Some(own.clone().unwrap_or_else(|| all_of([])));
        }
    }
}

/// The node that a DaemonSet made this pod for.
pub fn daemon_node(pod: &Pod) -> Option<&str> {
    pod.metadata.controller().filter(|owner| owner.kind == "DaemonSet")?;
    let required = pod.spec.affinity.as_ref()?.node_affinity.required.as_ref()?;
    let [term] = required.node_selector_terms.as_slice() else { return None };
    let field = term.match_fields.iter().find(|field| field.operator == "In")?;
    field.values.first().map(String::as_str)
}

/// Keeps apart, across the cluster, the pods that use one claim.
pub fn sole_user(namespace: &str, claim: &str) -> AffinityTerm {
    let users = [equals(labels::NAMESPACE, namespace), equals(labels::of_claim(claim), "")];
    AffinityTerm { selector: Some(all_of(users)), topology_key: labels::CLUSTER.to_owned() }
}

fn over(term: &PodAffinityTerm, selector: Selector) -> AffinityTerm {
    AffinityTerm { selector: Some(selector), topology_key: term.topology_key.clone() }
}

pub(super) fn pods_of(term: &PodAffinityTerm, own_namespace: &str) -> Result<Selector, Obstacle> {
    let mut namespaces = Selector::default();
    if !term.namespaces.is_empty() {
        let listed = selector::requirement(labels::NAMESPACE, Operator::In, &term.namespaces);
        namespaces = all_of([listed]);
    }
    if let Some(by_label) = &term.namespace_selector {
        namespaces
            .any_of
            .extend(all_of(selector::requirements(by_label, labels::of_namespace)?).any_of);
    }
    if namespaces.any_of.is_empty() {
        namespaces = all_of([equals(labels::NAMESPACE, own_namespace)]);
    }
    selector::and(&selector::of_labels(term.label_selector.as_ref())?, &namespaces)
}

/// The pods that a spread counts.
pub(super) fn peers(from: &Spread, namespace: &str, own: &Labels) -> Result<Selector, Obstacle> {
    let mut peers = Vec::new();
    if let Some(by_label) = &from.label_selector {
        peers = selector::requirements(by_label, str::to_owned)?;
        let shared = from.match_label_keys.iter();
        peers.extend(shared.filter_map(|key| Some(equals(key, own.get(key)?))));
    }
    // Here an empty selector counts no pod.
    if peers.is_empty() {
        return Ok(Selector::default());
    }
    peers.extend([equals(labels::NAMESPACE, namespace), missing(labels::TERMINATING)]);
    Ok(all_of(peers))
}

fn spread(from: &Spread, namespace: &str, own: &Labels) -> Result<si::SpreadConstraint, Obstacle> {
    Ok(si::SpreadConstraint {
        selector: Some(peers(from, namespace, own)?),
        topology_key: from.topology_key.clone(),
        max_skew: from.max_skew,
        min_domains: from.min_domains,
        ignore_node_selector: from.node_affinity_policy == "Ignore",
        honor_taints: from.node_taints_policy == "Honor",
        counted_nodes: None,
    })
}

/// A toleration that is not understood tolerates nothing.
fn toleration(from: &Toleration) -> Option<si::Toleration> {
    let any_value = match from.operator.as_str() {
        "Exists" => true,
        "" | "Equal" => false,
        _ => return None,
    };
    let effect = node::effect(&from.effect)?.into();
    Some(si::Toleration { key: from.key.clone(), value: from.value.clone(), any_value, effect })
}

fn host_ports(spec: &PodSpec) -> Vec<si::HostPort> {
    let sidecars = spec.init_containers.iter().filter(|container| container.is_sidecar());
    let ports = sidecars.chain(&spec.containers).flat_map(|container| &container.ports);
    ports
        .map(|it| si::HostPort {
            port: if spec.host_network { it.container_port } else { it.host_port },
            protocol: if it.protocol.is_empty() { "TCP" } else { &it.protocol }.to_owned(),
            address: if it.host_ip == "0.0.0.0" { "" } else { &it.host_ip }.to_owned(),
        })
        .filter(|it| it.port > 0)
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::objects::parse;

    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

    fn constraints(spec: Value) -> Constraints {
        let spec = parse(spec);
        let mut constraints = exclusions(&spec, "ml").unwrap();
        add_needs(&mut constraints, &spec, "ml", &parse(json!({"rev": "2"}))).unwrap();
        constraints
    }

    fn selects(selector: &Option<Selector>, labels: Value) -> bool {
        selector::matches_labels(selector.as_ref().unwrap(), &parse(labels))
    }

    #[test]
    fn one_pod_must_match_every_affinity_term() {
        let term = |key: &str| json!({"labelSelector": {"matchLabels": {key: "1"}}});
        let terms = json!({"affinity": {"podAffinity": {REQUIRED: [term("a"), term("b")]}}});
        let affinity = constraints(terms).affinity;
        assert_eq!(affinity.len(), 2);
        for term in affinity {
            assert!(selects(&term.selector, json!({"a": "1", "b": "1", "k8s:namespace": "ml"})));
            assert!(!selects(&term.selector, json!({"a": "1", "k8s:namespace": "ml"})));
            assert!(!selects(&term.selector, json!({"a": "1", "b": "1", "k8s:namespace": "x"})));
        }
    }

    #[test]
    fn listed_and_selected_namespaces_are_united() {
        let term = json!({
            "labelSelector": {},
            "namespaces": ["web"],
            "namespaceSelector": {"matchLabels": {"team": "a"}},
        });
        let all = constraints(json!({"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}));
        let selector = &all.anti_affinity[0].selector;
        assert!(selects(selector, json!({"k8s:namespace": "web"})));
        assert!(selects(selector, json!({"k8s:namespace": "x", "k8s:namespace/team": "a"})));
        assert!(!selects(selector, json!({"k8s:namespace": "ml", "team": "a"})));
    }

    #[test]
    fn spread_counts_live_peers_of_the_same_revision() {
        let all = constraints(json!({"topologySpreadConstraints": [
            {"whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}, "matchLabelKeys": ["rev"]},
            {"whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}},
            {"whenUnsatisfiable": "ScheduleAnyway"},
        ]}));
        let [peers, none] = all.spread.as_slice() else { panic!("{:?}", all.spread) };
        assert!(selects(&peers.selector, json!({"rev": "2", "k8s:namespace": "ml"})));
        assert!(!selects(&peers.selector, json!({"rev": "1", "k8s:namespace": "ml"})));
        let leaving = json!({"rev": "2", "k8s:namespace": "ml", "k8s:terminating": ""});
        assert!(!selects(&peers.selector, leaving));
        assert!(!selects(&none.selector, json!({"k8s:namespace": "ml"})));
    }

    #[test]
    fn sidecars_hold_host_ports_and_other_init_containers_do_not() {
        let all = constraints(json!({
            "containers": [{"ports": [{"containerPort": 1}, {"hostPort": 2, "hostIP": "0.0.0.0"}]}],
            "initContainers": [
                {"ports": [{"hostPort": 3}]},
                {"restartPolicy": "Always", "ports": [{"hostPort": 4, "protocol": "UDP"}]},
            ],
        }));
        let ports = all.host_ports.iter().map(|it| (it.port, &*it.protocol, &*it.address));
        assert_eq!(ports.collect::<Vec<_>>(), [(4, "UDP", ""), (2, "TCP", "")]);
    }

    #[test]
    fn what_is_not_evaluated_is_named() {
        for (spec, feature) in [
            (json!({"workloadRef": {"name": "w"}}), "workloadRef"),
            (json!({"schedulingGroup": {"podGroupName": "g"}}), "schedulingGroup"),
            (json!({"volumes": [{"name": "d", "iscsi": {}}]}), "iscsi volume \"d\""),
        ] {
            let pod = parse(json!({"spec": spec}));
            assert!(check_supported(&pod).unwrap_err().message.contains(feature));
        }
    }

    #[test]
    fn a_share_of_a_gpu_holds_a_pod_that_asks_for_no_whole_one() {
        for key in GPU_SHARES {
            let check = |requests: Value| {
                let spec = json!({"containers": [{"resources": {"requests": requests}}]});
                check_supported(&parse(
                    json!({"metadata": {"annotations": {key: "1"}}, "spec": spec}),
                ))
            };
            assert!(check(json!({"cpu": "1"})).unwrap_err().message.contains(key));
            assert_eq!(check(json!({"nvidia.com/gpu": "1"})), Ok(()));
        }
    }
}
