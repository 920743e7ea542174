use std::io::{self, Write};

use anyhow::{Result, bail};

use super::options::{Rights, Whose};
use crate::policy::config::seconds;
use crate::policy::right::Right;
use crate::problem::{Place, Problem};
use crate::supervisor::resolve;
use crate::text::printable;
use crate::wire::{Change, Reply, Request};

/// The grant holds in running servers at once, and in later starts.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hcp grant files --read ~/notes --expires 1h
  hcp grant files --write ~/notes/todo.md --tool edit_file
  hcp grant files --restore")]
pub struct Grant {
    #[command(flatten)]
    whose: Whose,
    /// End the grant after this long, as in 30m, 8h or 7d
    #[arg(long, value_name = "TIME")]
    expires: Option<String>,
    /// Let only this tool's calls use it; repeats
    #[arg(long = "tool", value_name = "TOOL")]
    tools: Vec<String>,
    /// Undo every `hcp revoke` of rights that come from flags, config or a profile
    #[arg(long)]
    restore: bool,
    #[command(flatten)]
    rights: Rights,
}

impl Grant {
    pub async fn run(self) -> Result<u8> {
        let seconds = self
            .expires
            .as_deref()
            .map(|it| seconds(it).map_err(|bad| bad.at(&Place::flag("expires", it))));
        let (seconds, no_delete) = (seconds.transpose()?, self.rights.no_delete);
        let rights = resolve::rights_to_store(&self.rights.request()?)?;
        if self.restore {
            change(&self.whose, Change::Restore, "restored what was revoked").await?;
        }
        match rights.is_empty() {
            true if self.restore => Ok(0),
            true => bail!(Problem::new("no right is given").help("add one, such as --read PATH")),
            false => {
                let done = format!("granted {}", list(&rights));
                if rights.iter().any(|right| matches!(right, Right::Env(_) | Right::Exec(_))) {
                    tracing::warn!(
                        "a running server gets `env`, and under landlock `exec`, at its next start"
                    );
                }
                change(
                    &self.whose,
                    Change::Grant { rights, no_delete, tools: self.tools, seconds },
                    &done,
                )
                .await
            }
        }
    }
}

pub fn list(rights: &[Right]) -> String {
    rights.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

/// It exits with 1 if the change did not take its whole effect.
pub async fn change(whose: &Whose, change: Change, done: &str) -> Result<u8> {
    let (principal, server) = (whose.principal.clone(), whose.name.clone());
    let (running, warnings) = match super::connect()
        .await?
        .ask(&Request::Amend { principal, server, change }, &[])
        .await?
    {
        Reply::Changed { running, warnings } => (running, warnings),
        other => bail!(other.unexpected()),
    };
    let effect = if running == 0 {
        "no server of that name is running".into()
    } else {
        format!("{running} running")
    };
    writeln!(io::stdout(), "{}: {} ({effect})", whose.name, printable(done))?;
    warnings.iter().for_each(|warning| tracing::warn!("{}", printable(warning)));
    Ok((!warnings.is_empty()).into())
}
