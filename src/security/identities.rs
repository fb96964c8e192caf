//! The identities file. Since it may hold tokens, no error quotes it.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Caller, Role, pem};
use crate::text::TextError;

const SHORTEST_TOKEN: usize = 16;
const KEYS: [&str; 7] =
    ["name", "role", "rmID", "certificate", "token", "tokenFile", "tokenSha256"];

/// What a caller has shown.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Proof {
    /// Its SHA-256, so that the time of a look-up tells nothing of the token.
    Token(String),
    /// A name in a certificate that has been verified.
    Certificate(String),
}

impl Proof {
    pub fn token(token: &[u8]) -> Self {
        Self::Token(format!("{:x}", Sha256::digest(token)))
    }
}

#[derive(Default, PartialEq)]
pub struct Identities(HashMap<Proof, Caller>);

impl Identities {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let directory = path.parent().unwrap_or(path);
        Self::parse(&pem::text(path)?, directory).with_context(|| path.display().to_string())
    }

    fn parse(text: &str, directory: &Path) -> anyhow::Result<Self> {
        let file: Value = serde_saphyr::from_str(text).map_err(|error| match error.location() {
            Some(place) => anyhow!("line {} is not valid YAML, or repeats a key", place.line()),
            None => anyhow!("it is not valid YAML"),
        })?;
        let entries = (file.as_object().filter(|keys| keys.len() == 1))
            .and_then(|keys| keys.iter().find(|(key, _)| key.eq_ignore_ascii_case("identities")))
            .and_then(|(_, entries)| entries.as_array())
            .context("it must have the one key `identities`, with a list")?;
        let mut identities = Self::default();
        for (number, entry) in (1..).zip(entries) {
            identities.add(entry, directory).with_context(|| format!("identity {number}"))?;
        }
        Ok(identities)
    }

    fn add(&mut self, entry: &Value, directory: &Path) -> anyhow::Result<()> {
        let [name, role, shim, certificate, token, token_file, digest] = fields(entry)?;
        let name = name.context("`name` is missing")?;
        let role = match (role.unwrap_or_default().to_lowercase().as_str(), shim) {
            ("shim", Some(shim)) => Role::Shim(shim.into()),
            ("shim", None) => bail!("the role shim needs an `rmID`"),
            ("reader", None) => Role::Reader,
            ("submitter", None) => Role::Submitter,
            ("admin", None) => Role::Admin,
            ("reader" | "submitter" | "admin", Some(_)) => {
                bail!("only the role shim has an `rmID`")
            }
            _ => bail!("`role` must be shim, reader, submitter or admin"),
        };
        let filed = token_file.map(|file| pem::token(&directory.join(file))).transpose();
        // Not by its path, which may be a token in the wrong place.
        let filed = filed.map_err(|error| match error.downcast_ref() {
            Some(TextError::Io(cause)) => anyhow!("cannot read its `tokenFile`: {cause}"),
            _ => error,
        })?;
        let mut proofs: Vec<_> = certificate.map(Proof::Certificate).into_iter().collect();
        for token in token.into_iter().chain(filed) {
            ensure!(
                pem::is_token(&token) && token.len() >= SHORTEST_TOKEN,
                "a token needs at least {SHORTEST_TOKEN} characters, all visible ASCII"
            );
            proofs.push(Proof::token(token.as_bytes()));
        }
        if let Some(digest) = digest {
            let is_hex = digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
            ensure!(is_hex, "`tokenSha256` must be 64 hexadecimal digits");
            proofs.push(Proof::Token(digest.to_lowercase()));
        }
        ensure!(
            !proofs.is_empty(),
            "it needs `certificate`, `token`, `tokenFile` or `tokenSha256`"
        );
        let caller = Caller { name: name.into(), role };
        for proof in proofs {
            if let Some(other) = self.0.insert(proof, caller.clone()).filter(|old| *old != caller) {
                bail!("it has the same token or certificate as {:?}", other.name);
            }
        }
        Ok(())
    }

    pub fn caller(&self, proof: &Proof) -> Option<&Caller> {
        self.0.get(proof)
    }

    pub fn uses_certificates(&self) -> bool {
        self.0.keys().any(|proof| matches!(proof, Proof::Certificate(_)))
    }
}

/// In the order of [`KEYS`].
fn fields(entry: &Value) -> anyhow::Result<[Option<String>; KEYS.len()]> {
    let mut fields: [Option<String>; KEYS.len()] = Default::default();
    for (key, value) in entry.as_object().context("it must be a map")? {
        let index = (KEYS.iter().position(|known| known.eq_ignore_ascii_case(key)))
            .with_context(|| format!("it has a key other than {}", KEYS.join(", ")))?;
        let text = (value.as_str().map(str::trim).filter(|text| !text.is_empty()))
            .with_context(|| format!("`{}` must be text; put a number in quotes", KEYS[index]))?;
        ensure!(fields[index].replace(text.into()).is_none(), "it has `{}` twice", KEYS[index]);
    }
    Ok(fields)
}
