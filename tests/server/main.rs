//! The server from outside: the real binary, over loopback sockets.

mod admin;
mod bad_input;
#[allow(dead_code, reason = "other test programs share it")]
mod harness;
mod image;
mod metrics;
mod pressure;
mod process;
mod reload;
mod replay;
mod security;
mod streams;
mod wire;
