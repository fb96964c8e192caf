use std::path::Path;
use std::time::Duration;

use allot::federation::{FederationConfig, Policy, Scaling, Weighting};

const MEMBER: &str = "members: [{name: a, server: 'http://127.0.0.1:1', shim: rm}]\n";

fn parse(text: &str) -> Result<FederationConfig, String> {
    FederationConfig::parse(text, Path::new("etc")).map_err(|error| error.to_string())
}

#[test]
fn members_alone_give_the_defaults() {
    let FederationConfig { members, settings, .. } = parse(MEMBER).unwrap();
    assert_eq!((&*members[0].partition, members[0].drained), ("default", false));
    assert_eq!(
        (settings.policy, settings.poll_interval),
        (Policy::Headroom, Duration::from_secs(2))
    );
    let scaling = Scaling::Linear;
    let weighting =
        Weighting { min_pending: 100, max_pending: 1000, max_edit: 3, min_weight: 0.0, scaling };
    assert_eq!(settings.weighting, weighting);
}

#[test]
fn the_documented_file_is_read() {
    let (_, rest) = include_str!("../../docs/federation.md").split_once("```yaml").unwrap();
    let members = parse(rest.split_once("```").unwrap().0).unwrap().members;
    assert_eq!(members[1].servers.len(), 2);
    assert_eq!(members[1].credentials.token_file.as_deref(), Some(Path::new("etc/west.token")));
}

#[test]
fn it_reads_the_same_however_it_was_typed() {
    let clean = format!("{MEMBER}policy: load\nminPending: 0\nminWeight: 0.25\nhomeTtl: 5m\n");
    let folder = tempfile::tempdir().unwrap();
    let load = |text: &str| {
        std::fs::write(folder.path().join("f.yaml"), text).unwrap();
        let config = FederationConfig::load(&folder.path().join("f.yaml")).unwrap();
        (config.members, config.settings)
    };
    assert_eq!(load(&clean).1.weighting.min_pending, 0);
    for text in [
        format!("\u{feff}---\n{}", clean.replace('\n', "\r\n")),
        clean.replace("load", "LOAD").replace("minPending", "minpending").replace("5m", "5M"),
        clean.replace(": 0\n", ": '0'\n").replace("0.25", "\"0.25\""),
        clean.replace("'http://127.0.0.1:1'", "[' HTTP://127.0.0.1:1/']"),
    ] {
        assert_eq!(load(&text), load(&clean), "{text}");
    }
}

#[test]
fn a_setting_that_makes_no_sense_is_refused_by_name() {
    for (setting, expected) in [
        ("minPending: 1001", "minPending: minPending, 1001, is above maxPending, 1000"),
        ("maxPending: 99", "maxPending: minPending, 100, is above maxPending, 99"),
        ("minPending: -1", "minPending: expected a whole number"),
        ("maxEdit: 1.5", "maxEdit: expected a whole number"),
        ("minWeight: 1.01", "minWeight: \"1.01\" is not a number from 0 to 1"),
        ("minWeight: NaN", "minWeight: \"NaN\" is not a number"),
        ("minWeight: 0,5", "minWeight: \"0,5\" is not a number"),
        ("scaling: cubic", "scaling: \"cubic\" is not one of linear, quadratic, log, none"),
        ("policy: [load]", "policy: expected a single value"),
        ("pollInterval: 0s", "pollInterval: \"0s\" is not a duration"),
        ("pollTimeout: 2", "pollTimeout: \"2\" is not a duration"),
        ("staleAfter: 2s", "staleAfter: it must be at least pollInterval plus pollTimeout"),
        ("maxEdits: 2", "maxEdits: unknown key; did you mean maxEdit?"),
    ] {
        let error = parse(&format!("{MEMBER}{setting}")).unwrap_err();
        assert!(error.starts_with(&format!("line 2: {expected}")), "{error}");
    }
}

#[test]
fn a_bad_member_is_refused_with_its_line() {
    for (member, expected) in [
        ("{name: a, server: 'http://127.0.0.1:2'}", "there is already a member \"a\""),
        ("{server: 'http://127.0.0.1:2'}", "members.name: \"\" is not a member's name"),
        ("{name: --all, server: 'http://127.0.0.1:2'}", "is not a member's name"),
        ("{name: 'b c', server: 'http://127.0.0.1:2'}", "is not a member's name"),
        ("{name: b}", "members.server: the URL of the member's server is required"),
        ("{name: b, server: 'ftp://127.0.0.1:2'}", "is not a URL"),
        ("{name: b, server: 'http://127.0.0.1:99999'}", "is not a URL"),
        ("{name: b, server: 'http://127.0.0.1:2/ws'}", "is not a URL"),
        ("{name: b, server: 'http://me:secret@127.0.0.1:2'}", "cannot hold a user"),
        ("{name: b, server: 'https://127.0.0.1:2', credentials: {key: k}}", "both cert and key"),
        ("{name: b, server: 'http://127.0.0.1:2', credentials: {ca: c}}", "https://"),
    ] {
        let text = format!("members:\n- {{name: a, server: 'http://127.0.0.1:1'}}\n- {member}");
        let error = parse(&text).unwrap_err();
        assert!(error.starts_with("line 3: ") && error.contains(expected), "{error}");
        assert!(!error.contains("secret"), "{error}");
    }
    assert!(parse("policy: load").unwrap_err().contains("at least one member"));
}
