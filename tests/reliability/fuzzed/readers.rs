//! What holds for any text given to the readers of quantities, ACLs and configurations.

use std::sync::Arc;

use allot::config::{Config, User};
use allot::engine::{Command, Engine, Time};
use allot::resource::{format_quantity, parse_quantity};

pub fn quantity(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    for resource in ["vcore", "memory", "gpu"] {
        let Ok(amount) = parse_quantity(resource, &text) else { continue };
        assert_eq!(parse_quantity(resource, &format_quantity(resource, amount)).unwrap(), amount);
        assert!(amount >= 0);
        assert_eq!(amount == 0, !text.contains(|digit| ('1'..='9').contains(&digit)));
        if let Ok(whole) = text.parse::<i64>() {
            assert_eq!(Some(amount), whole.checked_mul(if resource == "vcore" { 1000 } else { 1 }));
        }
    }
}

pub fn acl(bytes: &[u8]) {
    let read = |text: &str| {
        let root = serde_json::json!({"name": "root", "submitacl": text});
        let file = serde_json::json!({"partitions": [{"name": "default", "queues": [root]}]});
        Some(Config::parse(&file.to_string()).ok()?.partitions.remove(0).root.submit_acl)
    };
    let text = String::from_utf8_lossy(bytes);
    let Some(acl) = read(&text) else { return };
    let written = acl.to_string();
    assert_eq!(read(&written).unwrap().to_string(), written);
    let stranger = User { name: "stranger".into(), groups: vec!["strangers".into()] };
    assert!(!acl.admits(&stranger) || text.contains('*') || text.contains("stranger"));
}

pub fn config(bytes: &[u8]) {
    let config = match Config::parse(&String::from_utf8_lossy(bytes)) {
        Ok(config) => Arc::new(config),
        Err(error) => return assert!(!error.to_string().contains('\n')),
    };
    let written = config.to_json();
    assert_eq!(
        Config::parse(&written.to_string()).unwrap().to_json()["partitions"],
        written["partitions"]
    );
    let mut engine = Engine::new(Arc::clone(&config));
    for config in [Arc::new(Config::parse("").unwrap()), config] {
        engine.handle(Time(0), Command::Reconfigure(config));
        engine.schedule(Time(0), 1000);
        assert_eq!(engine.audit(), [""; 0]);
    }
}
