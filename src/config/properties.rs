//! A queue's `properties`. A bad value is a warning, and the default applies.

use std::time::Duration;

use super::field::{Field, Reading, choose, closest, quoted};
use super::{
    ConfigError, Factor, Overcommit, PartitionProperties, PreemptionPolicy, PriorityReach,
    QueueSettings, SortPolicy, resources,
};
use crate::resource::{Name, VCORE};

const FACTOR: &str = "overcommit-factor";
const ROOT_FACTOR: Factor = Factor { billionths: 1_200_000_000 };
const LEVELS_MAX: usize = 16;
const SWITCH: [(&str, bool); 2] = [("enabled", true), ("disabled", false)];
/// Go's longest duration, some 292 years. It leaves room to add a time.
const LONGEST: Duration = Duration::from_nanos(i64::MAX as u64);

struct Property {
    key: &'static str,
    /// What a bad value falls back to.
    default: &'static str,
    set: fn(&mut QueueSettings, &str) -> Result<(), String>,
}

const PROPERTIES: [Property; 19] = [
    Property {
        key: "application.sort.policy",
        default: "fifo",
        set: |settings, text| {
            // YuniKorn has retired this policy, and sorts such queues by fifo too.
            let text = if text.eq_ignore_ascii_case("stateaware") { "fifo" } else { text };
            choose(text, SortPolicy::NAMED).map(|value| settings.sort_policy = value)
        },
    },
    Property {
        key: "application.sort.priority",
        default: "enabled",
        set: |settings, text| choose(text, &SWITCH).map(|value| settings.sort_by_priority = value),
    },
    Property {
        key: "priority.policy",
        default: "default",
        set: |settings, text| {
            let policies = [("default", false), ("fence", true)];
            choose(text, &policies).map(|value| settings.priority_fence = value)
        },
    },
    Property {
        key: "priority.offset",
        default: "0",
        set: |settings, text| {
            let refusal = |_| format!("{} is not a whole number that fits 32 bits", quoted(text));
            text.parse().map(|value| settings.priority_offset = value).map_err(refusal)
        },
    },
    Property {
        key: "preemption.policy",
        default: "default",
        set: |settings, text| {
            use PreemptionPolicy::{Default, Disabled, Fence};
            let policies = [("default", Default), ("fence", Fence), ("disabled", Disabled)];
            choose(text, &policies).map(|value| settings.preemption_policy = value)
        },
    },
    Property {
        key: "preemption.delay",
        default: "30s",
        set: |settings, text| positive(text).map(|value| settings.preemption_delay = value),
    },
    Property {
        key: "quota.preemption.delay",
        default: "off",
        set: |settings, text| {
            or_off(text, positive).map(|value| settings.quota_preemption_delay = value)
        },
    },
    Property {
        key: "preemption.priority",
        default: "disabled",
        set: |settings, text| {
            use PriorityReach::{Everywhere, Nowhere, OwnLeaf};
            let reaches = [("enabled", OwnLeaf), ("disabled", Nowhere), ("everywhere", Everywhere)];
            choose(text, &reaches).map(|value| settings.preempt_by_priority = value)
        },
    },
    Property {
        key: "share.weight",
        default: "1",
        set: |settings, text| share_weight(text).map(|value| settings.weight = Some(value)),
    },
    Property {
        key: "share.reclaim",
        default: "disabled",
        set: |settings, text| choose(text, &SWITCH).map(|value| settings.reclaims_share = value),
    },
    Property {
        key: "share.halflife",
        default: "off",
        set: |settings, text| or_off(text, positive).map(|value| settings.half_life = value),
    },
    Property {
        key: "preemption.min.runtime",
        default: "0s",
        set: |settings, text| duration(text).map(|value| settings.preemption_min_runtime = value),
    },
    Property {
        key: "reservation.delay",
        default: "2s",
        set: |settings, text| {
            or_off(text, duration).map(|value| settings.reservation_delay = value)
        },
    },
    Property {
        key: "admission.timeout",
        default: "30s",
        set: |settings, text| positive(text).map(|value| settings.admission_timeout = value),
    },
    Property {
        key: "topology.levels",
        default: "off",
        set: |settings, text| {
            let partition = of_partition(settings)?;
            or_off(text, levels).map(|value| partition.topology_levels = value.unwrap_or_default())
        },
    },
    Property {
        key: "gpu.model.label",
        default: "",
        set: |settings, text| {
            of_partition(settings)?.gpu_model_label = (!text.is_empty()).then(|| text.into());
            Ok(())
        },
    },
    Property {
        key: "moves.per.hour",
        default: "off",
        set: |settings, text| {
            let count = |text: &str| {
                text.parse().map_err(|_| format!("{} is not off or a whole number", quoted(text)))
            };
            let partition = of_partition(settings)?;
            or_off(text, count).map(|value| partition.moves_per_hour = value.unwrap_or(0))
        },
    },
    // An ask that fits nowhere is parked at no cost, so there is nothing to back off from.
    Property { key: "application.unschedasks.backoff", default: "0", set: |_, _| Ok(()) },
    Property { key: "application.unschedasks.backoff.delay", default: "30s", set: |_, _| Ok(()) },
];

/// What `root` has before its own properties.
pub fn of_root() -> QueueSettings {
    let overcommit = Overcommit { factor: Some(ROOT_FACTOR), ..Overcommit::default() };
    QueueSettings { overcommit, partition: Some(Default::default()), ..QueueSettings::default() }
}

/// What a configured queue has before its own properties.
pub fn inherit(parent: &QueueSettings) -> QueueSettings {
    let disabled = parent.preemption_policy == PreemptionPolicy::Disabled;
    let passes_down = |key: &str| match key {
        "priority.policy" | "priority.offset" | "share.weight" => false,
        "topology.levels" | "gpu.model.label" | "moves.per.hour" => false,
        "preemption.policy" => disabled,
        _ => !is_factor(key),
    };
    let properties = parent.properties.iter().filter(|(key, _)| passes_down(key));
    QueueSettings {
        properties: properties.map(|(key, value)| (key.clone(), value.clone())).collect(),
        priority_fence: false,
        priority_offset: 0,
        weight: None,
        preemption_policy: if disabled {
            parent.preemption_policy
        } else {
            PreemptionPolicy::Default
        },
        overcommit: Overcommit::default(),
        partition: None,
        ..*parent
    }
}

/// About how many bytes the text of the properties takes.
pub fn weight(settings: &QueueSettings) -> usize {
    let entry = size_of::<(String, String)>();
    settings.properties.iter().map(|(key, value)| entry + key.len() + value.len()).sum()
}

pub fn sets_factor(settings: &QueueSettings) -> bool {
    settings.properties.keys().any(|key| is_factor(key))
}

pub fn read(
    field: &Field<'_>,
    mut settings: QueueSettings,
    reading: &mut Reading,
) -> Result<QueueSettings, ConfigError> {
    for (key, field) in field.entries()? {
        let text = field.text()?;
        if let Err(warning) = set(&mut settings, key, text.trim()) {
            reading.warn(&field, warning);
        }
        settings.properties.insert(key.to_owned(), text.to_owned());
    }
    Ok(settings)
}

fn set(settings: &mut QueueSettings, key: &str, text: &str) -> Result<(), String> {
    if is_factor(key) {
        return set_factor(&mut settings.overcommit, key, text);
    }
    let Some(Property { default, set, .. }) = PROPERTIES.iter().find(|known| known.key == key)
    else {
        let known = PROPERTIES.iter().map(|known| known.key).chain([FACTOR]);
        let hint = closest(key, known).map(|known| format!("; did you mean {known}?"));
        return Err(format!("unknown property, which has no effect{}", hint.unwrap_or_default()));
    };
    set(settings, text).or_else(|cause| {
        set(settings, default)?;
        Err(format!("{cause}; using {default}"))
    })
}

fn of_partition(settings: &mut QueueSettings) -> Result<&mut PartitionProperties, String> {
    settings.partition.as_mut().ok_or_else(|| "this has no effect on any queue but root".to_owned())
}

fn levels(text: &str) -> Result<Vec<Name>, String> {
    let labels = text.split([',', ';', ' ', '\n']).map(str::trim).filter(|label| !label.is_empty());
    let levels: Vec<Name> = labels.map(Name::from).collect();
    if levels.len() > LEVELS_MAX {
        return Err(format!("there are at most {LEVELS_MAX} levels"));
    }
    match levels.iter().enumerate().find(|(index, level)| levels[..*index].contains(level)) {
        Some((_, level)) => Err(format!("{} is there twice", quoted(level))),
        None => Ok(levels),
    }
}

fn is_factor(key: &str) -> bool {
    key.strip_prefix(FACTOR).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn set_factor(overcommit: &mut Overcommit, key: &str, text: &str) -> Result<(), String> {
    let parsed = or_off(text, factor);
    let Some((_, resource)) = key.split_once('.') else {
        let default = overcommit.factor.unwrap_or(Factor::ONE);
        overcommit.factor = parsed.map_err(|cause| format!("{cause}; using {default}"))?;
        return Ok(());
    };
    let parsed = parsed.map_err(|cause| format!("{cause}; using the queue's {FACTOR}"))?;
    let resource = if resource == "cpu" { VCORE } else { resource };
    if overcommit.by_resource.insert(resource.into(), parsed).is_some() {
        return Err("cpu and vcore are the same resource here; using this factor".to_owned());
    }
    resources::warning(resource).map_or(Ok(()), Err)
}

fn factor(text: &str) -> Result<Factor, String> {
    let (whole, decimals) = text.split_once('.').unwrap_or((text, ""));
    let decimals = decimals.trim_end_matches('0');
    match format!("{whole}{decimals:0<9}").parse() {
        Ok(billionths) if decimals.len() <= 9 && billionths >= Factor::ONE.billionths => {
            Ok(Factor { billionths })
        }
        _ => Err(format!("{} is not off or a factor of 1 or more, to 9 decimals", quoted(text))),
    }
}

fn share_weight(text: &str) -> Result<f64, String> {
    let parsed = text.parse().ok().filter(|weight| (1e-6..=1e9).contains(weight));
    parsed.ok_or_else(|| format!("{} is not a weight from 0.000001 to 1000000000", quoted(text)))
}

fn or_off<T>(text: &str, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>, String> {
    // Tools that rewrite YAML 1.1 turn a bare `off` into `false`.
    let is_off = text.eq_ignore_ascii_case("off") || text.eq_ignore_ascii_case("false");
    if is_off { Ok(None) } else { parse(text).map(Some) }
}

fn duration(text: &str) -> Result<Duration, String> {
    // In lower case, since `5M` would be five months.
    let parsed = humantime::parse_duration(&text.to_ascii_lowercase()).ok();
    parsed
        .filter(|duration| *duration <= LONGEST)
        .ok_or_else(|| format!("{} is not a duration such as 30s or 1h30m", quoted(text)))
}

fn positive(text: &str) -> Result<Duration, String> {
    match duration(text)? {
        Duration::ZERO => Err("the duration must be above 0".to_owned()),
        duration => Ok(duration),
    }
}
