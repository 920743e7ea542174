//! From what users write to rule tables. Nothing here does I/O.

pub mod alias;
pub mod baseline;
pub mod builtin;
pub mod config;
pub mod document;
pub mod manifest;
pub mod network;
pub mod pattern;
pub mod raw_path;
pub mod right;
pub mod rule;
pub mod table;
