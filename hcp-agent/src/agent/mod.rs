//! The privileged side: it loads the hooks, owns cgroups and maps, and writes the audit log.
//!
//! It never parses a server's bytes, opens a caller's path, connects out, or starts a program for a
//! caller.

mod audit;
pub mod bpf;
mod connection;
mod sandbox;
mod service;
mod state;

pub use service::{Lifetime, run};
