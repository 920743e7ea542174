use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;

use super::options::Since;
use crate::onboard::report;
use crate::wire::reader::Reader;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hcp audit report
  hcp audit report --name files --since 7d --output files.html")]
pub struct Report {
    /// Where to write the page; - is standard output
    #[arg(long, short, value_name = "FILE", default_value = "hcp-report.html")]
    output: PathBuf,
    /// Only this server
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    since: Since,
}

impl Report {
    pub async fn run(&self, reader: Reader) -> Result<u8> {
        let page = report::page(reader, self.name.as_deref(), self.since.time()?).await?;
        if self.output.as_os_str() == "-" {
            io::stdout().write_all(page.as_bytes())?;
        } else {
            report::save(&page, &self.output)?;
            writeln!(io::stdout(), "Wrote {}", self.output.display())?;
        }
        Ok(0)
    }
}
