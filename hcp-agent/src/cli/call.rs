use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::io::duplex;
use tokio::time::timeout;

use super::options::Sandbox;
use super::output;
use crate::supervisor::Session;
use crate::supervisor::mcp::caller::Caller;
use crate::supervisor::mcp::relay;
use crate::supervisor::resolve::Streams;
use crate::text::printable;

/// How long a server has to save its work once its input has closed.
const GRACE: Duration = Duration::from_secs(2);
const PIPE_BYTES: usize = 1 << 16;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hcp call get_current_time timezone=UTC -- uvx mcp-server-time
  hcp call fetch url=https://example.com --connect example.com -- uvx mcp-server-fetch")]
pub struct Call {
    tool: String,
    /// The tool's arguments. A value is JSON unless the tool takes a string
    #[arg(value_name = "ARG=VALUE", value_parser = assignment)]
    arguments: Vec<(String, String)>,
    /// The server and its arguments
    #[arg(required = true, last = true, value_name = "CMD")]
    command: Vec<OsString>,
    /// Print the whole result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sandbox: Sandbox,
}

pub fn assignment(word: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        word.split_once('=').ok_or("write it as ARG=VALUE, and put -- before the server")?;
    Ok((name.into(), value.into()))
}

impl Call {
    pub async fn run(self) -> Result<u8> {
        let session =
            Session::start(self.sandbox.consented(self.command).await?, Streams::Piped).await?;
        let ((from_caller, to_proxy), (from_proxy, to_caller)) =
            (duplex(PIPE_BYTES), duplex(PIPE_BYTES));
        let mut relayed =
            std::pin::pin!(relay(session, Box::pin(from_caller), Box::pin(to_caller)));
        let mut caller = Caller::new(from_proxy, to_proxy);
        let (result, has_exited) = {
            let mut call = std::pin::pin!(caller.call(&self.tool, &self.arguments));
            tokio::select! {
                result = &mut call => (result, false),
                status = &mut relayed => {
                    status?;
                    (timeout(Duration::ZERO, call).await.context("the server exited before it answered")?, true)
                }
            }
        };
        caller.hang_up().await;
        if !has_exited {
            let _ = timeout(GRACE, relayed).await;
        }
        let result = result?;
        if self.json { output::json(&result) } else { print(&result) }?;
        Ok((result["isError"] == true).into())
    }
}

fn print(result: &Value) -> Result<()> {
    let mut out = io::stdout().lock();
    for block in result["content"].as_array().into_iter().flatten() {
        let text = block["text"].as_str().map_or_else(|| block.to_string(), str::to_owned);
        let text = text.strip_suffix('\n').unwrap_or(&text);
        if !out.is_terminal() {
            writeln!(out, "{text}")?;
            continue;
        }
        for line in text.lines() {
            writeln!(out, "{}", line.split('\t').map(printable).collect::<Vec<_>>().join("\t"))?;
        }
    }
    Ok(())
}
