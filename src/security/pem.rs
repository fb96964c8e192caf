//! Reads certificates, keys and tokens. No error shows any of a file's content.

use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

const FILE_BYTES: usize = 4 << 20;

pub fn text(path: &Path) -> anyhow::Result<String> {
    crate::text::read(path, FILE_BYTES).with_context(|| format!("cannot read {}", path.display()))
}

pub fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text(path)?.as_bytes()).collect();
    (all.ok().filter(|all| !all.is_empty()))
        .with_context(|| format!("{} holds no certificate in PEM form", path.display()))
}

pub fn key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(text(path)?.as_bytes())
        .map_err(|_| anyhow!("{} holds no unencrypted private key in PEM form", path.display()))
}

pub fn authorities(path: &Path) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots.add(certificate).with_context(|| format!("cannot use {}", path.display()))?;
    }
    Ok(roots)
}

pub fn token(path: &Path) -> anyhow::Result<String> {
    let token = text(path)?.trim().to_owned();
    ensure!(is_token(&token), "{} must hold one token, of visible ASCII", path.display());
    Ok(token)
}

pub fn is_token(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
}
