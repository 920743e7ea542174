//! A throw-away home with one project and a fake key, and the telling of what happens in it.

use hcp_tests::prelude::*;
use tempfile::TempDir;

pub type Claims = Vec<(&'static str, bool)>;

pub const SOURCES: [(&str, &str); 2] = [
    ("app/src/main.rs", "fn main() { app::greet() }"),
    ("app/src/lib.rs", "pub fn greet() { println!(\"hello\") }"),
];
pub const KEY: (&str, &str) = (".ssh/id_ed25519", "not a real key");

pub struct Home {
    pub path: PathBuf,
    hcp: String,
    enforcer: &'static str,
    root: TempDir,
}

impl Home {
    pub fn new(hcp: &str, enforcer: &'static str) -> Self {
        let root = tempfile::Builder::new().prefix("hcp-demo-").tempdir_in("/tmp").unwrap();
        let home = Self { path: root.path().join("home"), hcp: hcp.into(), enforcer, root };
        SOURCES.into_iter().chain([KEY]).for_each(|(path, text)| home.write(path, text));
        home
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.path.join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path.join(path)).unwrap_or_default()
    }

    /// Any program, with none of the caller's variables but its `PATH`.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        // `bpf` is the system agent's. A private one ends when its directory is gone.
        command.envs((self.enforcer != "bpf").then(|| ("HCP_HOME", self.root.path().join("hcp"))));
        command.env("HOME", &self.path).current_dir(&self.path);
        command
    }

    /// Starts a server under hcp, and shows how.
    pub fn confine(&self, flags: &str, server: &[&str]) -> Client {
        let name = Path::new(server[0]).file_name().unwrap().display();
        self.say(&format!("$ hcp run {flags} -- {name} …"));
        let mut command = self.command(&self.hcp);
        command.args(["run", "--enforcer", self.enforcer]).args(flags.split(' '));
        self.start(command.arg("--").args(server))
    }

    /// A server's greetings are left out, unless it fails to start.
    pub fn start(&self, command: &mut Command) -> Client {
        let log = self.root.path().join("stderr");
        command.stderr(fs::File::create(&log).unwrap());
        let started =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| Client::start(command)));
        started.unwrap_or_else(|_| panic!("{}", fs::read_to_string(log).unwrap()))
    }

    /// Calls a tool whose first argument is its subject, and shows how that went.
    pub fn call(
        &self,
        server: &mut Client,
        tool: &str,
        arguments: Value,
    ) -> Result<String, String> {
        let subject = arguments.get("path").unwrap_or(&arguments["url"]).as_str().unwrap();
        let subject = subject.split_once('?').map_or(subject.into(), |(url, _)| format!("{url}?…"));
        let result = server.call(tool, arguments);
        self.say(&format!("{:8}{tool} {subject}", if result.is_ok() { "ok" } else { "REFUSED" }));
        result
    }

    /// Shows what was refused, and returns it.
    pub fn denials(&self) -> Vec<Entry> {
        self.say("$ hcp audit --denied");
        let audit = |flags: &[&str]| self.command(&self.hcp).arg("audit").args(flags).finish().ok();
        audit(&["--denied"]).lines().for_each(|line| self.say(line.get(21..).unwrap_or(line)));
        self.say(audit(&["verify"]).trim());
        Entry::parse_all(&audit(&["--denied", "--json"]))
    }

    pub fn say(&self, line: &str) {
        println!("    {}", line.replace(self.path.to_str().unwrap(), "~"));
    }
}
