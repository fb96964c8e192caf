//! Checks the engine against `docs/scheduling.md`. `docs/testing.md` is the guide.

mod cliffs;
mod devices;
mod forecasts;
mod gang_search;
mod harness;
mod lingering;
mod model;
mod model_quotas;
mod nonsense;
mod oracle;
mod places;
mod scenarios;
mod shared_searches;
mod simulation;
mod starvation;
mod vast_services;
