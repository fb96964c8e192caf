//! The identities file, and what a server refuses to start with.

use sha2::{Digest, Sha256};

use super::*;

#[tokio::test]
async fn the_file_may_be_saved_and_typed_in_any_usual_way() {
    let secure = Secure::start().await;
    let digest = Sha256::digest("secret-token-of-stranger");
    let text = format!(
        "\u{feff}# Who may call\r\nIdentities:\r\n\r\n- Name: ops\r\n  ROLE: Reader\r\n  \
         tokensha256: {digest:X}\r\n- {{name: ci, role: admin, tokenFile: windows.token}}\r\n"
    );
    replace_file(&secure.file("windows.token"), "\u{feff}secret-token-of-windows\r\n");
    replace_file(&secure.file("identities.yaml"), &text);
    until("it is read", async || secure.admits(&secure.token("stranger")).await).await;
    assert!(secure.admits(&secure.token("windows")).await);
    assert!(!secure.admits(&secure.token("admin")).await);
}

#[test]
fn a_bad_file_is_named_with_its_cause_and_none_of_its_secrets() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("identities.yaml");
    let token = "token: secret-token-number-one";
    let list = |entries: &str| format!("identities: [{entries}]");
    for (text, cause) in [
        (String::new(), "the one key `identities`"),
        ("secret-token-number-one".into(), "the one key `identities`"),
        (format!("identities:\n- {token}\n  role: [\n"), "not valid YAML"),
        (list(&format!("{{name: a, {token}, {token}}}")), "repeats a key"),
        (list("secret-token-number-one"), "identity 1: it must be a map"),
        (list("{secret-token-number-one: admin}"), "a key other than name, role"),
        (list(&format!("{{role: admin, {token}}}")), "`name` is missing"),
        (list(&format!("{{name: a, role: root, {token}}}")), "`role` must be"),
        (list(&format!("{{name: a, role: shim, {token}}}")), "needs an `rmID`"),
        (list(&format!("{{name: a, role: admin, rmID: b, {token}}}")), "only the role shim"),
        (list("{name: a, role: admin}"), "it needs `certificate`"),
        (list("{name: a, role: admin, token: secret}"), "at least 16"),
        (list("{name: a, role: admin, token: 12345678901234567}"), "in quotes"),
        (list("{name: a, role: admin, tokenSha256: secret-token}"), "64 hexadecimal"),
        (list("{name: a, role: admin, tokenFile: secret-token}"), "`tokenFile`"),
        (list("{name: a, role: admin, certificate: a}"), "--tls-client-ca"),
        (
            list(&format!("{{name: a, role: admin, {token}}}, {{name: b, role: reader, {token}}}")),
            "identity 2: it has the same token or certificate as \"a\"",
        ),
    ] {
        replace_file(&file, &text);
        let error = error_line(&["--identities", file.to_str().unwrap()]);
        assert!(error.contains("identities.yaml") && error.contains(cause), "{text}: {error}");
        assert!(!error.contains("secret"), "{error}");
    }
}

#[test]
fn a_file_in_another_encoding_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("identities.yaml");
    let text = b"identities:\n- {name: jos\xe9, role: admin, token: secret-token-number-one}\n";
    std::fs::write(&file, text).unwrap();
    let error = error_line(&["--identities", file.to_str().unwrap()]);
    assert!(error.contains("identities.yaml: line 2 is not valid UTF-8"), "{error}");
}

/// The port is taken, so no server here ever listens beyond loopback.
#[test]
fn listening_beyond_loopback_needs_identities_and_tls_or_insecure() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let everywhere = format!("0.0.0.0:{}", taken.local_addr().unwrap().port());
    let directory = tempfile::tempdir().unwrap();
    let (cert, key) = Authority::new(directory.path(), "ca").issue("server", &["allot"]);
    let file = directory.path().join("identities.yaml");
    replace_file(&file, "identities: []");
    let [cert, key, file] = [&cert, &key, &file].map(|path| path.to_str().unwrap());
    let (tls, identities) = (["--tls-cert", cert, "--tls-key", key], ["--identities", file]);
    for flag in ["--listen", "--http"] {
        for (more, outcome) in [
            (vec![], "anyone who reaches it would be an admin"),
            (tls.to_vec(), "or else --insecure"),
            (identities.to_vec(), "tokens would reach it unencrypted"),
            ([&tls[..], &identities].concat(), "in use"),
            (vec!["--insecure", "--log-level=off"], "in use"),
        ] {
            let error = error_line(&[&[flag, &everywhere], more.as_slice()].concat());
            assert!(error.contains(flag) && error.contains(outcome), "{error}");
        }
    }
}
