use std::io::{self, Write};

use anyhow::Result;

use crate::policy::schema;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hcp schema config > ~/.config/hcp/hcp.schema.json
  hcp schema manifest")]
pub struct Schema {
    #[arg(value_enum, ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// hcp.toml, and the file of --policy
    Config,
    /// The file of --manifest
    Manifest,
}

impl Schema {
    pub fn run(self) -> Result<u8> {
        let schema = match self.format {
            Format::Config => schema::CONFIG,
            Format::Manifest => schema::MANIFEST,
        };
        io::stdout().write_all(schema.as_bytes())?;
        Ok(0)
    }
}
