//! The checks of the fuzzers in `fuzz/`, on their seeds, their findings and some noise.

mod commands;
mod readers;

fn replay(target: &str, check: fn(&[u8])) {
    let cases = format!("{}/tests/reliability/fuzzed/cases/{target}", env!("CARGO_MANIFEST_DIR"));
    for case in std::fs::read_dir(cases).unwrap() {
        let path = case.unwrap().path();
        println!("{}", path.display());
        check(&std::fs::read(path).unwrap());
    }
}

#[test]
fn quantities() {
    replay("quantity", readers::quantity);
}

#[test]
fn acls() {
    replay("acl", readers::acl);
}

#[test]
fn configurations() {
    replay("config", readers::config);
}

#[test]
fn command_streams() {
    replay("commands", commands::commands);
    for seed in 0..200 {
        println!("seed {seed}");
        let mut bytes = [0; 600];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        commands::commands(&bytes);
    }
}
