use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use anyhow::Result;

use super::options::{Sandbox, Since};
use crate::onboard::learn::{self, Offer, Widening};

#[derive(clap::Args)]
#[command(after_help = "\
With no command it learns from the denials in the audit log. With one, it runs the command with wider
rights, and learns from what that uses. Built-in denies hold, and are never proposed.

Examples:
  hcp learn
  hcp learn --name notes --since 1h
  hcp learn --name notes -- node server.js
  hcp learn --widen write,exec --save policy.toml -- make")]
pub struct Learn {
    /// A program or a server to observe
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
    /// What CMD may do for this run [default: read,exec; only exec if it can reach the network]
    #[arg(long, value_enum, value_delimiter = ',', ignore_case = true, requires = "command")]
    widen: Vec<Widening>,
    /// Add the rights to this config [default: store them, as `hcp grant` does]
    #[arg(long, value_name = "FILE", conflicts_with = "expires")]
    save: Option<PathBuf>,
    /// Save without asking
    #[arg(long, short)]
    yes: bool,
    /// Print one JSON object for each server, and save nothing
    #[arg(long, conflicts_with_all = ["yes", "save", "command"])]
    json: bool,
    #[command(flatten)]
    since: Since,
    #[command(flatten)]
    sandbox: Sandbox,
}

impl Learn {
    pub async fn run(self) -> Result<u8> {
        let ask = || self.sandbox.clone().request(self.command.clone());
        let (file, is_agreed) = (self.save.as_deref(), self.yes);
        if !self.command.is_empty() {
            let (lesson, status) = learn::from_run(ask, self.widen).await?;
            // Standard output is the command's.
            Offer { file, is_agreed, out: &mut io::stderr() }.make(&[lesson]).await?;
            return Ok(status);
        }
        let lessons = learn::from_log(&ask()?, self.since.time()?).await?;
        match self.json {
            true => lessons.iter().try_for_each(super::output::json)?,
            false => Offer { file, is_agreed, out: &mut io::stdout() }.make(&lessons).await?,
        }
        Ok(0)
    }
}
