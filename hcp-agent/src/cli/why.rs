use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::{Result, bail};
use serde_json::json;

use super::options::Sandbox;
use super::output;
use crate::policy::rule::{Origin, Policy};
use crate::supervisor::question::{self, Question};
use crate::supervisor::resolve::{self, Streams};
use crate::text::printable;
use crate::wire::denial::explain;
use crate::wire::entry::name_of;
use crate::wire::{Reply, Request};

/// It exits with 0 if the action is allowed, and with 1 if it is not.
#[derive(clap::Args)]
#[command(after_help = "\
With --name alone it asks about the running server of that name. Otherwise it takes the same
rights as `hcp run`, and starts nothing.

Examples:
  hcp why --name files read ~/.ssh/id_ed25519
  hcp why --write . write .git/hooks/pre-commit
  hcp why --all -- node server.js")]
pub struct Why {
    #[arg(value_enum, ignore_case = true, required_unless_present = "all", requires = "resource")]
    action: Option<Question>,
    /// A path, a program or an address
    resource: Option<String>,
    /// List every rule, the baseline and the built-in denies too
    #[arg(long, conflicts_with = "action")]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// The server, whose runtime and package are part of its baseline
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    sandbox: Sandbox,
}

impl Why {
    pub async fn run(self) -> Result<u8> {
        let live = self.sandbox.name_alone().filter(|_| self.command.is_empty()).map(str::to_owned);
        let request = self.sandbox.request(self.command)?;
        let running = match live {
            Some(server) => {
                match super::connect().await?.ask(&Request::Policy { server }, &[]).await? {
                    Reply::Policy(policy) => policy,
                    other => bail!(other.unexpected()),
                }
            }
            None => None,
        };
        let policy = match running {
            Some(policy) => policy,
            None => resolve::plan(&request, Streams::Piped)?.policy,
        };
        let (Some(action), Some(resource)) = (self.action, &self.resource) else {
            return list(&policy, self.json).map(|()| 0);
        };

        let answer = question::ask(&policy, &request, action, resource)?;
        let (reason, allows) = (answer.verdict.reason, answer.verdict.allows());
        let rule = policy.rule(answer.verdict.rule).map(ToString::to_string);
        let fix = answer.resource.remedy(answer.action, reason).and_then(|right| right.flag());
        let (action, resource) = (name_of(answer.action), answer.resource.to_string());
        let decision = if allows { "allow" } else { "deny" };
        if self.json {
            output::json(&json!({ "action": action, "resource": resource, "decision": decision,
                "reason": reason, "rule": rule, "fix": fix }))?;
        } else {
            let mut out = io::stdout().lock();
            writeln!(out, "{decision} {action} {}: {}", printable(&resource), explain(reason))?;
            rule.iter().try_for_each(|rule| writeln!(out, "  rule: {}", printable(rule)))?;
            fix.iter().try_for_each(|fix| writeln!(out, "  to allow: {fix}"))?;
        }
        Ok((!allows).into())
    }
}

fn list(policy: &Policy, as_json: bool) -> Result<()> {
    let mut rows = Vec::new();
    for rule in &policy.rules {
        let (origin, own) = match &rule.origin {
            Origin::Grant(right) => ("grant", Some(right.to_string())),
            Origin::Baseline => ("baseline", None),
            Origin::BuiltIn => ("built-in", None),
        };
        let effects =
            rule.effects.iter().map(ToString::to_string).filter(|it| Some(it) != own.as_ref());
        rows.extend(own.iter().cloned().chain(effects).map(|text| [origin.to_owned(), text]));
    }
    rows.sort_by_key(|[origin, _]| ["grant", "baseline"].map(|first| origin != first));
    match as_json {
        true => rows.iter().try_for_each(|[origin, rule]| {
            output::json(&json!({ "origin": origin, "rule": rule }))
        }),
        false => output::table(rows),
    }
}
