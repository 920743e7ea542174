use std::io::{self, BufWriter, Write};
use std::time::Duration;

use anyhow::Result;

use crate::text::{name_of, printable};
use crate::wire::entry::{Decision, Entry, Layer};
use crate::wire::reader::Reader;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
#[command(after_help = "\
Examples:
  hcp audit --denied
  hcp audit --follow --name files
  hcp audit report")]
pub struct Audit {
    #[command(subcommand)]
    command: Option<Command>,
    /// Only what was refused
    #[arg(long)]
    denied: bool,
    /// Only this server's entries
    #[arg(long)]
    name: Option<String>,
    /// Keep printing entries as they come
    #[arg(long, short)]
    follow: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check that no entry has been edited, removed or cut off
    #[command(after_help = "Examples:\n  hcp audit verify")]
    Verify {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Write one HTML page: rights beside their use, a timeline, flows, and fixes
    Report(super::report::Report),
}

impl Audit {
    pub async fn run(self) -> Result<u8> {
        let mut reader = Reader::new(super::connect().await?);
        match &self.command {
            Some(Command::Verify { json }) => return verify(reader, *json).await,
            Some(Command::Report(report)) => return report.run(reader).await,
            None => {}
        }
        let mut out = BufWriter::new(io::stdout().lock());
        let zone = jiff::tz::TimeZone::system();
        loop {
            let print = |line: &[u8], _: &_| match serde_json::from_slice::<Entry>(line) {
                Err(_) => {
                    tracing::warn!("an entry cannot be read: run `hcp audit verify`");
                    Ok(())
                }
                Ok(entry) if self.denied && entry.decision != Decision::Deny => Ok(()),
                Ok(entry) if self.name.as_ref().is_some_and(|name| *name != entry.server) => Ok(()),
                Ok(_) if self.json => Ok(out.write_all(line)?),
                Ok(entry) => Ok(write_entry(&mut out, &entry, &zone)?),
            };
            reader.read_new(print).await?;
            out.flush()?;
            if !self.follow {
                return Ok(0);
            }
            tokio::time::sleep(FOLLOW_INTERVAL).await;
        }
    }
}

async fn verify(reader: Reader, as_json: bool) -> Result<u8> {
    let (entries, faults) = reader.verify().await?;
    if as_json {
        super::output::json(
            &serde_json::json!({ "intact": faults.is_empty(), "entries": entries, "faults": faults }),
        )?;
    } else if faults.is_empty() {
        writeln!(io::stdout(), "the log is intact: {entries} entries")?;
    } else {
        writeln!(io::stdout(), "{}", faults.join("\n"))?;
    }
    Ok((!faults.is_empty()).into())
}

fn write_entry(out: &mut impl Write, entry: &Entry, zone: &jiff::tz::TimeZone) -> io::Result<()> {
    let Entry { server, action, resource, reason, count, .. } = entry;
    let time = zone.to_datetime(entry.time).strftime("%F %T");
    let (decision, layer) = (name_of(entry.decision), name_of(entry.layer));
    let what = match entry.tool.as_ref().filter(|_| entry.layer == Layer::Mcp) {
        Some(tool) if action == "tools/call" && resource != tool => format!("{tool} {resource}"),
        Some(tool) if action == "tools/call" => tool.clone(),
        Some(tool) if resource == "tools/call" || resource == tool => format!("{action} of {tool}"),
        _ => format!("{action} {resource}"),
    };
    let mut line = format!("{time}  {server}  {decision:5} {layer:6} {what}");
    line.extend((entry.decision == Decision::Deny).then(|| format!("  {reason}")));
    line.extend(entry.handle.as_ref().map(|handle| format!(" as {handle}")));
    line.extend((!entry.labels.is_empty()).then(|| format!(" [{}]", entry.labels.join(", "))));
    line.extend(entry.rule.as_ref().map(|rule| format!(" ({rule})")));
    line.extend(entry.program.as_ref().map(|program| format!(" in {program}")));
    line.extend((!entry.calls.is_empty()).then(|| format!(" during {}", entry.calls.join(", "))));
    line.extend((*count != 1).then(|| format!(" ×{count}")));
    writeln!(out, "{}", printable(&line))?;
    entry.fix.iter().try_for_each(|fix| writeln!(out, "{:21}to allow: {}", "", printable(fix)))
}
