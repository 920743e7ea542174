//! The calls that name a file.

pub mod attributes;
pub mod exec;
pub mod names;
pub mod open;
pub mod umask;
pub mod watch;
