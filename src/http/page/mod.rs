//! The web page. Its files are built in, and each view is one script.

pub(super) mod data;
pub(super) mod rollouts;

use axum::Router;
use axum::http::header;
use axum::routing::{MethodRouter, get};

const SCRIPT: &str = "text/javascript; charset=utf-8";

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
        .route("/assets/page.css", file("text/css; charset=utf-8", include_str!("assets/page.css")))
        .route("/assets/icon.svg", file("image/svg+xml", include_str!("assets/icon.svg")))
        .route("/assets/main.js", file(SCRIPT, include_str!("assets/main.js")))
        .route("/assets/dom.js", file(SCRIPT, include_str!("assets/dom.js")))
        .route("/assets/format.js", file(SCRIPT, include_str!("assets/format.js")))
        .route("/assets/parts.js", file(SCRIPT, include_str!("assets/parts.js")))
        .route("/assets/heatmap.js", file(SCRIPT, include_str!("assets/heatmap.js")))
        .route("/assets/views.js", file(SCRIPT, list));
    views.iter().fold(files, |files, view| {
        files.route(&format!("/assets/views/{}.js", view.name), file(SCRIPT, view.script))
    })
}

/// A key under which `node-9` comes before `node-10`.
pub fn counting_order(name: &str) -> (&str, usize, &str) {
    (name.trim_end_matches(|c: char| c.is_ascii_digit()), name.len(), name)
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
