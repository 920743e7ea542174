use std::path::PathBuf;

use anyhow::Result;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hcp unwrap
  hcp unwrap ~/.codex/config.toml")]
pub struct Unwrap {
    /// A client's config [default: every one that is found]
    file: Option<PathBuf>,
}

impl Unwrap {
    pub fn run(self) -> Result<u8> {
        super::wrap::conclude("Unwrapped", crate::onboard::wrap::unwrap(self.file.as_deref())?)
    }
}
