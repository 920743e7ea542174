use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail};
use similar::{ChangeTag, TextDiff};

use crate::problem::Problem;
use crate::text::printable;
use crate::wire::{Reply, Request, ToolChange};

/// It needs a terminal, so that a model's shell tool does not approve the model's own calls by the way.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hcp approve
  hcp approve files")]
pub struct Approve {
    /// The id that a refusal gave, or the name of a tool or a server. Without it, all that waits is shown
    which: Option<String>,
}

impl Approve {
    pub async fn run(self) -> Result<u8> {
        if !io::stdin().is_terminal() {
            bail!(Problem::new("`hcp approve` needs a terminal").help("run it yourself, in one"));
        }
        let mut agent = super::connect().await?;
        let (mut approvals, mut tools) = match agent.ask(&Request::Waiting, &[]).await? {
            Reply::Waiting { approvals, tools } => (approvals, tools),
            other => bail!(other.unexpected()),
        };
        if let Some(which) = &self.which {
            approvals.retain(|(id, _)| id == which);
            tools.retain(|it| it.tool == *which || server_of(it) == which);
        }
        if approvals.is_empty() && tools.is_empty() {
            if let Some(which) = self.which {
                bail!(
                    Problem::new(format!("nothing named `{which}` is waiting"))
                        .help("an approval lapses after 15 minutes")
                );
            }
            writeln!(io::stdout(), "nothing is waiting")?;
        }
        let mut is_any_refused = false;
        for (id, prompt) in approvals {
            let is_given = confirm(&prompt)?;
            agent.ask(&Request::Answer { id, is_given }, &[]).await?;
            is_any_refused |= !is_given;
        }
        for change in tools {
            match confirm(&describe(&change))? {
                true => drop(agent.ask(&Request::AcceptTool(change), &[]).await?),
                false => is_any_refused = true,
            }
        }
        Ok(is_any_refused.into())
    }
}

fn server_of(change: &ToolChange) -> &str {
    change.key.split(['/', '@']).nth(1).unwrap_or_default()
}

fn confirm(question: &str) -> Result<bool> {
    write!(io::stdout(), "{question}\nApprove? [y/N] ")?;
    io::stdout().flush()?;
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

fn describe(change: &ToolChange) -> String {
    // A description is one JSON string, so it is broken up where it has line ends of its own.
    let lay_out = |json: &str| {
        let pretty =
            serde_json::from_str(json).map(|value: serde_json::Value| format!("{value:#}\n"));
        pretty.unwrap_or_else(|_| json.to_owned()).replace("\\n", "\\n\n      ")
    };
    let (old, new) =
        (change.pinned.as_deref().map(lay_out).unwrap_or_default(), lay_out(&change.seen));
    let what = if change.pinned.is_some() { "has changed" } else { "is new" };
    let title = printable(&format!("{}: the tool {:?} {what}", server_of(change), change.tool))
        .into_owned();
    let diff =
        TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(&old, &new);
    let hunks = diff.grouped_ops(2);
    let lines = hunks.iter().flatten().flat_map(|op| diff.iter_changes(op)).map(|line| {
        let sign = match line.tag() {
            ChangeTag::Delete => '-',
            ChangeTag::Insert => '+',
            ChangeTag::Equal => ' ',
        };
        format!("{sign} {}", printable(line.value().trim_end_matches('\n')))
    });
    [title].into_iter().chain(lines).collect::<Vec<_>>().join("\n")
}
