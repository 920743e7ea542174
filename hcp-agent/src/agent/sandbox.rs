//! What the agent knows about one sandbox, and the record from which its successor learns it.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::audit::Throttle;
use super::bpf::{Cgroup, Installed, Survivor};
use crate::host::locations::AgentHome;
use crate::host::process::{Process, Stat};
use crate::policy::rule::Policy;
use crate::wire::{About, Enforcer, SandboxId, SandboxStatus};

/// The format of a record. Records last no longer than a boot, but they do span upgrades.
const VERSION: u8 = 1;

pub struct Sandbox {
    pub record: Record,
    pub throttle: Throttle,
    pub denials: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub id: SandboxId,
    pub uid: u32,
    pub about: About,
    pub enforcer: Enforcer,
    pub policy: Policy,
    pub started: jiff::Timestamp,
    pub supervisor: Supervisor,
    pub cgroup: Option<Cgroup>,
    #[serde(skip)]
    pub installed: Option<Installed>,
}

/// One process, told apart from any that gets its id later.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Supervisor {
    pub pid: i32,
    started: u64,
}

impl Supervisor {
    pub fn of(pid: i32) -> Result<Self> {
        let stat = Stat::read(pid).context("the caller is not in the agent's pid namespace")?;
        Ok(Self { pid, started: stat.started })
    }

    pub fn open(self) -> Option<Process> {
        let process = Process::open(self.pid).ok()?;
        (Self::of(self.pid).ok()? == self).then_some(process)
    }
}

impl Sandbox {
    pub fn new(record: Record) -> Self {
        Self { record, throttle: Throttle::default(), denials: 0 }
    }

    pub fn status(&self) -> SandboxStatus {
        let Record { id, about, enforcer, policy, started, supervisor, .. } = &self.record;
        let About { server, principal, program } = about.clone();
        SandboxStatus {
            id: *id,
            server,
            principal,
            program,
            enforcer: *enforcer,
            supervisor: supervisor.pid,
            started: *started,
            rights: policy.granted().map(ToString::to_string).collect(),
            denials: self.denials,
        }
    }
}

impl Record {
    pub fn in_kernel(&mut self) -> Option<Survivor<'_>> {
        let Self { cgroup, policy, installed, .. } = self;
        Some(Survivor { cgroup: cgroup.as_ref()?, policy, installed })
    }

    /// Not synced: a record means nothing after a power cut.
    pub fn save(&self, home: &AgentHome) -> Result<()> {
        let path = directory(home).join(self.id.to_string());
        let fresh = path.with_extension("new");
        fs::write(&fresh, postcard::to_extend(self, vec![VERSION])?)
            .and_then(|()| fs::rename(&fresh, &path))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn remove(&self, home: &AgentHome) {
        let _ = fs::remove_file(directory(home).join(self.id.to_string()));
    }
}

pub fn directory(home: &AgentHome) -> PathBuf {
    home.run.join("sandboxes")
}

/// The sandboxes of the agent before this one. The hooks of any that cannot be read stay attached.
pub fn read_records(home: &AgentHome) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for entry in fs::read_dir(directory(home))? {
        let path = entry?.path();
        let record = match fs::read(&path)?.split_first() {
            Some((&VERSION, body)) if path.extension().is_none() => postcard::from_bytes(body).ok(),
            _ => None,
        };
        match record {
            Some(record) => records.push(record),
            None => fs::remove_file(&path)?,
        }
    }
    Ok(records)
}
