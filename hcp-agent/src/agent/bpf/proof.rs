//! Proving that the hooks enforce. On some kernels a program attaches and is never run.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use hcp_common::Rights;

use super::Bpf;
use super::cgroup::Cgroup;
use super::maps::Installed;
use super::remedy::Inactive;
use crate::host::process::Process;
use crate::policy::rule::{Allow, Effect, Origin, Policy, Scope};
use crate::policy::table::Table;
use crate::wire::denial::Resource;

/// The hidden command `hcp probe`: opens each path on standard input, and prints the error number.
pub fn probe() -> io::Result<()> {
    for path in io::stdin().lines() {
        let errno = std::fs::File::open(path?).err().and_then(|error| error.raw_os_error());
        writeln!(io::stdout(), "{}", errno.unwrap_or(0))?;
    }
    Ok(())
}

/// Sees an open work, be refused with a report, and work once granted.
pub fn prove(bpf: &mut Bpf) -> Result<()> {
    let own = std::process::id();
    let cgroup = bpf.cgroups.of(own as i32)?.create_child(own.into())?;
    let mut tables = Vec::new();
    let mut command = Command::new("/proc/self/exe");
    let spawned = command.arg("probe").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let proved = spawned.context("cannot start a probe").and_then(|mut child| {
        let proved = try_opens(bpf, &cgroup, &mut child, &mut tables);
        child.wait()?;
        proved
    });
    cgroup.remove();
    tables.iter().for_each(|installed| bpf.maps.release(cgroup.id, installed));
    proved
}

fn try_opens(
    bpf: &mut Bpf,
    cgroup: &Cgroup,
    child: &mut Child,
    tables: &mut Vec<Installed>,
) -> Result<()> {
    let mut input = child.stdin.take().context("no pipe")?;
    let mut output = BufReader::new(child.stdout.take().context("no pipe")?).lines();
    let mut open = || -> Result<i32> {
        input.write_all(b"/proc\n")?;
        Ok(output.next().context("the probe has died")??.parse()?)
    };
    let mut hold_to = |bpf: &mut Bpf, policy: &Policy| -> Result<()> {
        let installed = bpf.maps.install(&Table::compile(policy)?)?;
        bpf.maps.enforce(cgroup, tables.push_mut(installed))
    };

    ensure!(open()? == 0, "the probe cannot open /proc even unconfined");
    cgroup.admit(&Process::open(child.id() as i32)?)?;
    let mut policy = Policy::default();
    hold_to(bpf, &policy)?;
    if open()? != libc::EACCES {
        bail!(Inactive);
    }
    let (own, others): (Vec<_>, _) =
        bpf.take_events().into_iter().partition(|it| it.0 == cgroup.id);
    bpf.events.put_back(others);
    let is_reported =
        own.iter().any(|(_, denial)| denial.resource == Resource::Path("/proc".into()));
    ensure!(is_reported, "a denial was not reported with its path");

    policy.push(Origin::Baseline, Effect::Allow(Allow::new("/proc", Scope::Exact, Rights::READ)));
    hold_to(bpf, &policy)?;
    ensure!(open()? == 0, "a granted open was refused");
    Ok(())
}
