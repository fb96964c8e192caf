//! When a pod is expected to start, in words that stay true as time passes.

use std::time::{Duration, UNIX_EPOCH};

use crate::proto::admin::ExpectedStart;

const MINUTE: u64 = 60_000_000_000;
/// A forecast that rests on work which is overdue moves with the clock.
const DRIFT: u64 = 5 * MINUTE;

pub fn describe(start: &ExpectedStart) -> String {
    let [earliest, latest] = [start.earliest, start.latest].map(i64::unsigned_abs);
    let at = |minutes: u64| {
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(60 * minutes))
    };
    let when = match (earliest, latest) {
        (0, _) => start.summary.clone(),
        (_, 0) => format!("{} or later", at(earliest / MINUTE)),
        _ => format!("{} to {}", at(earliest / MINUTE), at(latest.div_ceil(MINUTE))),
    };
    match start.waits_for.join(", ").as_str() {
        "" => format!("Expected start: {when}"),
        others => format!("Expected start: {when}; it waits for {others}"),
    }
}

/// Whether the change is worth an event.
pub fn has_changed(old: &ExpectedStart, new: &ExpectedStart) -> bool {
    let width = if old.latest == 0 { 0 } else { old.latest.abs_diff(old.earliest) };
    let has_moved = |from: i64, to: i64| from.abs_diff(to) > DRIFT.max(width / 2);
    (&old.kind, &old.waits_for) != (&new.kind, &new.waits_for)
        || has_moved(old.earliest, new.earliest)
        || has_moved(old.latest, new.latest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(earliest: i64, latest: i64) -> ExpectedStart {
        let [earliest, latest] = [earliest, latest].map(|seconds| seconds * 1_000_000_000);
        let (summary, waits_for) = (format!("in {earliest}ns"), vec!["job/a".to_owned()]);
        ExpectedStart { earliest, latest, summary, waits_for, ..Default::default() }
    }

    #[test]
    fn times_are_absolute_and_a_small_move_is_no_news() {
        let expected =
            "Expected start: 1970-01-01T00:01:00Z to 1970-01-01T00:04:00Z; it waits for job/a";
        assert_eq!(describe(&range(90, 200)), expected);
        assert!(describe(&range(90, 0)).contains("00:01:00Z or later"));
        assert!(!has_changed(&range(90, 200), &range(300, 400)));
        assert!(!has_changed(&range(90, 7200), &range(1800, 9000)));
        assert!(has_changed(&range(90, 200), &range(90, 600)));
    }
}
