//! A StatefulSet's rollout: its settings, its names and its instances' health.

use super::settings::boolean;
use crate::objects::{Meta, Pod, StatefulSet, qualified};
use crate::proto::admin::{InstanceReport, InstanceSpec, RolloutSettings, RolloutStrategy};

const ROLLOUT: &str = "allot/rollout";
/// The revision that the shim last put back into the template.
pub const ROLLED_BACK_TO: &str = "allot/rolled-back-to";
/// No pod may choose an application id that starts with this.
pub const PREFIX: &str = "statefulset.";

/// Why a container waits, where waiting longer is unlikely to help.
const HOPELESS: [&str; 3] = ["CrashLoopBackOff", "InvalidImageName", "ErrImageNeverPull"];

pub fn is_wanted(set: &StatefulSet) -> bool {
    set.metadata.annotations.get(ROLLOUT).is_some_and(|text| boolean(text) != Some(false))
}

pub fn application(set: &Meta) -> String {
    format!("{PREFIX}{}.{}", set.namespace, set.name)
}

/// The key of an application's set. A namespace has no dot.
pub fn set_of(application: &str) -> Option<String> {
    let (namespace, name) = application.strip_prefix(PREFIX)?.split_once('.')?;
    Some(qualified(namespace, name))
}

/// The key of a rollout says what it is for, since a restarted shim knows nothing else of it.
pub struct Purpose<'a> {
    pub revision: &'a str,
    pub replicas: u32,
}

impl<'a> Purpose<'a> {
    pub fn key(set: &StatefulSet) -> String {
        let (meta, revision) = (&set.metadata, &set.status.update_revision);
        format!("k8s.{:.8}.{}.{}.{revision}", meta.uid, meta.generation, set.spec.replicas)
    }

    /// `None` for a rollout that someone else started.
    pub fn of(key: &'a str) -> Option<Self> {
        let mut parts = key.strip_prefix("k8s.")?.splitn(4, '.').skip(2);
        Some(Self { replicas: parts.next()?.parse().ok()?, revision: parts.next()? })
    }
}

pub fn settings(set: &StatefulSet) -> Result<RolloutSettings, String> {
    if set.spec.update_strategy.kind != "OnDelete" {
        return Err(format!("annotation {ROLLOUT} needs spec.updateStrategy.type: OnDelete"));
    }
    let mut settings = RolloutSettings { highest_first: true, ..RolloutSettings::default() };
    let text = set.metadata.annotation(ROLLOUT).filter(|text| boolean(text).is_none());
    let text = text.unwrap_or_default().trim_start_matches('\u{feff}');
    // A comma parts settings, and also the sizes of batches.
    let mut last = "";
    for word in text.split([' ', ',', ';', '\t', '\r', '\n']).filter(|word| !word.is_empty()) {
        let (key, value) = match word.split_once('=') {
            Some(pair) => pair,
            None if last.eq_ignore_ascii_case("batches") => (last, word),
            None => return Err(format!("annotation {ROLLOUT}: {word:?} is not key=value")),
        };
        let set = apply(&mut settings, key, value.trim_matches(['"', '\'']));
        set.map_err(|cause| format!("annotation {ROLLOUT}: {word:?} {cause}"))?;
        last = key;
    }
    // What a rollback has restored is not rolled back in its turn.
    settings.no_rollback |= set.metadata.annotation(ROLLED_BACK_TO) == set.revision();
    Ok(settings)
}

fn apply(settings: &mut RolloutSettings, key: &str, value: &str) -> Result<(), &'static str> {
    let count = || value.parse::<u32>().map_err(|_| "needs a whole number");
    let size = || count().ok().filter(|size| *size > 0).ok_or("needs a number from 1 up");
    let flag = || boolean(value).ok_or("needs true or false");
    let time = || {
        let time = humantime::parse_duration(value).ok();
        time.and_then(|it| u64::try_from(it.as_millis()).ok()).ok_or("needs a time such as 30s")
    };
    let batches = settings.strategy() == RolloutStrategy::Batches;
    match key.to_ascii_lowercase().as_str() {
        "window" if settings.sizes.is_empty() => settings.sizes.push(size()?),
        "batches" if batches || settings.sizes.is_empty() => {
            settings.set_strategy(RolloutStrategy::Batches);
            settings.sizes.push(size()?);
        }
        "window" | "batches" => return Err("follows another window or batches"),
        "pauseafterbatch" => settings.pause_after_batch = flag()?,
        "healthyfor" => settings.healthy_for_ms = Some(time()?),
        "deadline" => settings.deadline_ms = time()?,
        "maxfailuresperinstance" => settings.max_failures_per_instance = count()?,
        "maxfailedinstances" => settings.max_failed_instances = count()?,
        "minhealthy" => settings.min_healthy = count()?,
        "rollback" => settings.no_rollback = !flag()?,
        "pulseinterval" => settings.pulse_interval_ms = time()?,
        "keepplace" => settings.keep_place_ms = time()?,
        _ => return Err("is not a setting"),
    }
    Ok(())
}

pub fn report(application: &str, instance: u32, pod: &Pod) -> InstanceReport {
    let is_ready = pod.is_ready();
    let containers =
        pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
    let waits = containers.map(|it| &it.state.waiting.reason).find(|reason| !reason.is_empty());
    let message = match waits {
        _ if pod.metadata.is_terminating() => "it is terminating",
        _ if is_ready => "",
        Some(reason) => reason,
        None if pod.node().is_none() => "it has no node",
        None => "it is not ready",
    };
    InstanceReport {
        application: application.to_owned(),
        instance,
        allocation_key: pod.metadata.uid.to_string(),
        spec: Some(InstanceSpec { payload: pod.revision().to_owned(), ..Default::default() }),
        healthy: message.is_empty(),
        failed: HOPELESS.contains(&message),
        message: message.to_owned(),
        ..InstanceReport::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::objects::parse;
    use crate::translate::request;

    fn set(annotation: &str) -> StatefulSet {
        let resources = json!({"limits": {"cpu": "2", "memory": "2"}, "requests": {"memory": "1"}});
        parse(json!({
            "metadata": {"annotations": {ROLLOUT: annotation}},
            "spec": {
                "replicas": 3,
                "updateStrategy": {"type": "OnDelete"},
                "template": {"spec": {"containers": [{"resources": resources}]}},
            },
            "status": {"updateRevision": "db.v2-abc"},
        }))
    }

    #[test]
    fn settings_are_read_as_people_write_them() {
        let clean = settings(&set("batches=1,5 healthyFor=2s")).unwrap();
        assert_eq!((&*clean.sizes, clean.healthy_for_ms), (&[1, 5][..], Some(2000)));
        assert_eq!(settings(&set("\u{feff}Batches=1, 5,\r\nhealthyfor=\"2s\";")), Ok(clean));
        assert_eq!(settings(&set("True")), settings(&set("")));
        assert!(!is_wanted(&set("false")));
    }

    #[test]
    fn a_bad_setting_is_named() {
        for (text, cause) in [
            ("windw=2", "\"windw=2\" is not a setting"),
            ("window=0", "from 1 up"),
            ("window=2 batches=3", "follows another"),
            ("deadline=30", "a time such as 30s"),
            ("window 2", "is not key=value"),
        ] {
            assert!(settings(&set(text)).unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn a_key_gives_back_its_purpose() {
        let key = Purpose::key(&set(""));
        let purpose = Purpose::of(&key).unwrap();
        assert_eq!((purpose.revision, purpose.replicas), ("db.v2-abc", 3));
    }

    #[test]
    fn a_templates_limits_stand_in_for_missing_requests() {
        let size = request::of(&set("").spec.template);
        assert_eq!((size.get("vcore"), size.get("memory")), (2000, 1));
    }
}
