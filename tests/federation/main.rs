mod access;
mod etcd;
mod file;
#[allow(dead_code, unused_imports)]
#[path = "../server/harness/mod.rs"]
mod harness;
mod policies;
mod processes;
mod support;
mod weights;
