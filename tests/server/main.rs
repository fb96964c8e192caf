//! The server from outside: the real binary, over loopback sockets.

mod admin;
mod bad_input;
mod gpus;
mod image;
mod memory;
mod metrics;
mod pressure;
mod process;
mod reload;
mod replay;
mod security;
mod streams;
mod wire;
