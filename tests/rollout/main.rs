//! Rollouts: places in the engine, the controller alone, and a real server that is killed.

mod cli;
mod cluster;
mod controller;
#[allow(dead_code, unused_imports)]
#[path = "../engine/harness/mod.rs"]
mod engine;
#[allow(dead_code, unused_imports)]
#[path = "../server/harness/mod.rs"]
mod harness;
mod kills;
mod places;
mod plans;
#[allow(dead_code, unused_imports)]
#[path = "../reliability/rig.rs"]
mod rig;
mod service;
