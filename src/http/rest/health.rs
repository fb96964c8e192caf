//! The health check, which recomputes the books each time that it is asked.

use std::sync::Arc;

use axum::extract::State;
use serde_json::{Value, json};

use crate::http::request::{Answer, Choice, Parameters, reply};
use crate::runtime::Registry;

const FINDINGS_SHOWN: usize = 20;

/// An unhealthy scheduler answers 200 too, as YuniKorn does.
pub async fn check(
    State(registry): State<Arc<Registry>>,
    Parameters(choice): Parameters<Choice>,
) -> Answer {
    let (mut stopped, mut wrong) = (Vec::new(), Vec::new());
    for shim in choice.shims(&registry)? {
        match shim.audit().await {
            Ok(findings) => wrong.extend(findings.iter().map(|it| format!("{}: {it}", shim.id))),
            Err(closed) => stopped.push(format!("{}: {closed}", shim.id)),
        }
    }
    let checks = [
        verdict("Scheduling errors", "Every shim's engine runs", &stopped),
        verdict("Consistency of data", "Every total equals the sum of its parts", &wrong),
    ];
    reply(
        move || json!({"Healthy": stopped.is_empty() && wrong.is_empty(), "HealthChecks": checks}),
    )
    .await
}

fn verdict(name: &str, description: &str, findings: &[String]) -> Value {
    let mut diagnosis = findings[..findings.len().min(FINDINGS_SHOWN)].join("; ");
    if findings.len() > FINDINGS_SHOWN {
        diagnosis += &format!("; and {} more", findings.len() - FINDINGS_SHOWN);
    }
    json!({
        "Name": name,
        "Succeeded": findings.is_empty(),
        "Description": description,
        "DiagnosisMessage": diagnosis,
    })
}
