//! `cargo xtask compat`: starts popular servers confined, and writes down how each did.

mod list;

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use hcp_vm::tool::CommandExt;
use hcp_vm::{dirs, peers};
use serde_json::{Value, json};

use self::list::{SERVERS, Server};

/// It covers the install.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Options {
    /// Try only the servers whose commands contain one of these, and write no page
    filters: Vec<String>,
    /// Take each server's newest version
    #[arg(long)]
    update: bool,
    /// Use this binary in place of a fresh build
    #[arg(long, value_name = "FILE")]
    hcp: Option<PathBuf>,
}

struct Trial {
    hcp: PathBuf,
    /// Kept between runs, with what was installed.
    root: PathBuf,
    search: std::ffi::OsString,
    update: bool,
}

#[derive(Default)]
struct Outcome {
    version: Option<String>,
    starts: bool,
    tools: Option<usize>,
}

pub fn run(Options { filters, update, hcp }: Options) -> Result<()> {
    if hcp.is_none() {
        crate::cargo().args(["build", "--bin", "hcp", "--target-dir"]).arg(dirs::target()).run()?;
    }
    let hcp = hcp.unwrap_or(dirs::target().join("debug/hcp")).canonicalize()?;
    let (root, usual) =
        (dirs::target().join("compat"), std::env::var_os("PATH").unwrap_or_default());
    let first = [peers::pip("uv")?.join("bin"), "/usr/bin".into()];
    let search = std::env::join_paths(first.into_iter().chain(std::env::split_paths(&usual)))?;
    fs::create_dir_all(root.join("home"))?;
    Command::new("git").args(["init", "--quiet"]).arg(root.join("project")).run()?;
    let trial = Trial { hcp, root, search, update };

    let is_wanted =
        |it: &&Server| filters.is_empty() || filters.iter().any(|word| it.command.contains(word));
    let mut results = Vec::new();
    for server in SERVERS.iter().filter(is_wanted) {
        let outcome = trial.of(server).with_context(|| server.command)?;
        println!("{}", row(server, &outcome));
        results.push((server, outcome));
    }
    if filters.is_empty() {
        fs::write(dirs::checkout().join("docs/compatibility.md"), page(&results))?;
    }
    Ok(())
}

impl Trial {
    fn command(&self, server: &Server) -> Command {
        let (mut command, project) = (Command::new(&self.hcp), self.root.join("project"));
        command.current_dir(self.root.join("home")).env("PATH", &self.search);
        command.env("HCP_HOME", self.root.join("hcp"));
        // An install has the network, so no stranger's code is to run during one.
        command.env("npm_config_ignore_scripts", "true").env("UV_NO_BUILD", "true");
        // A path of the user's own takes the place of any host that a profile would grant.
        let right = if server.command.contains("DIR") { "--write" } else { "--read" };
        let path = if right == "--write" { project.clone() } else { self.root.join("absent") };
        command.args(["run", right]).arg(path).args(self.update.then_some("--update"));
        for (name, value) in server.variables {
            command.arg(format!("--env={name}={value}"));
        }
        let words = server.command.split(' ');
        command.arg("--").args(words.map(|it| it.replace("DIR", &project.to_string_lossy())));
        command
    }

    fn of(&self, server: &Server) -> Result<Outcome> {
        let name = package(server).replace(['@', '/'], "_");
        let log = File::create(self.root.join(format!("{name}.log")))?;
        let mut command = self.command(server);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn()?;
        let (mut input, output) =
            child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        let (sender, messages) = mpsc::channel::<Value>();
        std::thread::spawn(move || {
            let lines = BufReader::new(output).lines().map_while(Result::ok);
            lines.flat_map(|line| serde_json::from_str(&line)).try_for_each(|it| sender.send(it))
        });
        let mut send = |id: Option<u8>, method: &str, params: Value| {
            let mut message = json!({ "jsonrpc": "2.0", "method": method, "params": params });
            id.inspect(|&id| message["id"] = id.into());
            writeln!(input, "{message}").ok()?;
            let mut replies = id.iter().cycle().map_while(|_| messages.recv_timeout(PATIENCE).ok());
            replies
                .find(|it| it["id"] == message["id"] && it["method"].is_null())?
                .get("result")
                .cloned()
        };
        let own = json!({ "name": "compat", "version": "1" });
        let hello =
            json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": own });
        let starts = send(Some(1), "initialize", hello).is_some();
        send(None, "notifications/initialized", json!({}));
        let listed = starts.then(|| send(Some(2), "tools/list", json!({}))).flatten();
        let tools = listed.and_then(|it| Some(it["tools"].as_array()?.len())).filter(|&it| it > 0);
        let _ = child.kill();
        child.wait()?;
        Ok(Outcome { version: self.version(server), starts, tools })
    }

    /// As hcp recorded it. A shelf's name ends with the package's, and then a digest.
    fn version(&self, server: &Server) -> Option<String> {
        let whole = package(server).trim_start_matches('@').replace(['/', '.'], "-");
        let shelf = fs::read_dir(self.root.join("hcp/packages")).ok()?.flatten().find(|entry| {
            let file = entry.file_name().to_string_lossy().into_owned();
            file.rsplit_once('-').is_some_and(|(name, _)| whole.ends_with(name))
        })?;
        let record: Value =
            serde_json::from_slice(&fs::read(shelf.path().join("current.json")).ok()?).ok()?;
        record["data"]["version"].as_str().map(str::to_owned)
    }
}

fn package(server: &Server) -> &str {
    let mut words = server.command.split(' ').skip(1);
    let word = words.find(|word| !word.starts_with('-') && !word.contains('<'));
    word.unwrap_or_default().trim_end_matches("@latest")
}

fn row(server: &Server, Outcome { version, starts, tools }: &Outcome) -> String {
    let variables = server.variables.iter().map(|(name, _)| format!("`--env {name}`"));
    let path = server.command.contains("DIR").then(|| "`--write DIR`".to_owned());
    let rights = Vec::from_iter(path.into_iter().chain(variables)).join(" ");
    format!(
        "| `{}` | {} | {} | {} | {} | {} |",
        server.command,
        version.as_deref().unwrap_or("not installed"),
        if server.is_held_out { "yes" } else { "" },
        if *starts { "yes" } else { "**no**" },
        tools.map_or("**none**".into(), |count| count.to_string()),
        if rights.is_empty() { "none" } else { &rights },
    )
}

fn page(results: &[(&Server, Outcome)]) -> String {
    let count = |is_counted: fn(&Server) -> bool| {
        let counted = || results.iter().filter(move |(server, _)| is_counted(server));
        let working = counted().filter(|(_, outcome)| outcome.tools.is_some());
        format!("{} of {}", working.count(), counted().count())
    };
    let mut page = format!(
        "# Compatibility\n\n\
         {} servers start and list their tools with no right beyond their documented variables and\n\
         paths, and so do {} that were held out: chosen in advance, and not run while hcp was built.\n\n\
         `cargo xtask compat` writes this page. It puts `hcp run --` in front of each command, with fake\n\
         values for the variables, no `connect` right, and packages' install scripts switched off. It calls\n\
         no tool: to do its work, a server for a web service also needs `--connect` for that service's host.\n\
         Each server's messages are kept in `target/compat`.\n\n\
         | command | version | held out | starts | tools listed | rights needed |\n\
         |---|---|---|---|---|---|\n",
        count(|_| true),
        count(|server| server.is_held_out),
    );
    results.iter().for_each(|(server, outcome)| _ = writeln!(page, "{}", row(server, outcome)));
    page
}
