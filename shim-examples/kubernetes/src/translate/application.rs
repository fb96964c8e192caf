//! A pod's application, from YuniKorn's labels and annotations.

use serde::Deserialize;
use serde_json::json;

use super::settings::{self, Settings};
use super::{Hold, gang, request};
use crate::objects::{Amounts, Cluster, Labels, Meta, Pod, Quantity};
use crate::proto::si;

pub const APP_ID: &str = "yunikorn.apache.org/app-id";
const QUEUE: &str = "yunikorn.apache.org/queue";
const USER_INFO: &str = "yunikorn.apache.org/user.info";
const ALLOW_PREEMPTION: &str = "yunikorn.apache.org/allow-preemption";
const PREFIX: &str = "yunikorn.apache.org/";

pub fn id(pod: &Pod, settings: &Settings, trust_user_info: bool) -> String {
    let meta = &pod.metadata;
    let named = meta
        .label(APP_ID)
        .or_else(|| meta.annotation(APP_ID))
        .or_else(|| meta.label("applicationId"))
        .or_else(|| meta.label("spark-app-selector"));
    if let Some(id) = named {
        return match id.strip_suffix("-uniqueautogen") {
            Some(stem) => format!("{stem}-{}", meta.uid),
            None => id.to_owned(),
        };
    }
    if meta.annotation(gang::TASK_GROUPS).is_some() {
        let owner = meta.controller().map_or(&meta.uid, |owner| &owner.uid);
        return format!("{:.26}-{owner}", meta.namespace);
    }
    if settings.unique_application_ids {
        return format!("{:.26}-{}", meta.namespace, meta.uid);
    }
    // An application has one queue and one user, so pods that differ in them cannot share.
    let shared = format!("yunikorn-{}-autogen", meta.namespace);
    let claimed = trusted_user(meta, trust_user_info).and_then(Result::ok);
    let user = claimed.as_ref().map_or(account(pod), |it| &it.user);
    match (queue(meta), user) {
        ("", "default") => shared,
        (queue, user) => format!("{shared}:{queue}:{user}"),
    }
}

/// The application that this pod would start, as if it were no gang.
pub fn definition(
    id: &str,
    pod: &Pod,
    cluster: &Cluster,
    trust_user_info: bool,
) -> Result<si::AddApplicationRequest, Hold> {
    let meta = &pod.metadata;
    let mut tags = Labels::from([("namespace".to_owned(), meta.namespace.clone())]);
    if let Some(namespace) = cluster.namespaces.get(&meta.namespace) {
        add_namespace_tags(&mut tags, &namespace.metadata)
            .map_err(|cause| Hold::rejected(format!("namespace {}: {cause}", meta.namespace)))?;
    }
    let user = trusted_user(meta, trust_user_info).unwrap_or_else(|| Ok(account_user(pod)))?;
    Ok(si::AddApplicationRequest {
        application_id: id.to_owned(),
        queue_name: queue(meta).to_owned(),
        ugi: Some(user),
        tags,
        ..si::AddApplicationRequest::default()
    })
}

pub fn preemption_policy(pod: &Pod, cluster: &Cluster) -> si::PreemptionPolicy {
    let allows = |meta: &Meta| meta.annotation(ALLOW_PREEMPTION).and_then(settings::boolean);
    let class = cluster.priority_classes.get(&pod.spec.priority_class_name);
    si::PreemptionPolicy {
        allow_preempt_self: allows(&pod.metadata)
            .or_else(|| allows(&class?.metadata))
            .unwrap_or(true),
        allow_preempt_other: pod.spec.preemption_policy != "Never",
    }
}

fn queue(meta: &Meta) -> &str {
    let named = meta.label(QUEUE).or_else(|| meta.annotation(QUEUE));
    named.or_else(|| meta.label("queue")).unwrap_or_default()
}

fn account(pod: &Pod) -> &str {
    match pod.spec.service_account_name.as_str() {
        "" => "default",
        name => name,
    }
}

fn account_user(pod: &Pod) -> si::UserGroupInformation {
    let namespace = &pod.metadata.namespace;
    si::UserGroupInformation {
        user: format!("system:serviceaccount:{namespace}:{}", account(pod)),
        groups: vec![
            format!("system:serviceaccounts:{namespace}"),
            "system:serviceaccounts".to_owned(),
            "system:authenticated".to_owned(),
        ],
    }
}

fn trusted_user(meta: &Meta, trust: bool) -> Option<Result<si::UserGroupInformation, Hold>> {
    #[derive(Deserialize)]
    struct UserInfo {
        user: String,
        groups: Option<Vec<String>>,
    }
    let text = meta.annotation(USER_INFO).filter(|_| trust)?;
    Some(match serde_json::from_str(text) {
        Ok(UserInfo { user, groups }) => {
            Ok(si::UserGroupInformation { user, groups: groups.unwrap_or_default() })
        }
        Err(error) => Err(Hold::rejected(format!("annotation {USER_INFO}: {error}"))),
    })
}

fn add_namespace_tags(tags: &mut Labels, namespace: &Meta) -> Result<(), String> {
    let annotation = |name: &str| namespace.annotation(&format!("{PREFIX}{name}")).map(str::trim);
    let bad = |name: &str, cause: &dyn ToString| {
        format!("annotation {PREFIX}{name}: {}", cause.to_string())
    };
    let amounts = |name: &str| {
        let parsed = annotation(name).map(serde_json::from_str::<Amounts>);
        parsed.transpose().map_err(|error| bad(name, &error))
    };

    let mut quota = amounts("namespace.quota")?;
    if quota.is_none() {
        for (name, resource) in [("namespace.max.cpu", "cpu"), ("namespace.max.memory", "memory")] {
            if let Some(text) = annotation(name) {
                let amount: Quantity = text.parse().map_err(|error| bad(name, &error))?;
                quota.get_or_insert_default().set(resource, amount);
            }
        }
    }
    let guaranteed = amounts("namespace.guaranteed")?;
    for (tag, value) in [
        ("namespace.resourcequota", quota.as_ref().map(resource_tag)),
        ("namespace.resourceguaranteed", guaranteed.as_ref().map(resource_tag)),
        ("namespace.resourcemaxapps", annotation("namespace.maxApps").map(str::to_owned)),
        ("namespace.parentqueue", annotation("parentqueue").map(str::to_owned)),
    ] {
        tags.extend(value.map(|value| (tag.to_owned(), value)));
    }
    Ok(())
}

/// A `Resource` message as JSON, which is how YuniKorn's tags hold one.
fn resource_tag(amounts: &Amounts) -> String {
    let entry = |(name, value): (&str, i64)| (name.to_owned(), json!({"value": value}));
    let resources: serde_json::Map<_, _> = request::converted(amounts).map(entry).collect();
    json!({"resources": resources}).to_string()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::Value;

    use super::*;
    use crate::objects::{Change, parse};

    fn pod(labels: Value, annotations: Value) -> Pod {
        parse(json!({"metadata": {
            "namespace": "ml", "uid": "u1", "labels": labels, "annotations": annotations,
        }}))
    }

    fn in_namespace(annotations: Value) -> Result<si::AddApplicationRequest, Hold> {
        let mut cluster = Cluster::default();
        let namespace = parse(json!({"metadata": {"name": "ml", "annotations": annotations}}));
        cluster.namespaces.apply(Change::Put(Arc::new(namespace)));
        definition("a", &pod(json!({}), json!({})), &cluster, false)
    }

    #[test]
    fn the_id_comes_from_the_first_source_that_has_one() {
        for (labels, annotations, expected) in [
            (json!({APP_ID: "a", "applicationId": "c"}), json!({APP_ID: "b"}), "a"),
            (json!({APP_ID: "", "applicationId": "c"}), json!({APP_ID: "b"}), "b"),
            (json!({"applicationId": "c", "spark-app-selector": "d"}), json!({}), "c"),
            (json!({"spark-app-selector": "d"}), json!({}), "d"),
            (json!({APP_ID: "x-uniqueautogen"}), json!({}), "x-u1"),
            (json!({}), json!({}), "yunikorn-ml-autogen"),
            (json!({"queue": "root.a"}), json!({}), "yunikorn-ml-autogen:root.a:default"),
            (json!({}), json!({gang::TASK_GROUPS: "[]"}), "ml-u1"),
        ] {
            assert_eq!(id(&pod(labels, annotations), &Settings::default(), false), expected);
        }
    }

    #[test]
    fn the_user_annotation_counts_only_when_it_is_trusted() {
        let pod = pod(json!({}), json!({USER_INFO: r#"{"user":"ann","groups":["ml"]}"#}));
        let user = |trust| definition("a", &pod, &Cluster::default(), trust).unwrap().ugi.unwrap();
        assert_eq!(user(false).user, "system:serviceaccount:ml:default");
        assert_eq!((user(true).user, user(true).groups), ("ann".into(), vec!["ml".into()]));
    }

    #[test]
    fn a_namespace_quota_is_sent_in_the_cores_units() {
        let quota = |annotations| {
            in_namespace(annotations).unwrap().tags["namespace.resourcequota"].clone()
        };
        let expected = r#"{"resources":{"vcore":{"value":8000}}}"#;
        assert_eq!(
            quota(json!({"yunikorn.apache.org/namespace.quota": r#"{"cpu": 8}"#})),
            expected
        );
        assert_eq!(quota(json!({"yunikorn.apache.org/namespace.max.cpu": "8"})), expected);

        let bad = json!({"yunikorn.apache.org/namespace.quota": r#"{"cpu": "lots"}"#});
        let message = in_namespace(bad).unwrap_err().message;
        assert!(message.contains("namespace.quota: \"lots\" is not a quantity"), "{message}");
    }
}
