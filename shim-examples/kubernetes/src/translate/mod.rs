//! Kubernetes objects in the core's terms. Everything here is a pure function.

pub mod application;
pub mod attachments;
pub mod budget;
pub mod constraints;
pub mod devices;
pub mod gang;
mod go_json;
pub mod labels;
pub mod node;
pub mod outlook;
pub mod preferences;
pub mod request;
pub mod rollout;
pub mod run_time;
pub mod selector;
pub mod settings;
pub mod volumes;
mod zones;

/// The reason of `PodScheduled=False`. Autoscalers act on the first alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Unschedulable,
    Waiting,
    Unsupported,
    Rejected,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Unschedulable => "Unschedulable",
            Self::Waiting => "Waiting",
            Self::Unsupported => "Unsupported",
            Self::Rejected => "Rejected",
        }
    }
}

/// Why a pod is not bound.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub reason: Reason,
    pub message: String,
}

impl Obstacle {
    pub fn waiting(message: impl Into<String>) -> Self {
        Self { reason: Reason::Waiting, message: message.into() }
    }

    pub fn rejected(message: impl Into<String>) -> Self {
        Self { reason: Reason::Rejected, message: message.into() }
    }

    pub(super) fn unsupported(feature: impl std::fmt::Display) -> Self {
        let message = format!("Allot does not evaluate {feature}, so it will not bind this pod");
        Self { reason: Reason::Unsupported, message }
    }
}
