use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;

/// Write a manual page for each command, for a package
#[derive(clap::Args)]
pub struct Man {
    directory: PathBuf,
}

impl Man {
    pub fn run(self) -> Result<u8> {
        std::fs::create_dir_all(&self.directory)
            .and_then(|()| clap_mangen::generate_to(super::Cli::command(), &self.directory))
            .with_context(|| format!("cannot write to {}", self.directory.display()))?;
        Ok(0)
    }
}
