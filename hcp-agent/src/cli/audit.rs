use std::io::{self, BufWriter, Write};
use std::time::Duration;

use anyhow::Result;

use crate::text::printable;
use crate::wire::entry::{Decision, Entry, name_of};
use crate::wire::reader::Reader;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Audit {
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

impl Audit {
    pub async fn run(self) -> Result<u8> {
        let mut reader = Reader::new(super::connect().await?);
        let mut out = BufWriter::new(io::stdout().lock());
        let zone = jiff::tz::TimeZone::system();
        loop {
            let print = |line: &[u8], entry: Entry| match self.json {
                _ if self.denied && entry.decision != Decision::Deny => Ok(()),
                _ if self.name.as_ref().is_some_and(|name| *name != entry.server) => Ok(()),
                true => Ok(out.write_all(line)?),
                false => Ok(write_entry(&mut out, &entry, &zone)?),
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

fn write_entry(out: &mut impl Write, entry: &Entry, zone: &jiff::tz::TimeZone) -> io::Result<()> {
    let Entry { server, action, resource, reason, count, .. } = entry;
    let time = zone.to_datetime(entry.time).strftime("%F %T");
    let (decision, layer) = (name_of(entry.decision), name_of(entry.layer));
    let mut line =
        format!("{time}  {server}  {decision:5} {layer:6} {action} {resource}  {reason}");
    line.extend(entry.rule.as_ref().map(|rule| format!(" ({rule})")));
    line.extend(entry.program.as_ref().map(|program| format!(" in {program}")));
    line.extend((*count != 1).then(|| format!(" ×{count}")));
    writeln!(out, "{}", printable(&line))?;
    entry.fix.iter().try_for_each(|fix| writeln!(out, "{:21}to allow: {}", "", printable(fix)))
}
