//! What hcp adds to an MCP call.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::bench::{Bench, median, medians, time};
use crate::figure::Figure;

pub struct Client {
    server: Child,
    replies: BufReader<ChildStdout>,
    line: Vec<u8>,
}

impl Client {
    /// Returns once the server has answered `initialize`.
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut server =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let replies = BufReader::with_capacity(1 << 16, server.stdout.take().context("no pipe")?);
        let mut client = Self { server, replies, line: Vec::new() };
        let about = json!({ "name": "bench", "version": "1" });
        let hello =
            json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": about });
        client.ask(&request("initialize", hello)).with_context(|| format!("{command:?}"))?;
        Ok(client)
    }

    pub fn ask(&mut self, request: &str) -> Result<()> {
        self.server.stdin.as_ref().context("no pipe")?.write_all(request.as_bytes())?;
        self.line.clear();
        self.replies.read_until(b'\n', &mut self.line)?;
        let start = String::from_utf8_lossy(&self.line[..self.line.len().min(400)]);
        ensure!(
            start.contains("\"result\"") && !start.contains("\"isError\":true"),
            "the call failed: {start}"
        );
        Ok(())
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        drop(self.server.stdin.take());
        let _ = self.server.wait();
    }
}

fn request(method: &str, params: Value) -> String {
    format!("{}\n", json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }))
}

pub fn tool_call(name: &str, arguments: Value) -> String {
    request("tools/call", json!({ "name": name, "arguments": arguments }))
}

/// The time of one call: direct, through socat, through hcp with a lease, and through hcp with the
/// same call judged but no lease taken.
fn contest(bench: &Bench, size: usize, rounds: usize, calls: usize) -> Result<[f64; 4]> {
    let (tree, file) = bench.deep_file()?;
    let confined = |name: &str, tools: &str| -> Result<_> {
        let policy = format!("[servers.{name}]\nread = [{tree:?}]\n{tools}\n");
        let mut command =
            bench.confine("run", &[&"--policy", &bench.write(&format!("{name}.toml"), &policy)?]);
        Client::start(command.arg(&bench.own).arg("serve"))
    };
    let mut clients = [
        Client::start(bench.command(&bench.own).arg("serve"))?,
        Client::start(
            bench
                .command("socat")
                .args(["STDIO", &format!("EXEC:{} serve,pipes", bench.own.display())]),
        )?,
        confined("leased", r#"tools.read = { read = "path" }"#)?,
        confined("plain", "")?,
    ];
    let call = tool_call("read", json!({ "path": file, "size": size }));
    medians(rounds, |contender| {
        let times = (0..calls).map(|_| time(|| clients[contender].ask(&call)));
        Ok(median(&mut times.collect::<Result<Vec<_>>>()?))
    })
}

pub fn call(bench: &Bench) -> Result<Vec<Figure>> {
    let [direct, socat, leased, _] = contest(bench, 64, 30, 200)?;
    Ok(vec![
        Figure::new("call", "µs added", leased - direct, "beside socat")
            .beside(socat - direct)
            .at_most(2.5),
    ])
}

pub fn lease(bench: &Bench) -> Result<Vec<Figure>> {
    let [direct, _, leased, plain] = contest(bench, 64, 30, 200)?;
    let figure =
        Figure::new("lease", "µs added", leased - direct, "beside the same call with no mapping");
    Ok(vec![figure.beside(plain - direct).at_most(1.2)])
}

pub fn bulk(bench: &Bench) -> Result<Vec<Figure>> {
    let [_, socat, leased, _] = contest(bench, 50_000_000, 9, 1)?;
    Ok(vec![
        Figure::new("bulk", "ms", leased / 1e3, "50 MB, beside socat")
            .beside(socat / 1e3)
            .at_most(1.5),
    ])
}
