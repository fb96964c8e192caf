use std::path::{Path, PathBuf};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};

/// Replaces a file in one step.
pub fn replace_file(path: &Path, text: &str) {
    let draft = path.with_extension("draft");
    std::fs::write(&draft, text).unwrap();
    std::fs::rename(draft, path).unwrap();
}

/// Writes `NAME.crt`, and the certificates and keys that it issues, into a directory.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    pub file: PathBuf,
}

fn named(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

impl Authority {
    pub fn new(directory: &Path, name: &str) -> Self {
        let mut params = named(name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let file = directory.join(format!("{name}.crt"));
        replace_file(&file, &issuer.pem());
        Self { issuer, file }
    }

    /// `name` is its common name and the name of its files, which are returned.
    pub fn issue(&self, name: &str, alternatives: &[&str]) -> (PathBuf, PathBuf) {
        self.issue_until(name, alternatives, 2999)
    }

    pub fn issue_until(&self, name: &str, alternatives: &[&str], year: i32) -> (PathBuf, PathBuf) {
        let mut params = named(name);
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        params.subject_alt_names.extend(alternatives.iter().map(|&name| match name.parse() {
            Ok(address) => SanType::IpAddress(address),
            Err(_) if name.contains("://") => SanType::URI(name.try_into().unwrap()),
            Err(_) => SanType::DnsName(name.try_into().unwrap()),
        }));
        let key = KeyPair::generate().unwrap();
        let [cert_file, key_file] =
            ["crt", "key"].map(|kind| self.file.with_file_name(format!("{name}.{kind}")));
        replace_file(&cert_file, &params.signed_by(&key, &self.issuer).unwrap().pem());
        replace_file(&key_file, &key.serialize_pem());
        (cert_file, key_file)
    }
}
