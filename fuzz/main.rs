//! One binary for all four fuzzers. `ALLOT_FUZZ` names the one to run.

#![no_main]

#[path = "../tests/reliability/fuzzed/commands.rs"]
mod commands;
#[path = "../tests/reliability/fuzzed/readers.rs"]
mod readers;

use std::sync::LazyLock;

static CHECK: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match std::env::var("ALLOT_FUZZ").as_deref() {
        Ok("quantity") => readers::quantity,
        Ok("acl") => readers::acl,
        Ok("config") => readers::config,
        Ok("commands") => commands::commands,
        _ => panic!("set ALLOT_FUZZ to quantity, acl, config or commands"),
    });

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| CHECK(bytes));
