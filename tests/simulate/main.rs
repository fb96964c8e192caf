mod federation;
mod input;
mod prometheus;
mod report;
mod runs;
mod server;
mod support;
