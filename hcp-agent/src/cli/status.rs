use std::io::{self, Write};

use anyhow::{Result, bail};

use super::output;
use crate::wire::{self, BpfStatus, Reply, Request};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hcp status
  hcp status --json")]
pub struct Status {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn fetch() -> Result<wire::Status> {
    match super::connect().await?.ask(&Request::Status, &[]).await? {
        Reply::Status(status) => Ok(status),
        other => bail!(other.unexpected()),
    }
}

pub fn describe(agent: &wire::AgentStatus) -> String {
    let kind = if agent.system { "system" } else { "private" };
    format!("{kind}, version {}, pid {}", agent.version, agent.pid)
}

impl Status {
    pub async fn run(self) -> Result<u8> {
        let status = fetch().await?;
        if self.json {
            return output::json(&status).map(|()| 0);
        }
        let bpf = match status.agent.bpf {
            BpfStatus::Proved { .. } => "proved",
            BpfStatus::Unavailable { .. } => "not available (see `hcp doctor`)",
        };
        writeln!(io::stdout(), "agent: {}; bpf {bpf}", describe(&status.agent))?;
        if !status.handles.is_empty() {
            let rows = status.handles.into_iter().map(|it| {
                let labels = Vec::from_iter(it.labels).join(", ");
                [
                    it.id,
                    it.server,
                    it.tool,
                    it.size.to_string(),
                    crate::text::name_of(it.release),
                    labels,
                ]
            });
            let head = ["HANDLE", "SERVER", "TOOL", "BYTES", "RELEASE", "LABELS"];
            output::table([head.map(String::from)].into_iter().chain(rows))?;
        }
        if status.sandboxes.is_empty() {
            writeln!(io::stdout(), "no sandbox is running")?;
            return Ok(0);
        }
        let head = ["SERVER", "PRINCIPAL", "ENFORCER", "PID", "UP", "DENIALS", "LABELS", "RIGHTS"];
        let rows = status.sandboxes.into_iter().map(|it| {
            let up = jiff::Timestamp::now().duration_since(it.started).as_secs();
            [
                it.server,
                it.principal,
                it.enforcer.to_string(),
                it.supervisor.to_string(),
                format!("{:#}", jiff::SignedDuration::from_secs(up)),
                it.denials.to_string(),
                Vec::from_iter(it.labels).join(", "),
                it.rights.join(", "),
            ]
        });
        output::table([head.map(String::from)].into_iter().chain(rows))?;
        Ok(0)
    }
}
