use std::ffi::OsString;

use anyhow::Result;

use super::options::Sandbox;
use crate::supervisor::Session;
use crate::supervisor::mcp::{relay, stdio};
use crate::supervisor::resolve::Streams;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hcp run -- npx -y @modelcontextprotocol/server-filesystem ~/src/app
  hcp run --connect api.example.com --env API_TOKEN -- node server.js
  hcp run --name notes --manifest manifest.json -- python3 server.py")]
pub struct Run {
    /// The server and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub sandbox: Sandbox,
}

impl Run {
    pub async fn run(self) -> Result<u8> {
        let session =
            Session::start(self.sandbox.consented(self.command).await?, Streams::Piped).await?;
        relay(session, stdio::input()?, stdio::output()?).await
    }
}
