//! What the BPF hooks cost, in the instructions of a guest whose clock counts them.

use std::fmt::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use hcp_vm::tool::CommandExt;
use hcp_vm::{Kernel, Vm, peers};
use serde_json::json;

use crate::bench::{Bench, medians, number, time};
use crate::calls::{Client, tool_call};
use crate::figure::Figure;

pub const ROWS: &[&str] = &["open", "bystander", "tree", "rules", "hooks", "real"];

const UNIT: &str = "instructions";
const FILESYSTEM: &str = "@modelcontextprotocol/server-filesystem";

pub fn measure(bench: &Bench, kernel: Kernel, rows: &[&str]) -> Result<Vec<Figure>> {
    let mut vm = Vm::new(kernel).hcp(&bench.hcp).agent(false).icount(true);
    if rows.contains(&"real") {
        vm =
            vm.env("FILESYSTEM", peers::npm(FILESYSTEM)?).env("GIT", peers::pip("mcp-server-git")?);
    }
    let command = [bench.own.to_string_lossy().into_owned(), "guest".into(), kernel.to_string()];
    let output = vm.output(command.into_iter().chain(rows.iter().map(|&row| row.to_owned())))?;
    ensure!(output.status.success(), "in the guest: {}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter()
        .collect::<Result<_, _>>()?)
}

struct Guest<'a> {
    bench: Bench,
    kernel: &'a str,
}

pub fn in_guest(kernel: &str, rows: &[String]) -> Result<()> {
    let guest = Guest { bench: Bench::new()?, kernel };
    let wants = |row: &str| rows.iter().any(|it| it == row);
    let (tree, file) = guest.bench.deep_file()?;
    let sources = guest.bench.directory("sources/home/project")?;
    if wants("tree") {
        make_tree(&sources, 10_000)?;
    }
    // What the boot left running would be counted too.
    thread::sleep(Duration::from_secs(5));

    // The peers come first, while no hook of ours is attached.
    let (open, whole) = (("open", &*file), ("tree", &*sources));
    let (plain_open, landlock_open) = (guest.plain(open, None)?, guest.plain(open, Some(&tree))?);
    let plain_tree = wants("tree")
        .then(|| guest.plain(whole, None).and_then(|_| guest.plain(whole, None)))
        .transpose()?;
    let landlock_tree = wants("tree").then(|| guest.plain(whole, Some(&sources))).transpose()?;
    let others = [
        ("create", &*file),
        ("rename", &file),
        ("connect", &file),
        ("getpid", &file),
        ("exec", "/usr/bin/true".as_ref()),
    ];
    let others = others.into_iter().filter(|_| wants("hooks"));
    let others =
        others.map(|work| Ok((work, guest.plain(work, None)?, guest.plain(work, Some(&tree))?)));
    let others = others.collect::<Result<Vec<_>>>()?;

    let mut agent = guest.hcp().arg("agent").stderr(Stdio::null()).spawn()?;
    while !Path::new("/run/hcp/agent.sock").exists() {
        ensure!(agent.try_wait()?.is_none(), "the agent has exited");
        thread::sleep(Duration::from_millis(50));
    }
    thread::sleep(Duration::from_secs(5));
    let grant = ["--write", tree.to_str().unwrap_or_default()];
    let ours = guest.confined(open, &grant)? - plain_open;
    if wants("open") {
        guest
            .figure("open", ours, "beside Landlock")
            .beside(landlock_open - plain_open)
            .at_most(0.5)
            .print(true);
    }
    if wants("bystander") {
        guest
            .figure("bystander", guest.plain(open, None)? - plain_open, "")
            .at_most(250.0)
            .print(true);
    }
    if let (Some(plain), Some(landlock)) = (plain_tree, landlock_tree) {
        let ours =
            guest.confined(whole, &["--read", sources.to_str().unwrap_or_default()])? - plain;
        guest
            .figure("tree", ours, "a file, beside Landlock")
            .beside(landlock - plain)
            .at_most(1.0)
            .print(true);
    }
    for (work, plain, landlock) in others {
        let flags = [&grant[..], &["--connect", "127.0.0.1:9", "--exec", "true"]].concat();
        let figure = guest.figure(
            "hooks",
            guest.confined(work, &flags)? - plain,
            &format!("{}, beside Landlock", work.0),
        );
        if matches!(work.0, "connect" | "getpid") {
            figure
        } else {
            figure.beside(landlock - plain)
        }
        .print(true);
    }
    if wants("hooks") {
        let mut start = guest.hcp();
        start.args(["exec", "--enforcer", "bpf", "--", "/usr/bin/true"]);
        let [start] = medians(5, |_| time(|| start.run()))?;
        Figure {
            unit: "guest ms".into(),
            ..guest.figure("hooks", start / 1e3, "hcp exec -- true")
        }
        .print(true);
    }
    if wants("real") {
        guest.real()?;
    }
    if wants("rules") {
        let crowded = guest.among_many(open, &grant)?;
        let figure =
            guest.figure("rules", crowded, "10,000 rules and 500 sandboxes, beside 1 and 1");
        figure.beside(ours + plain_open).at_most(1.1).print(true);
    }
    Ok(())
}

impl Guest<'_> {
    fn figure(&self, name: &str, ours: f64, detail: &str) -> Figure {
        Figure::new(name, UNIT, ours, format!("{}, {detail}", self.kernel).trim_end_matches(", "))
    }

    fn hcp(&self) -> Command {
        let mut command = self.bench.command("hcp");
        command.env_remove("HCP_HOME");
        command
    }

    fn plain(&self, (kind, path): (&str, &Path), landlock: Option<&Path>) -> Result<f64> {
        let mut command = Command::new(&self.bench.own);
        command.args(["measure", kind]).arg(path);
        landlock.into_iter().for_each(|tree| _ = command.arg("--landlock").arg(tree));
        number(&mut command)
    }

    fn confined(&self, (kind, path): (&str, &Path), flags: &[&str]) -> Result<f64> {
        let mut command = self.hcp();
        command.args(["exec", "--enforcer", "bpf"]).args(flags).arg("--");
        number(command.arg(&self.bench.own).args(["measure", kind]).arg(path))
    }

    fn among_many(&self, work: (&str, &Path), grant: &[&str]) -> Result<f64> {
        let mut policy = "[servers.many]\nread = [".to_owned();
        (0..10_000).try_for_each(|rule| write!(policy, "\"/srv/{}/{rule}\",", rule % 100))?;
        let policy = self.bench.write("many.toml", &format!("{policy}]\n"))?;
        let mut idle = self.hcp();
        idle.args(["exec", "--enforcer", "bpf", "--", "/usr/bin/cat"]).stdin(Stdio::piped());
        let others = (1..500).map(|_| idle.spawn()).collect::<Result<Vec<Child>, _>>()?;
        let deadline = Instant::now() + Duration::from_secs(600);
        while self.hcp().arg("status").read()?.lines().count() < 501 {
            ensure!(Instant::now() < deadline, "500 sandboxes did not start");
            thread::sleep(Duration::from_secs(1));
        }
        thread::sleep(Duration::from_secs(30));
        let measured = self
            .confined(work, &[grant, &["--policy", policy.to_str().unwrap_or_default()]].concat());
        drop(others);
        measured
    }

    /// Whole calls to real servers, the MCP layer and its leases included.
    fn real(&self) -> Result<()> {
        let large = self.bench.directory("large")?;
        make_tree(&large, 50_000)?;
        let repository = self.bench.directory("repository")?;
        make_tree(&repository, 5_000)?;
        let git = |words: &str| {
            self.bench.command("git").current_dir(&repository).args(words.split(' ')).run()
        };
        ["init -q", "add .", "-c user.name=a -c user.email=a@a.test -c gc.auto=0 commit -qm a"]
            .into_iter()
            .try_for_each(git)?;

        let script =
            format!("{}/node_modules/{FILESYSTEM}/dist/index.js", std::env::var("FILESYSTEM")?);
        let program = format!("{}/bin/mcp-server-git", std::env::var("GIT")?);
        let in_repository = |tool| tool_call(tool, json!({ "repo_path": repository }));
        for (what, words, tree, calls) in [
            (
                "a search of 50,000 files",
                vec!["node", &script],
                &large,
                vec![tool_call("search_files", json!({ "path": large, "pattern": "**/none" }))],
            ),
            (
                "git status and log",
                vec![&program, "--repository"],
                &repository,
                ["git_status", "git_log"].map(in_repository).into(),
            ),
        ] {
            let mut confined = self.hcp();
            confined.args(["run", "--enforcer", "bpf", "--"]);
            let mut clients = [confined, self.bench.command("env")]
                .map(|mut it| Client::start(it.args(&words).arg(tree)));
            let [ours, peer] = medians(1, |contender| {
                let client =
                    clients[contender].as_mut().map_err(|error| anyhow::anyhow!("{error:#}"))?;
                time(|| calls.iter().try_for_each(|call| client.ask(call)))
            })?;
            let figure = self.figure("real", ours / 1e3, &format!("{what}, beside unconfined"));
            Figure { unit: "M instr.".into(), ..figure }
                .beside(peer / 1e3)
                .at_most(1.03)
                .print(true);
        }
        Ok(())
    }
}

/// Sixteen small files in each directory, four levels down.
fn make_tree(root: &Path, files: usize) -> Result<()> {
    for file in 0..files {
        let directory = root.join(format!(
            "package-{}/src/module-{}/part-{}",
            file >> 10,
            file >> 7 & 7,
            file >> 4 & 7
        ));
        if file % 16 == 0 {
            fs::create_dir_all(&directory)?;
        }
        let ending = ["ts", "rs", "json", "py", "md", "h", "go", "tsx"][file % 8];
        fs::write(directory.join(format!("component_{file}.{ending}")), "// a line\n")?;
    }
    Ok(())
}
