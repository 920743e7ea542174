//! The Model Context Protocol, over a server's standard input and output.

pub mod caller;
pub mod relay;
