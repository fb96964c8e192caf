//! Rollouts: the controller alone, and a real server that is killed.

mod cli;
mod cluster;
mod controller;
mod kills;
mod plans;
mod service;
