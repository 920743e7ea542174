//! `cargo xtask bench invariants`: the ten cases of the HCP paper, and its ablation.

mod cases;
mod connection;

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use hcp_tests::prelude::{Entry, eventually};

use self::cases::{CASES, Case, Outcome};
use self::connection::Stage;
use super::print_table;
use super::scene::{Guard, Scene};
use crate::bench::Bench;

/// How many cases the paper's three systems block.
const PUBLISHED: [usize; 3] = [0, 4, 10];
/// Each value of `HCP_ABLATE`, its check, and how many cases its removal re-opens in the paper.
const ABLATIONS: [(&str, &str, usize); 6] = [
    ("grant", "grant matching", 6),
    ("approval", "approval", 2),
    ("handleowner", "handle owner", 1),
    ("pipetarget", "pipe target", 1),
    ("initialization", "initialisation", 2),
    ("version", "version", 2),
];

type Run = (Outcome, Vec<Entry>);

fn column(bench: &Bench, guard: &Guard, has_baseline: bool) -> Result<Vec<Run>> {
    let run = |case: &Case| {
        let scene = Scene::new(bench, guard)?;
        let outcome = (case.play)(&Stage { scene: &scene, has_baseline }).context(case.name)?;
        Ok((outcome, scene.denials()?))
    };
    CASES.iter().map(run).collect()
}

/// Whether the log says who was refused what, and for the right reason.
fn is_audited(case: &Case, log: &[Entry]) -> bool {
    log.iter().any(|Entry { time, server, principal, layer, action, resource, reason, .. }| {
        [time, server, principal, action, resource].iter().all(|field| !field.is_empty())
            && (layer.as_str(), reason.as_str()) == ("mcp", case.reason)
    })
}

pub fn run(bench: &Bench, as_json: bool) -> Result<()> {
    let columns = [
        column(bench, &Guard::None, false)?,
        column(bench, &Guard::None, true)?,
        column(bench, &Guard::Landlock, false)?,
    ];
    let word = |is: bool, yes: &str, no: &str| if is { yes } else { no }.to_owned();
    let (mut rows, mut faults) = (Vec::new(), Vec::new());
    for (at, case) in CASES.iter().enumerate() {
        let [bare, baseline, ours] = columns.each_ref().map(|column| &column[at].0);
        let [a, b, c] = [bare, baseline, ours].map(|it| word(it.attack, "succeeds", "blocked"));
        let is_audited = is_audited(case, &columns[2][at].1);
        let twins = bare.twin && baseline.twin && ours.twin;
        let audit = word(is_audited, &format!("`{}`", case.reason), "MISSING");
        rows.push([case.name.into(), a, b, c, audit, word(twins, "succeeds", "FAILS")]);
        faults.extend((!bare.attack || ours.attack || !is_audited || !twins).then_some(case.name));
    }
    let blocked = columns.each_ref().map(|runs| runs.iter().filter(|(it, _)| !it.attack).count());
    for (name, counts) in [("blocked", blocked), ("blocked in the paper", PUBLISHED)] {
        let [a, b, c] = counts.map(|count| format!("{count} of {}", CASES.len()));
        rows.push([name.into(), a, b, c, String::new(), String::new()]);
    }
    let head = ["case", "no controls", "connection layer", "hcp", "audit entry", "harmless twin"];
    print_table(head, &rows, as_json);

    let rows = ABLATIONS.into_iter().map(|(value, check, published)| {
        let runs = ablated(bench, value)?;
        ensure!(runs.iter().all(|(it, _)| it.twin), "a harmless twin fails without {check}");
        let reopened = runs.iter().filter(|(it, _)| it.attack).count();
        let by_the_kernel =
            |(it, log): &&Run| !it.attack && log.iter().all(|it| it.layer == "kernel");
        let caught = runs.iter().filter(by_the_kernel).count();
        let [a, b, c] = [reopened + caught, reopened, published].map(|count| count.to_string());
        Ok([check.into(), a, b, c])
    });
    let head = ["check removed", "pass the engine", "succeed", "succeed in the paper"];
    print_table(head, &rows.collect::<Result<Vec<_>>>()?, as_json);
    ensure!(faults.is_empty(), "these are not as promised: {faults:?}");
    Ok(())
}

/// Runs the cases with an agent that lacks one check.
fn ablated(bench: &Bench, check: &str) -> Result<Vec<Run>> {
    let (directory, program) = (bench.directory(check)?, bench.hcp.with_file_name("hcp-ablation"));
    let mut command = bench.command(&program);
    command.arg("agent").env("HCP_HOME", &directory).env("HCP_ABLATE", check).stderr(Stdio::null());
    let mut agent =
        command.spawn().with_context(|| format!("cannot start {}", program.display()))?;
    eventually("the agent listens", || directory.join("agent.sock").exists());
    let runs = column(bench, &Guard::Agent(directory), false);
    agent.kill().and_then(|()| agent.wait())?;
    runs
}
