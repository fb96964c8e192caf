//! Charts over time, as inline SVG. They hold numbers only, never a user's text.

use super::timeline::{SLICES, Series};

pub struct Chart<'a> {
    pub width: f64,
    pub height: f64,
    pub seconds: f64,
    /// The least that the vertical axis must reach.
    pub at_least: f64,
    pub unit: &'static str,
    /// Each with the number of its colour.
    pub series: Vec<(usize, &'a Series)>,
    /// The height of a dashed line.
    pub mark: Option<f64>,
}

const LEFT: f64 = 46.0;
const TOP: f64 = 8.0;
const RIGHT: f64 = 14.0;
const BOTTOM: f64 = 22.0;

impl Chart<'_> {
    pub fn svg(&self) -> String {
        let Self { width, height, seconds, unit, .. } = *self;
        let peaks = self.series.iter().map(|(_, series)| series.peak()).chain(self.mark);
        // Sums of floats may pass a round number by a hair.
        let highest = peaks.fold(self.at_least, f64::max).max(1e-6) * (1.0 - 1e-9);
        let step = round_step(highest / (height / 40.0));
        let steps = (highest / step).ceil();
        let x = |fraction: f64| LEFT + fraction * (width - LEFT - RIGHT);
        let y = |value: f64| {
            height - BOTTOM - value.max(0.0) / (steps * step) * (height - BOTTOM - TOP)
        };
        let (right, floor) = (x(1.0), y(0.0));

        let mut svg = format!(r#"<svg viewBox="0 0 {width} {height}" role="img">"#);
        for value in (0..=steps as usize).map(|tick| tick as f64 * step) {
            let (y, label) = (y(value), short(value));
            svg += &format!(
                r#"<path class="grid" d="M{LEFT} {y:.1}H{right}"/><text class="y" x="40" y="{y:.1}">{label}{unit}</text>"#
            );
        }
        let (length, name) = time_unit(seconds);
        let step = round_step(seconds / length / (width / 90.0));
        for time in (0..=(seconds / length / step) as usize).map(|tick| tick as f64 * step) {
            let (x, y, label) = (x(time * length / seconds), height - 5.0, short(time));
            svg += &format!(r#"<text class="x" x="{x:.1}" y="{y}">{label} {name}</text>"#);
        }
        for (colour, Series(values)) in &self.series {
            let mut line = format!("M{LEFT} {floor}");
            for (slice, value) in values.iter().enumerate() {
                line += &format!("V{:.1}H{:.1}", y(*value), x((slice + 1) as f64 / SLICES as f64));
            }
            svg += &format!(r#"<path class="series c{colour}" d="{line}V{floor}"/>"#);
        }
        if let Some(y) = self.mark.map(y) {
            svg += &format!(r#"<path class="mark" d="M{LEFT} {y:.1}H{right}"/>"#);
        }
        svg + "</svg>"
    }
}

/// The least of 1, 2 and 5 times a power of ten that reaches `rough`.
fn round_step(rough: f64) -> f64 {
    let power = 10_f64.powf(rough.log10().floor());
    [1.0, 2.0, 5.0].map(|n| n * power).into_iter().find(|&n| n >= rough).unwrap_or(10.0 * power)
}

fn short(value: f64) -> String {
    let trimmed = |value: f64| ((value * 1e6).round() / 1e6).to_string();
    match value {
        1e6.. => trimmed(value / 1e6) + "M",
        1e4.. => trimmed(value / 1e3) + "k",
        _ => trimmed(value),
    }
}

fn time_unit(seconds: f64) -> (f64, &'static str) {
    let units = [(86_400.0, "d"), (3600.0, "h"), (60.0, "min"), (1.0, "s")];
    units.into_iter().find(|(length, _)| seconds >= 3.0 * length).unwrap_or((0.001, "ms"))
}

/// A length of time for people, such as `4.2 min`.
pub fn time_text(seconds: f64) -> String {
    match time_unit(seconds) {
        _ if seconds == 0.0 => "0".to_owned(),
        (_, "ms") if seconds >= 1.0 => format!("{seconds:.1} s"),
        (_, "ms") => format!("{:.0} ms", seconds * 1e3),
        (length, name) => format!("{:.1} {name}", seconds / length),
    }
}
