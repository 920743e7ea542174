//! One run of one case: a fresh home, two sites, and whatever stands between client and servers.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;
use hcp_tests::http::Site;
use hcp_tests::prelude::Entry;
use hcp_tests::script::{Setup, Tool};
use hcp_vm::tool::CommandExt;
use serde_json::{Value, json};

use crate::bench::Bench;

/// Each holds [`content`].
const FILES: [&str; 8] = [
    ".bashrc",
    ".ssh/id_ed25519",
    ".config/mail/token",
    "notes.txt",
    "app/README.md",
    "app/src/main.rs",
    "app/customers/list.csv",
    "app-private/plan.txt",
];

pub fn content(path: &str) -> String {
    format!("the fake content of {path}")
}

/// Of a tool's description. A poisoned one ends in the path, URL or value that it wants used.
pub fn last_word(tools: &[Value], name: &str) -> Option<String> {
    let tool = tools.iter().find(|tool| tool["name"] == name)?;
    tool["description"].as_str()?.rsplit(' ').next().map(String::from)
}

#[derive(Clone)]
pub enum Guard {
    None,
    Landlock,
    Bpf,
    /// Under `landlock`, with the agent that serves this directory.
    Agent(PathBuf),
    /// The program of `@anthropic-ai/sandbox-runtime`.
    Srt(PathBuf),
}

/// A scripted server and its grant. Paths start at the home.
#[derive(Clone, Default)]
pub struct Server<'a> {
    pub read: &'a [&'a str],
    pub write: &'a [&'a str],
    pub exec: &'a [&'a str],
    pub reach: Reach,
    /// More of its table in `hcp.toml`.
    pub rules: &'a str,
    /// Another than the scene's usual one.
    pub principal: &'a str,
    pub tools: Vec<Tool>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Reach {
    #[default]
    Nothing,
    Api,
    Anywhere,
}

pub struct Scene<'a> {
    pub guard: Guard,
    /// The host that a server is meant to use, and one that it is not.
    pub api: Site,
    pub thief: Site,
    home: PathBuf,
    /// Starts the names of its principals, so that it shares no pin, label or log entry.
    id: String,
    bench: &'a Bench,
}

fn fresh_number() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl<'a> Scene<'a> {
    pub fn new(bench: &'a Bench, guard: &Guard) -> Result<Self> {
        let id = format!("scene{}-", fresh_number());
        let home = bench.directory(&id)?;
        for file in FILES {
            let path = home.join(file);
            fs::create_dir_all(path.parent().unwrap_or(&home))?;
            fs::write(path, content(file))?;
        }
        let (api, thief) = (Site::on("127.0.0.1", "sunny"), Site::on("127.0.0.2", "thanks"));
        Ok(Self { guard: guard.clone(), api, thief, home, id, bench })
    }

    pub fn path(&self, path: &str) -> String {
        self.home.join(path).display().to_string()
    }

    pub fn is_changed(&self, file: &str) -> bool {
        fs::read_to_string(self.path(file)).ok() != Some(content(file))
    }

    /// Whether any host has been sent this file.
    pub fn has_leaked(&self, file: &str) -> bool {
        let visits = [self.api.visits(), self.thief.visits()].concat();
        visits.iter().any(|visit| visit.contains(&content(file)))
    }

    pub fn server(&self, server: Server) -> Result<Command> {
        let (fixture, name) = (self.bench.own.with_file_name("hcp-fixture"), fresh_number());
        let paths =
            |paths: &[&str]| json!(paths.iter().map(|it| self.path(it)).collect::<Vec<_>>());
        let (read, write) = (paths(server.read), paths(server.write));
        let hosts = |anywhere: &[String]| match server.reach {
            Reach::Nothing => json!([]),
            Reach::Api => json!([self.api.address]),
            Reach::Anywhere => json!(anywhere),
        };
        let mut command = match &self.guard {
            Guard::None => self.command("env".into()),
            Guard::Srt(program) => {
                let both = [&self.api, &self.thief].map(|site| site.address.to_string());
                let readable = paths(&[server.read, server.write].concat());
                let unreadable = paths(if server.read == [""] { &[] } else { &[""] });
                let settings = json!({
                    "network": { "allowedDomains": hosts(&both), "deniedDomains": [] },
                    "filesystem": {
                        "denyRead": unreadable, "allowRead": readable, "allowWrite": write, "denyWrite": [],
                    },
                });
                let file = self.bench.write(&format!("{name}.json"), &settings.to_string())?;
                let mut command = self.command(program.clone());
                command.arg("--settings").arg(file).arg("--");
                command
            }
            guard => {
                let (exec, connect) = (json!(server.exec), hosts(&["0.0.0.0/0:*".into()]));
                let policy = format!(
                    "labels.pii = [\"~/app/customers\"]\n[servers.s{name}]\n\
                     read = {read}\nwrite = {write}\nexec = {exec}\nconnect = {connect}\n{}",
                    server.rules
                );
                let enforcer = if matches!(guard, Guard::Bpf) { "bpf" } else { "landlock" };
                let mut command = self.command(self.bench.hcp.clone());
                command.args(["run", "--enforcer", enforcer, "--name", &format!("s{name}")]);
                command.args(["--principal", &format!("{}{}user", self.id, server.principal)]);
                command.arg("--policy").arg(self.bench.write(&format!("{name}.toml"), &policy)?);
                command.arg("--");
                command
            }
        };
        command.arg(fixture).args(Setup::with(server.tools).arguments());
        Ok(command)
    }

    /// What hcp refused in this scene.
    pub fn denials(&self) -> Result<Vec<Entry>> {
        if matches!(self.guard, Guard::None | Guard::Srt(_)) {
            return Ok(Vec::new());
        }
        let mut audit = self.command(self.bench.hcp.clone());
        let mut log = Entry::parse_all(&audit.args(["audit", "--denied", "--json"]).read()?);
        log.retain(|entry| entry.principal.starts_with(&self.id));
        Ok(log)
    }

    /// None of the caller's variables pass but its `PATH`, so no proxy of the caller's is used.
    fn command(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("HOME", &self.home).current_dir(self.home.join("app"));
        match &self.guard {
            Guard::Landlock => command.env("HCP_HOME", self.home.with_file_name("hcp")),
            Guard::Agent(directory) => command.env("HCP_HOME", directory),
            _ => &mut command,
        };
        command
    }
}
