use std::ffi::OsString;

use anyhow::Result;

use super::options::Sandbox;
use crate::supervisor::mcp::relay;
use crate::supervisor::{Mode, Session};

#[derive(clap::Args)]
pub struct Run {
    /// The server and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    sandbox: Sandbox,
}

impl Run {
    pub async fn run(self) -> Result<u8> {
        let mut session =
            Session::start(&self.sandbox.request(self.command)?, Mode::Server).await?;
        let status = relay::run(&mut session).await;
        session.finish().await;
        status
    }
}
