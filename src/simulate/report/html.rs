//! The report as one page, with no script and nothing to fetch.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Run;
use super::chart::{Chart, time_text};
use super::measures::Sample;
use super::members::members;
use super::summary::figures;
use super::timeline::{Series, Timeline};
use crate::resource::{Name, format_quantity};
use crate::simulate::workload::Job;
use crate::simulate::{Fate, RunEnd};

const STYLE: &str = include_str!("report.css");
const COLOURS: usize = 6;
const QUEUE_CHARTS_MAX: usize = 120;
const TABLE_ROWS_MAX: usize = 500;

pub fn html(title: &str, runs: &[Run]) -> String {
    let title = escape(title);
    let link = |(index, run): (usize, &Run)| {
        format!(r##"<a href="#run-{index}">{}</a>"##, escape(&run.label))
    };
    let headings = ["Measure".to_owned()].into_iter().chain(runs.iter().enumerate().map(link));
    let rows = figures(runs).map(|(heading, cells)| [vec![heading.to_owned()], cells].concat());
    let summary = table("", headings, rows.collect());
    let sections: String =
        runs.iter().enumerate().map(|(index, run)| section(index, run)).collect();
    format!(
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title} · Allot simulation</title>
<style>{STYLE}</style></head>
<body><header><p>Allot simulation</p><h1>{title}</h1></header>
<div class="card">{summary}</div>
{sections}</body></html>
"#
    )
}

fn section(index: usize, run: &Run) -> String {
    let (timeline, measures) = (Timeline::new(run), &run.measures);
    let or_dash = |figure: Option<String>| figure.unwrap_or_else(|| "–".to_owned());
    let tiles = [
        (
            or_dash(measures.use_while_waiting.map(|u| format!("{:.1}%", u * 100.0))),
            "use while work waits",
        ),
        (or_dash(measures.create_to_start.mean().map(time_text)), "mean wait of a job"),
        (time_text(timeline.seconds), "from first to last"),
        (measures.preempted_pods.to_string(), "pods preempted"),
        (measures.unfinished_jobs.to_string(), "jobs unfinished"),
    ]
    .map(|(figure, name)| format!(r#"<div class="card"><b>{figure}</b>{name}</div>"#));
    let cards = [
        if run.members.is_empty() { String::new() } else { card("Members", members(run)) },
        card("Use over time", usage(&timeline)),
        card("Pods waiting", wide_chart(&timeline, 150.0, 1, &timeline.waiting_pods)),
        card("Waits by class", waits(run, "Class", |job| &job.class)),
        card("Each queue's share against its guarantee", queues(run, &timeline)),
        card("Waits by queue", waits(run, "Queue", |job| &job.queue)),
        card("Preemptions", preemptions(run, &timeline)),
        card("Jobs that never ran to their end", unfinished(run)),
    ];
    format!(
        "<section id=\"run-{index}\"><h2>{}</h2>\n<div class=\"tiles\">{}</div>\n{}</section>\n",
        escape(&run.label),
        tiles.concat(),
        cards.concat()
    )
}

fn card(title: &str, body: String) -> String {
    format!("<div class=\"card\"><h3>{title}</h3>{body}</div>\n")
}

fn note(text: &str) -> String {
    format!(r#"<p class="note">{text}</p>"#)
}

fn wide_chart(timeline: &Timeline, height: f64, colour: usize, series: &Series) -> String {
    let (seconds, series) = (timeline.seconds, vec![(colour, series)]);
    Chart { width: 1000.0, height, seconds, at_least: 4.0, unit: "", series, mark: None }.svg()
}

fn usage(timeline: &Timeline) -> String {
    let colours = || (0..COLOURS).cycle();
    let legend = colours().zip(&timeline.allocated).map(|(colour, (resource, series))| {
        let (resource, mean) = (escape(resource), series.mean());
        format!(r#"<span class="key c{colour}"></span>{resource}, {mean:.0}% on average"#)
    });
    let chart = Chart {
        width: 1000.0,
        height: 230.0,
        seconds: timeline.seconds,
        at_least: 100.0,
        unit: "%",
        series: colours().zip(timeline.allocated.values()).collect(),
        mark: None,
    };
    note(&legend.collect::<String>()) + &chart.svg()
}

fn queues(run: &Run, timeline: &Timeline) -> String {
    let (mut charts, idle) = (String::new(), Series::default());
    let paths = run.guarantees.keys().chain(timeline.queues.keys());
    let paths: std::collections::BTreeSet<_> = paths.collect();
    for &path in paths.iter().take(QUEUE_CHARTS_MAX) {
        // Shown is the resource that comes nearest to its guarantee, or else to all of the cluster.
        let candidates = run.capacity.iter().map(|(resource, capacity)| {
            let series = timeline.queues.get(path).and_then(|q| q.get(resource)).unwrap_or(&idle);
            let guarantee =
                run.guarantees.get(path).and_then(|g| g.get(resource)).filter(|g| *g > 0);
            let mark = guarantee.map(|amount| 100.0 * amount as f64 / capacity);
            (series.mean() / mark.unwrap_or(100.0), resource, series, guarantee, mark)
        });
        let best =
            candidates.max_by(|a, b| a.4.is_some().cmp(&b.4.is_some()).then(a.0.total_cmp(&b.0)));
        let Some((_, resource, series, guarantee, mark)) = best else { continue };
        let promise = guarantee.map_or("no guarantee".to_owned(), |amount| {
            format!("{} guaranteed", format_quantity(resource, amount))
        });
        let colour = timeline.allocated.keys().position(|r| r == resource).unwrap_or(0) % COLOURS;
        let (seconds, series) = (timeline.seconds, vec![(colour, series)]);
        let chart =
            Chart { width: 320.0, height: 130.0, seconds, at_least: 0.01, unit: "%", series, mark };
        charts += &format!(
            "<figure><figcaption><b>{}</b> {}, {promise}</figcaption>{}</figure>\n",
            escape(path),
            escape(resource),
            chart.svg()
        );
    }
    note("As a percentage of the cluster. The dashed line is the guarantee.")
        + &format!(r#"<div class="queues">{charts}</div>"#)
        + &left_out(paths.len(), QUEUE_CHARTS_MAX)
}

fn waits(run: &Run, heading: &str, group: fn(&Job) -> &Name) -> String {
    let mut groups = BTreeMap::<&Name, Vec<Duration>>::new();
    for (record, span) in run.record.jobs.iter().zip(&run.measures.spans) {
        let wait = span.map(|(start, _)| start.saturating_sub(record.job.submit));
        groups.entry(group(&record.job)).or_default().extend(wait);
    }
    let groups: Vec<_> = groups.into_iter().map(|(name, w)| (name, Sample::from_iter(w))).collect();
    let longest = groups.iter().filter_map(|(_, waits)| waits.mean()).fold(1e-9, f64::max);
    let rows = groups.iter().map(|(name, waits)| {
        let times =
            [waits.mean(), waits.percentile(50), waits.percentile(90), waits.percentile(100)];
        let width = 100.0 * waits.mean().unwrap_or(0.0) / longest;
        let bar = format!(r#"<div class="bar" style="width:{width:.1}%"></div>"#);
        let times = times.map(|time| time.map(time_text).unwrap_or_default());
        [escape(name), waits.count().to_string()].into_iter().chain(times).chain([bar]).collect()
    });
    table("bars", [heading, "Completed", "Mean", "P50", "P90", "Longest", ""], rows.collect())
}

fn preemptions(run: &Run, timeline: &Timeline) -> String {
    let mut victims = BTreeMap::<(&Name, &Name), (usize, f64)>::new();
    for pod in run.record.runs.iter().filter(|pod| pod.ended_by == RunEnd::Preemption) {
        let job = &run.record.jobs[pod.job].job;
        let (count, lost) = victims.entry((&job.queue, &job.class)).or_default();
        *count += 1;
        *lost += (pod.end - pod.start).as_secs_f64();
    }
    if victims.is_empty() {
        return note("None.");
    }
    let rows = victims.into_iter().map(|((queue, class), (count, lost))| {
        vec![escape(queue), escape(class), count.to_string(), time_text(lost)]
    });
    wide_chart(timeline, 120.0, 3, &timeline.preemptions)
        + &table("names", ["Queue", "Class", "Pods preempted", "Run time lost"], rows.collect())
}

fn unfinished(run: &Run) -> String {
    let mut groups = BTreeMap::<(&Name, &Name, &str, &Name), Vec<&Name>>::new();
    for record in &run.record.jobs {
        let (state, reason) = match &record.fate {
            Fate::Completed | Fate::Cut => continue,
            Fate::Rejected(reason) => ("Rejected", reason),
            Fate::Waiting(reason) => ("Still waiting", reason),
        };
        let job = &record.job;
        groups.entry((&job.queue, &job.class, state, reason)).or_default().push(&job.name);
    }
    if groups.is_empty() {
        return note("None: every job ran to its end.");
    }
    let rows = groups.into_iter().map(|((queue, class, state, reason), names)| {
        let mut jobs = names.iter().take(3).map(|name| escape(name)).collect::<Vec<_>>().join(", ");
        if names.len() > 3 {
            jobs += &format!(" and {} more", names.len() - 3);
        }
        vec![escape(queue), escape(class), jobs, format!("<b>{state}:</b> {}", escape(reason))]
    });
    table("prose", ["Queue", "Class", "Jobs", "Reason"], rows.collect())
}

/// Headings and cells are HTML.
pub(super) fn table(
    class: &str,
    headings: impl IntoIterator<Item: AsRef<str>>,
    rows: Vec<Vec<String>>,
) -> String {
    let head: String = headings.into_iter().map(|h| format!("<th>{}</th>", h.as_ref())).collect();
    let row = |cells: &Vec<String>| format!("<tr><td>{}</td></tr>\n", cells.join("</td><td>"));
    let body: String = rows.iter().take(TABLE_ROWS_MAX).map(row).collect();
    format!(
        "<div class=\"scroll\"><table class=\"{class}\"><thead><tr>{head}</tr></thead>\n<tbody>{body}</tbody></table></div>{}",
        left_out(rows.len(), TABLE_ROWS_MAX)
    )
}

fn left_out(count: usize, shown: usize) -> String {
    if count > shown {
        note(&format!("The first {shown} of {count} are shown."))
    } else {
        String::new()
    }
}

/// For the content of an element.
pub(super) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
