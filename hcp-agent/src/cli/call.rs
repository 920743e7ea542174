use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use super::options::Sandbox;
use super::output;
use crate::supervisor::mcp::caller::Caller;
use crate::supervisor::{Mode, Session};
use crate::text::printable;

/// How long a server has to save its work once its input has closed.
const GRACE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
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
        let mut session =
            Session::start(&self.sandbox.request(self.command)?, Mode::Server).await?;
        let (input, output) = session.pipes.take().context("the server has no pipes")?;
        let result = {
            let call = async { Caller::new(output, input).call(&self.tool, &self.arguments).await };
            let mut exit = std::pin::pin!(session.wait());
            let mut call = std::pin::pin!(call);
            tokio::select! {
                result = &mut call => {
                    let _ = tokio::time::timeout(GRACE, exit).await;
                    result
                }
                _ = &mut exit => tokio::time::timeout(GRACE, call).await.context("the client is gone")?,
            }
        };
        session.finish().await;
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
