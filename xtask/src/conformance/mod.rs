//! `cargo xtask conformance`: what a server passes of the official suite over its own HTTP transport,
//! it must pass confined, through `hcp serve`.

mod relay;

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use hcp_vm::tool::CommandExt;
use hcp_vm::{dirs, peers};
use serde::Deserialize;

const REVISIONS: [&str; 2] = ["2025-11-25", "2026-07-28"];
const NODE: u32 = 22;

#[derive(clap::Args)]
pub struct Options {
    /// Where another server than server-everything already listens, as HOST:PORT
    #[arg(long, requires = "serve")]
    direct: Option<String>,
    /// The rights and the command that run it under `hcp serve`
    #[arg(last = true, requires = "direct")]
    serve: Vec<String>,
}

#[derive(Deserialize)]
struct Check {
    id: String,
    status: String,
    #[serde(default, rename = "errorMessage")]
    error: Option<String>,
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn run(Options { direct, mut serve }: Options) -> Result<ExitCode> {
    let (hcp, node, scratch) = (crate::build_hcp()?, node()?, tempfile::tempdir()?);
    let suite =
        peers::npm("@modelcontextprotocol/conformance")?.join("node_modules/.bin/conformance");
    let mut running = Vec::new();
    let direct = match direct {
        Some(address) => address,
        None => {
            let server = peers::npm("@modelcontextprotocol/server-everything")?;
            let server = server.join("node_modules/.bin/mcp-server-everything");
            // Given a port, it would listen on every address, with no token.
            let socket = scratch.path().join("direct.sock");
            let mut command = Command::new(&node);
            command.arg(&server).arg("streamableHttp").env_clear().env("PORT", &socket);
            running.push(start(command.stdout(Stdio::null()))?.0);
            let program = [node.display().to_string(), server.display().to_string()];
            serve = ["--permit", "sampling", "--"]
                .map(String::from)
                .into_iter()
                .chain(program)
                .collect();
            socket.display().to_string()
        }
    };
    let direct = relay::start(direct, None)?;

    let (mut passed, mut failed) = (0, 0);
    for revision in REVISIONS {
        // Each has its own name, since hcp hides tools that are new to a name until they are approved.
        let (home, mut command) = (scratch.path().join("hcp"), Command::new(&hcp));
        command.args(["serve", "--http", "0", "--name", revision]).args(&serve);
        let (_served, said) = start(command.env("HCP_HOME", &home))?;
        let address = said.split('/').nth(2).context("hcp serve named no address")?.into();
        let token = fs::read_to_string(home.join(format!("tokens/{revision}/default")))?;
        let urls = [direct.clone(), relay::start(address, Some(token.trim().into()))?];
        let [direct, through] = urls.each_ref().map(|url| {
            let results = tempfile::tempdir()?;
            let mut command = Command::new(&node);
            command.arg(&suite).args(["server", "--suite", "all", "--spec-version", revision]);
            // It fails unless every scenario passes.
            command.args(["--url", url, "-o"]).arg(results.path()).output()?;
            scenarios(results.path())
        });
        let (direct, through) = (direct?, through?);
        let has = |checks: &[Check], status| checks.iter().any(|it| it.status == status);
        let passes = |checks: &[Check]| !checks.is_empty() && !has(checks, "FAILURE");
        for (name, before) in &direct {
            let after = through.get(name).map_or(&[][..], Vec::as_slice);
            let held =
                |id: &str| before.iter().filter(|it| it.id == id).all(|it| it.status != "FAILURE");
            let is_new = |it: &&Check| {
                it.status == "FAILURE"
                    && (passes(before) || before.iter().any(|old| old.id == it.id) && held(&it.id))
            };
            let lost: Vec<_> = after.iter().filter(is_new).collect();
            for Check { id, error, .. } in &lost {
                println!("FAILED ({revision}) {name}, {id}: {}", error.as_deref().unwrap_or(""));
            }
            let is_kept = lost.is_empty() && (passes(after) || !passes(before));
            passed += usize::from(is_kept && passes(before));
            failed += usize::from(!is_kept);
        }
        let [directly, served] =
            [&direct, &through].map(|it| it.values().filter(|it| passes(it)).count());
        let all = direct.len();
        println!(
            "{revision}: of {all} scenarios, {directly} pass directly and {served} through hcp"
        );
    }
    println!("{passed} passed, {failed} failed");
    Ok(ExitCode::from(u8::from(failed != 0 || passed == 0)))
}

/// Returns once it has said that it is listening, with that line.
fn start(command: &mut Command) -> Result<(Running, String)> {
    let mut running = Running(command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn()?);
    let errors = running.0.stderr.take().context("no pipe")?;
    let mut lines = BufReader::new(errors).lines().map_while(Result::ok);
    let said =
        lines.by_ref().inspect(|line| eprintln!("{line}")).find(|it| it.contains("listening"));
    std::thread::spawn(|| lines.filter(|it| it.contains("hcp")).for_each(|it| eprintln!("{it}")));
    Ok((running, said.context("the server ended before it listened")?))
}

/// The suite leaves a directory `server-NAME-TIMESTAMP` for each.
fn scenarios(results: &Path) -> Result<BTreeMap<String, Vec<Check>>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(results)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let name = name.rsplitn(7, '-').last().unwrap_or_default().to_owned();
        let checks = fs::read(path.join("checks.json")).unwrap_or(b"[]".into());
        found.insert(name, serde_json::from_slice(&checks)?);
    }
    ensure!(!found.is_empty(), "the conformance suite ran no scenario");
    Ok(found)
}

fn node() -> Result<PathBuf> {
    let version = Command::new("node").arg("--version").read().unwrap_or_default();
    let major = version.trim_start_matches('v').split('.').next().and_then(|it| it.parse().ok());
    if let Some(node) = hcp_vm::tool::find("node").filter(|_| major >= Some(NODE)) {
        return Ok(node);
    }
    let directory = dirs::target().join(format!("peers/node-{NODE}"));
    dirs::fill_once(&directory, |directory| {
        Command::new("micromamba")
            .args(["create", "-y", "-q", "-c", "conda-forge", &format!("nodejs={NODE}"), "-p"])
            .arg(directory.join("prefix"))
            .run()
    })
    .with_context(|| format!("put Node.js {NODE} or later, or micromamba, on PATH"))?;
    Ok(directory.join("prefix/bin/node"))
}
