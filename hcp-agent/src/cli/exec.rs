use std::ffi::OsString;
use std::io::Write;

use anyhow::Result;

use super::options::Sandbox;
use crate::problem::Problem;
use crate::supervisor::Session;
use crate::supervisor::mcp::notes;
use crate::supervisor::resolve::Streams;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hcp exec --read . -- grep -r TODO .
  hcp exec --write ./out --exec tar -- ./backup.sh")]
pub struct Exec {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    sandbox: Sandbox,
}

impl Exec {
    pub async fn run(self) -> Result<u8> {
        let session =
            Session::start(self.sandbox.consented(self.command).await?, Streams::Inherited).await?;
        let (status, about) = (session.wait().await, session.guard.about.clone());
        if let Some(explanation) = notes::explain(&about, &session.finish().await, None) {
            let _ = writeln!(std::io::stderr(), "{explanation}");
        }
        Ok(status?.unwrap_or(Problem::FAILED))
    }
}
