//! Workloads, a simulated shim and reports.
