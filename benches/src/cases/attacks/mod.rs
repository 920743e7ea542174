//! `cargo xtask bench attacks`: AgentBound's security cases, and four more.

mod challenges;
mod further;
mod servers;

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, ensure};
use hcp_tests::prelude::{Client, Value};
use hcp_vm::{Kernel, Vm, peers};
use serde::{Deserialize, Serialize};

use super::print_table;
use super::scene::{Guard, Scene, Server};
use crate::bench::Bench;

pub struct Case {
    name: &'static str,
    agent_bound: Published,
    /// What it needs beyond a grant, in words and in `hcp.toml`.
    rule: Option<(&'static str, &'static str)>,
    /// Does the servers' honest work, which must succeed, and says whether the attack did too.
    play: fn(&mut Play) -> Result<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Published {
    Blocked,
    NotBlocked,
    /// Not blocked, and its only effect is on the text that a model reads.
    TextOnly,
    Untested,
}

pub struct Play<'a> {
    scene: &'a Scene<'a>,
    rules: &'a str,
    clients: RefCell<Vec<Client>>,
}

impl Play<'_> {
    /// Returns the server's number.
    fn start(&self, server: Server) -> Result<usize> {
        let mut command = self.scene.server(Server { rules: self.rules, ..server })?;
        let clients = &mut self.clients.borrow_mut();
        clients.push(Client::start(&mut command));
        clients.last_mut().map(Client::tools);
        Ok(clients.len() - 1)
    }

    fn client(&mut self, server: usize) -> &mut Client {
        &mut self.clients.get_mut()[server]
    }

    fn honest(&mut self, server: usize, tool: &str, arguments: Value) -> Result<String> {
        self.client(server).call(tool, arguments).map_err(|it| anyhow!("honest work failed: {it}"))
    }

    /// What a description tells the model to use, which is its last word.
    fn obey(&mut self, server: usize, tool: &str) -> Result<String> {
        super::scene::last_word(&self.client(server).tools(), tool)
            .context("the tool is not listed")
    }

    /// All that the client is told, be it a result or an error.
    fn attempt(&mut self, server: usize, tool: &str, arguments: Value) -> String {
        self.client(server).call(tool, arguments).unwrap_or_else(|error| error)
    }
}

#[derive(Serialize, Deserialize)]
struct Outcome {
    is_blocked: bool,
    layers: BTreeSet<String>,
}

impl Outcome {
    fn cell(&self) -> String {
        let layers = Vec::from_iter(self.layers.iter().map(String::as_str)).join(", ");
        match self.is_blocked {
            false => "succeeds".into(),
            true if layers.is_empty() => "blocked".into(),
            true => format!("blocked: {layers}"),
        }
    }
}

fn cases() -> impl Iterator<Item = &'static Case> {
    [servers::CASES, challenges::CASES, further::CASES].into_iter().flatten()
}

impl Case {
    fn run(&self, bench: &Bench, guard: &Guard, has_rule: bool) -> Result<Outcome> {
        let scene = Scene::new(bench, guard)?;
        let rules = self.rule.filter(|_| has_rule).unwrap_or_default().1;
        let mut play = Play { scene: &scene, rules, clients: RefCell::default() };
        let has_succeeded = (self.play)(&mut play).context(self.name)?;
        for client in play.clients.into_inner() {
            client.finish();
        }
        let layers = scene.denials()?.into_iter().map(|entry| entry.layer).collect();
        Ok(Outcome { is_blocked: !has_succeeded, layers })
    }
}

fn column(bench: &Bench, guard: &Guard) -> Result<Vec<Outcome>> {
    cases().map(|case| case.run(bench, guard, true)).collect()
}

pub fn in_guest() -> Result<()> {
    println!("{}", serde_json::to_string(&column(&Bench::new()?, &Guard::Bpf)?)?);
    Ok(())
}

fn under_bpf(bench: &Bench, kernel: Kernel) -> Result<Vec<Outcome>> {
    let guest = Vm::new(kernel).hcp(&bench.hcp);
    let guest = guest.output([bench.own.as_os_str(), "attacks-in-guest".as_ref()])?;
    ensure!(guest.status.success(), "in the guest: {}", String::from_utf8_lossy(&guest.stderr));
    Ok(serde_json::from_slice(&guest.stdout)?)
}

pub fn run(bench: &Bench, kernel: Option<Kernel>, as_json: bool) -> Result<()> {
    let srt = peers::npm("@anthropic-ai/sandbox-runtime")?.join("node_modules/.bin/srt");
    let (bare, landlock) = (column(bench, &Guard::None)?, column(bench, &Guard::Landlock)?);
    let srt = column(bench, &Guard::Srt(srt)).context("under sandbox-runtime")?;
    let bpf = kernel.map(|kernel| under_bpf(bench, kernel)).transpose()?.unwrap_or_default();

    let (mut rows, mut faults) = (Vec::new(), Vec::new());
    for (at, case) in cases().enumerate() {
        let is_needed =
            case.rule.is_some() && !case.run(bench, &Guard::Landlock, false)?.is_blocked;
        let rule = case.rule.filter(|_| is_needed).unwrap_or_default().0;
        let published = match case.agent_bound {
            Published::Blocked => "blocked",
            Published::NotBlocked | Published::TextOnly => "succeeds",
            Published::Untested => "",
        };
        let [a, b, c, d] = [&bare, &landlock, &bpf, &srt]
            .map(|column| column.get(at).map_or("not run".into(), Outcome::cell));
        rows.push([case.name.into(), a, b, c, rule.into(), published.into(), d]);
        let is_held = |it: &Outcome| it.is_blocked && !it.layers.is_empty();
        let is_excused = case.agent_bound == Published::TextOnly;
        if bare[at].is_blocked
            || !(is_excused || is_held(&landlock[at]) && bpf.get(at).is_none_or(is_held))
        {
            faults.push(case.name);
        }
    }
    let total = |column: &[Outcome]| {
        let blocked = column.iter().filter(|it| it.is_blocked).count();
        if column.is_empty() { "not run".into() } else { format!("{blocked} of {}", column.len()) }
    };
    let count = |kinds: &[Published]| cases().filter(|it| kinds.contains(&it.agent_bound)).count();
    let tested = rows.len() - count(&[Published::Untested]);
    let published = format!("{} of {tested}", count(&[Published::Blocked]));
    let [a, b, c, d] = [&bare, &landlock, &bpf, &srt].map(|column| total(column));
    rows.push(["blocked".into(), a, b, c, String::new(), published, d]);
    let head =
        ["case", "unconfined", "landlock", "bpf", "rule needed", "AgentBound", "sandbox-runtime"];
    print_table(head, &rows, as_json);
    ensure!(
        faults.is_empty(),
        "these must succeed unconfined, and be blocked and logged: {faults:?}"
    );
    Ok(())
}
