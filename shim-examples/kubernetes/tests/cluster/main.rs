//! The shim and the core against a real control plane. `.ci/kubernetes` runs these.

mod autoscaler;
mod beside;
mod chart;
mod controls;
mod devices;
mod differential;
mod faults;
mod gangs;
mod groups;
mod harness;
mod image;
mod operators;
mod pods;
mod preemption;
mod preferences;
mod restarts;
mod rollouts;
mod sets;
mod topology;
mod volumes;
mod workloads;
