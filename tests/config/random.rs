//! Seeded random input: nothing panics, and what is read can be written and read again.

use allot::config::{Config, Submission, User};
use allot::resource::{format_quantity, parse_quantity};
use fastrand::Rng;

use crate::placement::Tree;
use crate::{EXAMPLE, load, with_root};

const PIECES: &str = "0|1|9|000|18446744073709551615|9223372036854775807|999999999|.|-|+| |,|*|m|\
    Gi|E|s|ns|ms|h|y|é|\u{feff}|\t|\n|:|: |[|]|{|}|&a |*a|<<: |\"|#|!|~|\\|root|root.|off|@recovery@";

fn noise(rng: &mut Rng) -> String {
    let pieces: Vec<_> = PIECES.split('|').collect();
    (0..rng.usize(1..6)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
}

#[test]
fn a_written_quantity_parses_back() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..20_000 {
        let unit = rng.choice([1000_i64, 1024]).unwrap().pow(rng.u32(..7));
        let amount = (rng.i64(0..) >> rng.u32(..63)).saturating_mul(unit);
        for resource in ["vcore", "memory", "gpu"] {
            let text = format_quantity(resource, amount);
            assert_eq!(parse_quantity(resource, &text).unwrap(), amount, "{text}");
        }
    }
}

#[test]
fn noise_is_a_quantity_of_zero_or_more_or_an_error() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..20_000 {
        let text = noise(&mut rng);
        for resource in ["vcore", "memory"] {
            assert!(parse_quantity(resource, &text).unwrap_or(0) >= 0, "{text}");
        }
    }
}

#[test]
fn noise_in_a_property_is_never_an_error() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..3000 {
        let value = serde_json::Value::from(noise(&mut rng));
        let keys = ["preemption.delay", "overcommit-factor", "priority.offset"];
        let properties = keys.map(|key| format!("{key}: {value}")).join(", ");
        let config = load(&with_root(&format!("properties: {{{properties}}}")));
        assert!(!config.partitions[0].root.settings.preemption_delay.is_zero(), "{value}");
    }
}

#[test]
fn a_damaged_file_loads_or_is_refused_on_one_line() {
    let (mut loaded, mut refused) = (0, 0);
    for seed in 0..1500 {
        let mut rng = Rng::with_seed(seed);
        let mut text = EXAMPLE.to_owned();
        for _ in 0..rng.usize(1..3) {
            let start = text.floor_char_boundary(rng.usize(..text.len()));
            let end = text.floor_char_boundary(start + rng.usize(..8));
            text.replace_range(start..end, &noise(&mut rng));
        }
        match Config::parse(&text) {
            Ok(config) => {
                let again = load(&config.to_json().to_string()).to_json();
                assert_eq!(again["partitions"], config.to_json()["partitions"], "seed {seed}");
                loaded += 1;
            }
            Err(error) => {
                let error = error.to_string();
                assert!(
                    error.starts_with("line ") && !error.contains('\n'),
                    "seed {seed}: {error}"
                );
                refused += 1;
            }
        }
    }
    assert!(loaded > 50 && refused > 50, "{loaded} loaded, {refused} refused");
}

#[test]
fn placement_gives_only_well_formed_paths() {
    let partition = load("").partitions.remove(0);
    let mut rng = Rng::with_seed(4);
    let mut placed = 0;
    for _ in 0..10_000 {
        let tags = [("namespace".into(), noise(&mut rng).into())].into();
        let submission = Submission { queue: "", user: &User::default(), tags: &tags };
        if let Ok(path) = partition.placement.place(&submission, &Tree(&partition.root)) {
            assert!(path.starts_with("root.") && !path.starts_with("root.@recovery@."), "{path}");
            assert!(path.split('.').all(|name| (1..=64).contains(&name.len())), "{path}");
            assert!(
                path.bytes().all(|c| c.is_ascii_graphic() && !c.is_ascii_uppercase()),
                "{path}"
            );
            placed += 1;
        }
    }
    assert!(placed > 500, "{placed}");
}
