//! The report as one file: its figures, and the web page's parts to draw them.

use super::Run;
use super::figures::all_figures;
use super::summary::summary_text;

const STYLES: [&str; 2] = [
    include_str!("../../http/page/assets/vendor/uPlot.min.css"),
    include_str!("../../http/page/assets/page.css"),
];
const CHARTS: &str = include_str!("../../http/page/assets/vendor/uPlot.iife.min.js");
const CHARTS_LICENCE: &str = include_str!("../../http/page/assets/vendor/uPlot.LICENSE");
/// Each comes after those that it imports. They become one module, so no two may declare one name.
const MODULES: [&str; 7] = [
    include_str!("../../http/page/assets/dom.js"),
    include_str!("../../http/page/assets/format.js"),
    include_str!("../../http/page/assets/address.js"),
    include_str!("../../http/page/assets/parts.js"),
    include_str!("../../http/page/assets/list.js"),
    include_str!("../../http/page/assets/chart.js"),
    include_str!("report.js"),
];

pub fn html(title: &str, runs: &[Run]) -> String {
    // Without `<`, no name can end the element.
    let figures = all_figures(title, runs).to_string().replace('<', "\\u003c");
    let lines = MODULES.iter().flat_map(|module| module.split_inclusive('\n'));
    let script: String = lines.filter(|line| !line.starts_with("import ")).collect();
    let (title, summary, style) = (escape(title), escape(&summary_text(runs)), STYLES.concat());
    format!(
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; require-trusted-types-for 'script'">
<title>{title} · Allot simulation</title>
<style>{style}</style></head>
<body><div id="page"></div>
<noscript><p>The charts and lists need JavaScript.</p><pre>{summary}</pre></noscript>
<script type="application/json" id="figures">
{figures}
</script>
<script>/* {CHARTS_LICENCE} */
{CHARTS}</script>
<script type="module">{script}</script>
</body></html>
"#
    )
}

/// For the content of an element.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
