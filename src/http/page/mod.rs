//! The web page. Its files are built in, and each view is one script.

mod applications;
mod asks;
mod domains;
mod events;
mod forecast;
mod list;
mod nodes;
mod queues;
mod rollouts;
mod status;

use std::sync::Arc;

use axum::Router;
use axum::http::header;
use axum::routing::{MethodRouter, get};

pub use list::counting_order;

use crate::engine::Time;
use crate::rollout::Rollouts;
use crate::runtime::Registry;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";

macro_rules! assets {
    ($($kind:expr => $($name:literal)+,)+) => {
        &[$($((concat!("/assets/", $name), $kind, include_str!(concat!("assets/", $name)))),+),+]
    };
}

/// Each with its route and its content type.
const ASSETS: &[(&str, &str, &str)] = assets! {
    "image/svg+xml" => "icon.svg",
    STYLE => "page.css" "vendor/uPlot.min.css",
    SCRIPT => "address.js" "chart.js" "dom.js" "format.js" "heatmap.js" "list.js" "parts.js",
    SCRIPT => "client.js" "feed.js" "main.js" "vendor/uPlot.iife.min.js",
};

/// Nothing loads from elsewhere, and no text can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

/// A tab of the page. `docs/web.md` says what its script exports.
pub struct View {
    pub name: &'static str,
    pub script: &'static str,
}

/// The tabs of `allot serve`, in order.
pub const SCHEDULER_VIEWS: &[View] = &[
    View { name: "overview", script: include_str!("assets/views/overview.js") },
    View { name: "queues", script: include_str!("assets/views/queues.js") },
    View { name: "nodes", script: include_str!("assets/views/nodes.js") },
    View { name: "applications", script: include_str!("assets/views/applications.js") },
    View { name: "events", script: include_str!("assets/views/events.js") },
    View { name: "rollouts", script: include_str!("assets/views/rollouts.js") },
    View { name: "forecast", script: include_str!("assets/views/forecast.js") },
];

/// The page's own files, which hold no data.
pub fn router(views: &[View]) -> Router {
    let imports =
        views.iter().map(|view| format!("import {0} from './views/{0}.js';\n", view.name));
    let names: Vec<_> = views.iter().map(|view| view.name).collect();
    let list =
        format!("{}export default {{ {} }};\n", imports.collect::<String>(), names.join(", "));
    let files = Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("assets/index.html")))
        .route("/assets/views.js", file(SCRIPT, list));
    let files = ASSETS
        .iter()
        .fold(files, |files, (route, kind, text)| files.route(route, file(kind, *text)));
    views.iter().fold(files, |files, view| {
        files.route(&format!("/assets/views/{}.js", view.name), file(SCRIPT, view.script))
    })
}

/// What the views of `allot serve` read.
pub fn data_routes(rollouts: Rollouts) -> Router<Arc<Registry>> {
    Router::new()
        .route("/ui/rollouts", get(rollouts::list))
        .route("/ui/rollout", get(rollouts::details))
        .with_state(rollouts)
        .route("/ui/status", get(status::status))
        .route("/ui/queues", get(queues::list))
        .route("/ui/queue", get(queues::details))
        .route("/ui/nodes", get(nodes::list))
        .route("/ui/node", get(nodes::details))
        .route("/ui/applications", get(applications::list))
        .route("/ui/application", get(applications::details))
        .route("/ui/forecast", get(forecast::list))
        .route("/ui/events", get(events::list))
}

fn millis(time: Time) -> u64 {
    time.0 / 1_000_000
}

/// A submission's time names one of the applications of an id. As a number, a script would round it.
fn stamp(submitted: Time) -> String {
    submitted.0.to_string()
}

fn file(content_type: &'static str, text: impl Into<axum::body::Bytes>) -> MethodRouter {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    let body = text.into();
    get(async move || (headers, body))
}
