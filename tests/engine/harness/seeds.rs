//! Which seeds a random test runs, and how a failure is replayed.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use allot::engine::{Command, Time};

use super::START;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect(name))
}

static REPLAY: LazyLock<Option<u64>> = LazyLock::new(|| setting("ALLOT_TEST_SEED"));

pub struct Seeds {
    /// How many steps to run, unless `ALLOT_TEST_STEPS` is set.
    pub steps: u64,
}

impl Seeds {
    /// Runs one history after another until they add up to enough steps.
    pub fn run(&self, mut history: impl FnMut(u64) -> u64) {
        let wanted = REPLAY.map_or(setting("ALLOT_TEST_STEPS").unwrap_or(self.steps), |_| 1);
        let first = REPLAY.or(setting("ALLOT_TEST_FIRST_SEED")).unwrap_or(0);
        let (mut seed, mut steps) = (first, 0);
        while steps < wanted {
            steps += catch_unwind(AssertUnwindSafe(|| history(seed))).unwrap_or_else(|_| {
                let thread = std::thread::current();
                let test = thread.name().unwrap_or_default();
                panic!("replay: ALLOT_TEST_SEED={seed} cargo test --workspace --test engine {test}")
            });
            seed += 1;
        }
        println!("{steps} steps in {} histories", seed - first);
    }

    /// A single history cannot be expected to reach every feature.
    pub fn replaying() -> bool {
        REPLAY.is_some()
    }
}

/// Prints a line of the history while one seed is replayed.
pub fn trace(now: Time, line: impl FnOnce() -> String) {
    if Seeds::replaying() {
        println!("{:9.3} {}", now.since(START).as_secs_f64(), line());
    }
}

/// One line, without the fields that are empty.
pub fn describe(command: &Command) -> String {
    static EMPTY: LazyLock<regex::Regex> = LazyLock::new(|| {
        regex::Regex::new(r#"\w+: (None|false|""|\[\]|\{\}|Quantities\(\[\]\)),? ?"#).unwrap()
    });
    match command {
        Command::Reconfigure(config) => format!("Reconfigure {}", config.text),
        _ => EMPTY.replace_all(&format!("{command:?}"), "").into_owned(),
    }
}
