//! The single values that workload files and traces have in common.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use smol_str::format_smolstr;

use super::LONGEST;
use crate::resource::{MEMORY, Name, VCORE, parse_exact};

/// Reads seconds (`90`, `0.5`), units (`1m30s`, `200ms`) or a clock's `0:01:30`.
pub fn duration(text: &str) -> Result<Duration> {
    let text = text.trim();
    let seconds = match text.split(':').collect::<Vec<_>>()[..] {
        [hours, minutes, seconds] => clock_seconds(hours, minutes, seconds),
        [_, _] => bail!("{text:?} may be hours or minutes: write it as h:mm:ss"),
        _ => text.parse::<f64>().ok(),
    };
    let duration = match seconds {
        Some(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // In lower case, since humantime reads `M` as months.
        None => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    let duration = duration
        .with_context(|| format!("{text:?} is not a length of time, such as 90, 200ms or 1h30m"))?;
    ensure!(duration <= LONGEST, "{text:?} is more than ten years");
    Ok(duration)
}

/// As in the protocol, 0 declares nothing.
pub fn max_run_time(text: &str) -> Result<Option<Duration>> {
    Ok(Some(duration(text)?).filter(|time| !time.is_zero()))
}

fn clock_seconds(hours: &str, minutes: &str, seconds: &str) -> Option<f64> {
    let (hours, minutes): (u32, u8) = (hours.parse().ok()?, minutes.parse().ok()?);
    let seconds: f64 = seconds.parse().ok()?;
    (minutes < 60 && (0.0..60.0).contains(&seconds))
        .then(|| f64::from(hours) * 3600.0 + f64::from(minutes) * 60.0 + seconds)
}

/// Also takes `4.0` and `1E+03`, as spreadsheets write them.
pub fn whole<T: TryFrom<i128>>(text: &str) -> Result<T> {
    let text = text.trim();
    let float = || text.parse::<f64>().ok().filter(|n| n.fract() == 0.0).map(|n| n as i128);
    let number = text.parse::<i128>().ok().or_else(float);
    let number = number.with_context(|| format!("{text:?} is not a whole number"))?;
    T::try_from(number).map_err(|_| anyhow!("{text} is out of range"))
}

pub fn pod_count(text: &str) -> Result<u32> {
    let pods = whole(text)?;
    ensure!(pods > 0, "a job needs at least one pod");
    Ok(pods)
}

pub fn flag(text: &str) -> Result<bool> {
    match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "no" | "n" | "off" | "0" => Ok(false),
        _ => bail!("{text:?} is neither true nor false"),
    }
}

/// The full path of a queue, whether or not the text starts at `root`.
pub fn queue(text: &str) -> Name {
    let path = text.trim().to_lowercase();
    if path.starts_with("root.") || path == "root" {
        path.into()
    } else {
        format_smolstr!("root.{path}")
    }
}

pub fn resource_name(text: &str) -> Name {
    match text.trim().to_lowercase().as_str() {
        "vcore" | "vcores" | "cpu" | "cpus" => VCORE.into(),
        "memory" => MEMORY.into(),
        _ => text.trim().into(),
    }
}

/// Part of a GPU comes under a name of its own. Also takes a spreadsheet's `3.2E+01`.
pub fn amounts(resource: &str, text: &str) -> Result<Vec<(Name, i64)>> {
    let float = text.trim().parse::<f64>().ok();
    let plain = float.filter(|n| n.is_finite() && text.contains(['e', 'E'])).map(|n| n.to_string());
    let amounts = parse_exact(resource, plain.as_deref().unwrap_or(text))?;
    ensure!(amounts.len() == 1, "{text:?} is neither whole GPUs nor part of one");
    Ok(amounts)
}
