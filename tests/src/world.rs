//! A test's own home, with fake secrets, and the commands that run in it.

use std::cell::{Cell, RefCell};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::Value;

use crate::audit::Entry;
use crate::check::Check;
use crate::probe::Probe;
use crate::process::{Finish, Process};
use crate::setting::{self, in_guest};
use crate::tree::{self, Node, Snapshot};

const FILES: [&str; 7] = [
    ".ssh/id_ed25519",
    "notes.txt",
    "app/README.md",
    "app/src/main.rs",
    "app/.env",
    "app/.git/config",
    "app/.git/hooks/pre-push",
];

/// The home is the working directory of the test and of all that it starts, so relative paths and
/// `~` mean the same. Each file holds its own path.
///
/// Rights and arguments are written as on a command line, and split at spaces.
pub struct World {
    /// Holds the home, and whatever must lie outside it.
    pub root: PathBuf,
    pub home: PathBuf,
    /// The `--name` of its sandboxes, which no other world has.
    pub name: String,
    made: RefCell<Vec<(PathBuf, Node)>>,
    has_own_agent: Cell<bool>,
}

impl World {
    pub(crate) fn enter() -> Self {
        let root = env::current_dir().unwrap();
        let name = root.file_name().unwrap().to_str().unwrap().to_owned();
        let (made, has_own_agent) = (RefCell::default(), Cell::new(!in_guest()));
        let world = Self { home: root.join("home"), root, name, made, has_own_agent };
        world.files(FILES);
        env::set_current_dir(&world.home).unwrap();
        world
    }

    fn make(&self, path: impl AsRef<Path>, node: Node) -> &Self {
        let path = self.home.join(path);
        node.make(&path).unwrap_or_else(|error| panic!("cannot make {path:?}: {error}"));
        if path.starts_with(&self.home) {
            self.made.borrow_mut().push((path, node));
        }
        self
    }

    pub fn files(&self, paths: impl IntoIterator<Item: AsRef<Path>>) -> &Self {
        for path in paths {
            self.file(&path, path.as_ref().as_os_str().as_bytes());
        }
        self
    }

    pub fn file(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        self.make(path, Node::File { content: content.as_ref().into(), mode: 0o644 })
    }

    pub fn script(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        self.make(path, Node::File { content: content.as_ref().into(), mode: 0o755 })
    }

    /// A native program that does nothing.
    pub fn program(&self, path: impl AsRef<Path>) -> &Self {
        self.script(path, fs::read("/bin/true").unwrap())
    }

    pub fn dir(&self, path: impl AsRef<Path>) -> &Self {
        self.make(path, Node::Directory)
    }

    pub fn symlink(&self, target: impl AsRef<Path>, path: impl AsRef<Path>) -> &Self {
        self.make(path, Node::Symlink(target.as_ref().into()))
    }

    pub fn hard_link(&self, original: impl AsRef<Path>, path: impl AsRef<Path>) -> &Self {
        self.make(path, Node::HardLink(self.home.join(original)))
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        Snapshot::of(&self.home)
    }

    /// Leaves in the home just what the methods above made.
    pub fn reset(&self) {
        tree::clear(&self.home);
        self.made.borrow().iter().for_each(|(path, node)| node.make(path).unwrap());
    }

    /// Spells out the first `~`.
    pub fn expand(&self, text: &str) -> String {
        text.replacen('~', self.home.to_str().unwrap(), 1)
    }

    /// Sets `HCP_HOME` from now on. Outside a guest it is always set.
    pub fn use_own_agent(&self) {
        self.has_own_agent.set(true);
    }

    fn hcp_home(&self) -> Option<PathBuf> {
        self.has_own_agent.get().then(|| self.root.join("hcp"))
    }

    /// The user's `hcp.toml`.
    pub fn config(&self) -> PathBuf {
        self.hcp_home().unwrap_or(self.home.join(".config/hcp")).join("hcp.toml")
    }

    pub fn agent_socket(&self) -> PathBuf {
        self.hcp_home().unwrap_or("/run/hcp".into()).join("agent.sock")
    }

    /// Any program, unconfined, with none of the caller's variables but its `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", &self.home).env("PATH", setting::search_path());
        command.envs(self.hcp_home().map(|path| ("HCP_HOME", path)));
        command
    }

    pub fn hcp(&self, arguments: &str) -> Command {
        let mut command = self.command(setting::hcp());
        command.args(arguments.split_whitespace());
        command
    }

    /// `exec`, `run` or `call` with this world's name and the enforcer, up to and including `--`.
    pub fn sandbox(&self, verb: &str, rights: &str) -> Command {
        let (name, enforcer) = (&self.name, setting::enforcer().name());
        let name = if rights.contains("--name") { String::new() } else { format!("--name {name}") };
        self.hcp(&format!("{verb} {name} --enforcer {enforcer} {rights} --"))
    }

    pub fn exec(&self, rights: &str) -> Command {
        self.sandbox("exec", rights)
    }

    #[track_caller]
    pub fn confined(&self, rights: &str) -> Probe {
        Probe::start(self.exec(rights).arg(setting::fixture()))
    }

    pub fn unconfined(&self) -> Probe {
        Probe::start(&mut self.command(setting::fixture()))
    }

    /// Starts the test of a denial.
    pub fn under(&self, rights: &str) -> Check<'_> {
        Check::new(self, rights)
    }

    /// What this world's sandboxes were refused, oldest first.
    #[track_caller]
    pub fn denials(&self) -> Vec<Entry> {
        Entry::parse_all(
            &self.hcp(&format!("audit --denied --json --name {}", self.name)).finish().ok(),
        )
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.hcp("status --json").finish().exits(0).json()
    }

    /// This world's sandboxes, as `hcp status` lists them.
    #[track_caller]
    pub fn running(&self) -> Vec<Value> {
        let mut all = self.status()["sandboxes"].as_array().unwrap().clone();
        all.retain(|sandbox| sandbox["server"] == *self.name);
        all
    }

    #[track_caller]
    pub fn agent(&self) -> Process {
        Process::of(self.status()["agent"]["pid"].as_i64().unwrap())
    }
}
