//! The caller's side: it reads config, resolves paths, and starts and watches the server. It runs as
//! the caller and holds no privilege.

mod environment;
mod launch;
mod link;
pub mod mcp;
pub mod question;
pub mod request;
pub mod resolve;
mod seccomp;
mod session;

pub use session::{Mode, Session};
