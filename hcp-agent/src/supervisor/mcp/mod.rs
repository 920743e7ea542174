//! The Model Context Protocol, between a client and a confined server.
//!
//! This side parses and forwards, and the agent decides. A message that needs no change goes on byte
//! for byte.

mod approval;
pub mod arguments;
pub mod caller;
mod downstream;
mod handles;
pub mod http;
mod inputs;
mod json;
mod lines;
mod listing;
mod message;
pub mod notes;
mod proxy;
mod redact;
mod results;
pub mod stdio;
mod upstream;

pub use proxy::relay;
