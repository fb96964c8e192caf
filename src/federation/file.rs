//! `federation.yaml`.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::{Scaling, Weighting};
use crate::config::field::{Field, Reading, quoted};
use crate::config::{ConfigError, DEFAULT_PARTITION, load_with, yaml};
use crate::resource::Name;
use crate::security::Credentials;

const MEMBERS_MAX: usize = 1000;
const NAME_BYTES_MAX: usize = 253;
const SHORTEST: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_secs(3653 * 24 * 3600);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FederationConfig {
    pub members: Vec<MemberConfig>,
    pub settings: Settings,
    pub checksum: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MemberConfig {
    pub name: Name,
    /// Several if they stand by for each other.
    pub servers: Vec<String>,
    /// Empty for the server's only one.
    pub shim: Name,
    pub partition: Name,
    /// Files, so that the configuration itself holds no secret.
    pub credentials: Credentials,
    pub drained: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub policy: Policy,
    pub weighting: Weighting,
    pub poll_interval: Duration,
    pub poll_timeout: Duration,
    pub stale_after: Duration,
    pub home_ttl: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Random,
    Load,
    Headroom,
}

impl Policy {
    pub const ALL: [Self; 3] = [Self::Random, Self::Load, Self::Headroom];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Random => "random",
            Self::Load => "load",
            Self::Headroom => "headroom",
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            policy: Policy::Headroom,
            weighting: Weighting::default(),
            poll_interval: Duration::from_secs(2),
            poll_timeout: Duration::from_secs(1),
            stale_after: Duration::from_secs(30),
            home_ttl: Duration::from_secs(24 * 3600),
        }
    }
}

impl Settings {
    /// From a router's file, which for this needs no members.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        load_with(path, |text| Ok(read_document(&Field::document(&yaml::parse(text)?))?.1))
    }
}

impl FederationConfig {
    /// The paths in the file count from its folder.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        load_with(path, |text| Self::parse(text, path.parent().unwrap_or(Path::new(""))))
    }

    pub fn parse(text: &str, folder: &Path) -> Result<Self, ConfigError> {
        let tree = yaml::parse(text)?;
        let (list, settings) = read_document(&Field::document(&tree))?;
        let fields = list.list()?;
        list.require(!fields.is_empty(), || "at least one member is required")?;
        list.require(fields.len() <= MEMBERS_MAX, || format!("over the limit of {MEMBERS_MAX}"))?;
        let (mut members, mut names) = (Vec::new(), HashSet::new());
        for field in &fields {
            let member = read_member(field, folder)?;
            field.peek("name")?.require(names.insert(member.name.clone()), || {
                format!("there is already a member {}", quoted(&member.name))
            })?;
            members.push(member);
        }
        Ok(Self { members, settings, checksum: format!("{:X}", Sha256::digest(text)) })
    }
}

/// No other program reads this file, so the letter case of a key needs no warning.
fn record<'a, const N: usize>(
    field: &Field<'a>,
    keys: [&str; N],
) -> Result<[Field<'a>; N], ConfigError> {
    field.record(keys, &mut Reading::default())
}

fn read_document<'a>(document: &Field<'a>) -> Result<(Field<'a>, Settings), ConfigError> {
    let keys = [
        "members",
        "policy",
        "scaling",
        "minPending",
        "maxPending",
        "maxEdit",
        "minWeight",
        "pollInterval",
        "pollTimeout",
        "staleAfter",
        "homeTtl",
    ];
    let [members, policy, scaling, min, max, edit, floor, interval, timeout, stale, ttl] =
        record(document, keys)?;
    let default = Settings::default();
    let weighting = read_weighting([scaling, min, max, edit, floor])?;
    let policy = policy.choice(&Policy::ALL.map(|policy| (policy.as_str(), policy)))?;
    let poll_interval = duration(&interval, default.poll_interval)?;
    let poll_timeout = duration(&timeout, default.poll_timeout)?;
    let cycle = poll_interval + poll_timeout;
    let stale_after = duration(&stale, default.stale_after.max(2 * cycle))?;
    stale.require(stale_after >= cycle, || {
        let cycle = humantime::format_duration(cycle);
        format!("it must be at least pollInterval plus pollTimeout, which is {cycle}")
    })?;
    let (policy, home_ttl) = (policy.unwrap_or(default.policy), duration(&ttl, default.home_ttl)?);
    let settings =
        Settings { policy, weighting, poll_interval, poll_timeout, stale_after, home_ttl };
    Ok((members, settings))
}

fn read_weighting(
    [scaling, min, max, edit, floor]: [Field<'_>; 5],
) -> Result<Weighting, ConfigError> {
    let default = Weighting::default();
    let count = |field: &Field<'_>, default| match field.text()?.trim() {
        "" => Ok(default),
        _ => field.count(),
    };
    let min_pending = count(&min, default.min_pending)?;
    let max_pending = count(&max, default.max_pending)?;
    (if max.is_set() { &max } else { &min }).require(min_pending <= max_pending, || {
        format!("minPending, {min_pending}, is above maxPending, {max_pending}")
    })?;
    let min_weight = match floor.text()?.trim() {
        "" => default.min_weight,
        text => {
            (text.parse().ok().filter(|weight| (0.0..=1.0).contains(weight))).ok_or_else(|| {
                floor.error(format!("{} is not a number from 0 to 1, such as 0.1", quoted(text)))
            })?
        }
    };
    let scaling = scaling.choice(&[
        ("linear", Scaling::Linear),
        ("quadratic", Scaling::Quadratic),
        ("log", Scaling::Log),
        ("none", Scaling::None),
    ])?;
    Ok(Weighting {
        min_pending,
        max_pending,
        max_edit: count(&edit, default.max_edit as u64)?.min(MEMBERS_MAX as u64) as usize,
        min_weight,
        scaling: scaling.unwrap_or(default.scaling),
    })
}

fn duration(field: &Field<'_>, default: Duration) -> Result<Duration, ConfigError> {
    let text = field.text()?.trim();
    if text.is_empty() {
        return Ok(default);
    }
    // In lower case, since `5M` would be five months.
    let parsed = humantime::parse_duration(&text.to_ascii_lowercase()).ok();
    parsed.filter(|length| (SHORTEST..=LONGEST).contains(length)).ok_or_else(|| {
        let cause = "is not a duration from 10ms to ten years, such as 2s or 1h30m";
        field.error(format!("{} {cause}", quoted(text)))
    })
}

fn read_member(field: &Field<'_>, folder: &Path) -> Result<MemberConfig, ConfigError> {
    let [name, server, shim, partition, credentials, drained] =
        record(field, ["name", "server", "shim", "partition", "credentials", "drained"])?;
    let text = name.text()?.trim();
    // The name is printed for scripts, so it must be one word that is not a flag.
    let is_allowed = |c: char| c.is_alphanumeric() || "_-.:@/".contains(c);
    let is_word = text.chars().all(is_allowed) && !text.starts_with('-');
    name.require(is_word && (1..=NAME_BYTES_MAX).contains(&text.len()), || {
        let rule = format!("use 1 to {NAME_BYTES_MAX} letters, digits and _-.:@/, not - first");
        format!("{} is not a member's name: {rule}", quoted(text))
    })?;
    let partition = Some(partition.text()?.trim()).filter(|name| !name.is_empty());
    let servers = read_servers(&server)?;
    let has_plain_server = servers.iter().any(|url| url.starts_with("http://"));
    Ok(MemberConfig {
        name: text.into(),
        shim: shim.text()?.trim().into(),
        partition: partition.unwrap_or(DEFAULT_PARTITION).into(),
        credentials: read_credentials(&credentials, folder, has_plain_server)?,
        drained: drained.flag(false)?,
        servers,
    })
}

fn read_servers(field: &Field<'_>) -> Result<Vec<String>, ConfigError> {
    let mut servers = Vec::new();
    for item in field.list().unwrap_or_else(|_| vec![field.clone()]) {
        for text in item.text()?.split(',').map(str::trim).filter(|text| !text.is_empty()) {
            // It is not quoted back, since it may hold a password.
            item.require(!text.contains('@'), || "a URL cannot hold a user; give credentials")?;
            let url = text.to_ascii_lowercase().parse::<http::Uri>().ok().filter(|url| {
                let has_good_port = url.authority().is_some_and(|authority| {
                    authority.port().is_some() || authority.as_str() == authority.host()
                });
                matches!(url.scheme_str(), Some("http" | "https"))
                    && url.host().is_some_and(|host| !host.is_empty())
                    && has_good_port
                    && url.path_and_query().is_none_or(|rest| rest == "/")
            });
            let url = url.ok_or_else(|| {
                item.error(format!("{} is not a URL such as http://10.0.0.5:9081", quoted(text)))
            })?;
            servers.push(url.to_string().trim_end_matches('/').to_owned());
        }
    }
    field.require(!servers.is_empty(), || "the URL of the member's server is required")?;
    Ok(servers)
}

fn read_credentials(
    field: &Field<'_>,
    folder: &Path,
    has_plain_server: bool,
) -> Result<Credentials, ConfigError> {
    let [ca, cert, key, token_file, server_name] =
        record(field, ["ca", "cert", "key", "tokenFile", "serverName"])?;
    let text = |field: &Field<'_>| {
        Ok::<_, ConfigError>(Some(field.text()?.trim().to_owned()).filter(|text| !text.is_empty()))
    };
    let path = |field| Ok::<_, ConfigError>(text(field)?.map(|path| folder.join(path)));
    let (ca, cert, key) = (path(&ca)?, path(&cert)?, path(&key)?);
    field.require(cert.is_some() == key.is_some(), || "give both cert and key, or neither")?;
    field.require(
        !has_plain_server || (ca.is_none() && cert.is_none()),
        || "certificates need a server URL that starts with https://",
    )?;
    let (token_file, server_name) = (path(&token_file)?, text(&server_name)?);
    Ok(Credentials { ca, cert, key, token_file, server_name })
}
