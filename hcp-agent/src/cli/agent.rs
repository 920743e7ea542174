use anyhow::Result;

use crate::agent::{self, Lifetime};
use crate::host::locations::Locations;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hcp agent")]
pub struct Agent {
    /// Be the agent that a command starts for itself
    #[arg(long, hide = true)]
    private: bool,
}

impl Agent {
    pub fn run(self) -> Result<u8> {
        let lifetime = if self.private { Lifetime::OnDemand } else { Lifetime::Service };
        agent::run(Locations::find()?.own_agent(), lifetime)?;
        Ok(0)
    }
}
