use anyhow::Result;
use serde_json::json;

use super::{output, status};
use crate::wire::BpfStatus;

/// It exits with 1 if this host has no enforcer.
#[derive(clap::Args)]
pub struct Doctor {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub async fn run(self) -> Result<u8> {
        let agent = status::fetch().await?.agent;
        let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease")?.trim().to_owned();
        let enforcer = matches!(agent.bpf, BpfStatus::Proved { .. }).then_some("bpf");
        if self.json {
            output::json(&json!({ "enforcer": enforcer, "kernel": kernel, "agent": agent }))?;
            return Ok(enforcer.is_none().into());
        }
        let mut rows = vec![
            ("enforcer", enforcer.unwrap_or("none: no server will start").to_owned()),
            ("kernel", kernel),
            ("agent", status::describe(&agent)),
        ];
        match agent.bpf {
            BpfStatus::Proved { hooks } => {
                rows.push((
                    "bpf",
                    format!("{hooks} hooks; an open worked, was refused, and worked once granted"),
                ));
            }
            BpfStatus::Unavailable { cause, remedy } => {
                rows.extend([
                    ("bpf", format!("not available: {cause}")),
                    ("", "to get it:".into()),
                ]);
                rows.extend(remedy.lines().map(|step| ("", format!("  {step}"))));
            }
        }
        output::table(rows.into_iter().map(|(name, value)| [name.to_owned(), value]))?;
        Ok(enforcer.is_none().into())
    }
}
