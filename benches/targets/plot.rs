//! Cost against size, as SVG.

use crate::table::grouped;

pub struct Curve {
    pub name: &'static str,
    /// Sizes from 10 to 100,000, with microseconds per allocation.
    pub points: Vec<(usize, f64)>,
}

const COLOURS: [&str; 3] = ["#2563eb", "#d97706", "#059669"];

pub fn svg(curves: &[Curve]) -> String {
    let highest = curves.iter().flat_map(|c| &c.points).map(|point| point.1).fold(1.0, f64::max);
    let step = (highest / 4.0).ceil();
    let x = |size: usize| 60.0 + ((size as f64).log10() - 1.0) * 135.0;
    let y = |cost: f64| 290.0 - cost / step * 55.0;

    let mut parts = vec![
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 330" width="640" font-family="sans-serif" font-size="12" fill="#374151">"##.to_owned(),
        r##"<rect width="640" height="330" fill="#fff"/>"##.to_owned(),
        r#"<text x="60" y="24" font-size="15" font-weight="bold">Server CPU for one allocation and its release</text>"#.to_owned(),
    ];
    for cost in (0..=4).map(|tick| f64::from(tick) * step) {
        let y = y(cost);
        parts.push(format!(r##"<path d="M60 {y:.1}H600" stroke="#e5e7eb"/>"##));
        parts.push(format!(r#"<text x="52" y="{y:.1}" dy="4" text-anchor="end">{cost} µs</text>"#));
    }
    for size in [10, 100, 1000, 10_000, 100_000] {
        let (x, label) = (x(size), grouped(size as f64));
        parts.push(format!(r#"<text x="{x:.1}" y="310" text-anchor="middle">{label}</text>"#));
    }
    for (index, (Curve { name, points }, colour)) in curves.iter().zip(COLOURS).enumerate() {
        let mut line = String::new();
        for (x, y) in points.iter().map(|&(size, cost)| (x(size), y(cost))) {
            line += &format!("{x:.1},{y:.1} ");
            parts.push(format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="3.5" fill="{colour}"/>"#));
        }
        let left = 60 + index * 140;
        parts.push(format!(
            r#"<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>"#
        ));
        parts.push(format!(r#"<text x="{left}" y="48" fill="{colour}">● {name}</text>"#));
    }
    parts.join("\n") + "\n</svg>\n"
}
