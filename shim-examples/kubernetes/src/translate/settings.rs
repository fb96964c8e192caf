//! The config maps: the queue file, and YuniKorn's keys that apply to this shim.

use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use flate2::read::MultiGzDecoder;

use crate::objects::ConfigMap;

/// The most that one compressed key may hold.
const INFLATED_BYTES_MAX: u64 = 16 << 20;
pub(super) const TOPOLOGY_TIERS: &str = "service.topologyTiers";

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub cluster_id: String,
    pub policy_group: String,
    /// The text of queues.yaml. Empty leaves the choice to the core.
    pub queues: String,
    /// Every key that is not a queue file.
    pub extra: BTreeMap<String, String>,
    pub gangs_disabled: bool,
    pub spreads_replicas: bool,
    /// Whether pods without an id are each an application, or share one in their namespace.
    pub unique_application_ids: Option<bool>,
    /// The node label for the number or name of each of Volcano's tiers.
    pub topology_tiers: Vec<(String, String)>,
    pub volume_timeout: Duration,
    pub stand_in_image: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cluster_id: "mycluster".to_owned(),
            policy_group: "queues".to_owned(),
            queues: String::new(),
            extra: BTreeMap::new(),
            gangs_disabled: false,
            spreads_replicas: true,
            unique_application_ids: None,
            topology_tiers: Vec::new(),
            volume_timeout: Duration::from_secs(600),
            stand_in_image: "registry.k8s.io/pause:3.10".to_owned(),
        }
    }
}

impl Settings {
    /// Later maps override earlier ones, key by key.
    pub fn read<'a>(maps: impl IntoIterator<Item = &'a ConfigMap>) -> Result<Self, String> {
        let mut keys = BTreeMap::new();
        for map in maps {
            keys.extend(map.data.clone());
            for (key, bytes) in &map.binary_data {
                if let Some(name) = key.strip_suffix(".gz") {
                    let text = inflate(&bytes.0).map_err(|cause| format!("{key}: {cause}"))?;
                    keys.insert(name.to_owned(), text);
                }
            }
        }

        let mut settings = Self::default();
        for (key, value) in &keys {
            settings.set(key, value.trim()).map_err(|cause| format!("{key}: {cause}"))?;
        }
        settings.queues =
            keys.remove(&format!("{}.yaml", settings.policy_group)).unwrap_or_default();
        keys.retain(|key, _| !key.ends_with(".yaml"));
        settings.extra = keys;
        Ok(settings)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let flag = || boolean(value).ok_or_else(|| format!("{value:?} is not true or false"));
        match key {
            _ if value.is_empty() => {}
            "service.clusterId" => self.cluster_id = value.to_owned(),
            "service.policyGroup" => self.policy_group = value.to_owned(),
            "service.placeholderImage" => self.stand_in_image = value.to_owned(),
            "service.disableGangScheduling" => self.gangs_disabled = flag()?,
            "service.spreadReplicas" => self.spreads_replicas = flag()?,
            "admissionController.filtering.generateUniqueAppId" => {
                self.unique_application_ids = Some(flag()?);
            }
            TOPOLOGY_TIERS => self.topology_tiers = tiers(value)?,
            "service.volumeBindTimeout" => {
                let timeout = humantime::parse_duration(value);
                let timeout =
                    timeout.map_err(|_| format!("{value:?} is not a time such as 10m"))?;
                self.volume_timeout = timeout;
            }
            _ => {}
        }
        Ok(())
    }
}

fn tiers(text: &str) -> Result<Vec<(String, String)>, String> {
    let pairs = text.split([',', ';', '\n']).map(str::trim).filter(|pair| !pair.is_empty());
    let tier = |pair: &str| {
        let sides = pair.split_once('=').map(|(tier, label)| (tier.trim(), label.trim()));
        let sides = sides.filter(|(_, label)| !label.is_empty() && !label.contains([' ', '=']));
        let (tier, label) = sides.ok_or_else(|| format!("{pair:?} is not TIER=NODE-LABEL"))?;
        Ok((tier.to_owned(), label.to_owned()))
    };
    pairs.map(tier).collect()
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Some(true),
        "false" | "f" | "0" => Some(false),
        _ => None,
    }
}

fn inflate(bytes: &[u8]) -> Result<String, String> {
    let mut text = String::new();
    let mut reader = MultiGzDecoder::new(bytes).take(INFLATED_BYTES_MAX + 1);
    let read = reader.read_to_string(&mut text);
    if reader.limit() == 0 {
        return Err(format!("holds more than {} MiB", INFLATED_BYTES_MAX >> 20));
    }
    read.map(|_| text).map_err(|error| format!("is not gzipped text: {error}"))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use serde_json::json;

    use super::*;
    use crate::objects::parse;

    fn gzipped(text: &str) -> ConfigMap {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        let bytes = k8s_openapi::ByteString(encoder.finish().unwrap());
        ConfigMap { binary_data: [("big.yaml.gz".into(), bytes)].into(), ..ConfigMap::default() }
    }

    #[test]
    fn later_maps_override_earlier_ones_and_may_be_compressed() {
        let first = parse(json!({"data": {
            "service.policyGroup": "big",
            "service.disableGangScheduling": "True\n",
            "big.yaml": "old",
        }}));
        let settings = Settings::read([&first, &gzipped("new")]).unwrap();
        assert_eq!((settings.queues.as_str(), settings.gangs_disabled), ("new", true));
        assert_eq!(settings.extra.len(), 2);
    }

    #[test]
    fn tiers_are_read_as_people_type_them() {
        let expected = [("1", "rack"), ("spine", "x.io/row")].map(|(a, b)| (a.into(), b.into()));
        for text in ["1=rack,spine=x.io/row", "1 = rack\r\n\r\nspine = x.io/row;"] {
            assert_eq!(tiers(text).unwrap(), expected);
        }
        assert!(tiers("1=rack 2=row").unwrap_err().contains("TIER=NODE-LABEL"));
    }

    #[test]
    fn a_bad_value_is_refused_by_its_key() {
        let map = parse(json!({"data": {"service.volumeBindTimeout": "soon"}}));
        assert!(Settings::read([&map]).unwrap_err().starts_with("service.volumeBindTimeout: "));
        let huge = gzipped(&" ".repeat(17 << 20));
        assert_eq!(Settings::read([&huge]).unwrap_err(), "big.yaml.gz: holds more than 16 MiB");
    }
}
