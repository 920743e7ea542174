//! The agent's sandboxes, from their opening to their end.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use hcp_common::limits;
use tokio::task::{spawn_blocking, spawn_local};

use super::audit::Audit;
use super::bpf::{Bpf, Cgroup};
use super::sandbox::{Record, Sandbox, Supervisor};
use crate::host::locations::AgentHome;
use crate::host::process::Process;
use crate::policy::config::check_name;
use crate::policy::rule::Policy;
use crate::policy::table::Table;
use crate::problem::Problem;
use crate::wire::denial::Denial;
use crate::wire::{About, AgentStatus, BpfStatus, Enforcer, SandboxId, Status};

/// The agent has one thread, and no borrow is held across an await.
pub type Shared = Rc<RefCell<Agent>>;

/// The other end of a connection, as the kernel names it.
#[derive(Clone, Copy)]
pub struct Peer {
    pub uid: u32,
    pub pid: i32,
}

pub struct Agent {
    pub home: AgentHome,
    pub bpf: Option<Bpf>,
    pub audit: Audit,
    /// Open connections, by user.
    pub connections: HashMap<u32, usize>,
    status: AgentStatus,
    sandboxes: BTreeMap<SandboxId, Sandbox>,
    by_cgroup: HashMap<u64, SandboxId>,
    last_id: SandboxId,
}

impl Agent {
    pub fn new(home: AgentHome, status: AgentStatus, bpf: Option<Bpf>) -> Shared {
        Rc::new(RefCell::new(Self {
            audit: Audit::new(home.log.clone()),
            home,
            bpf,
            connections: HashMap::new(),
            status,
            sandboxes: BTreeMap::new(),
            by_cgroup: HashMap::new(),
            // Ids go into the log, so they go on rising across restarts.
            last_id: jiff::Timestamp::now().as_millisecond().unsigned_abs(),
        }))
    }

    /// Takes over the sandboxes of an earlier agent.
    pub fn adopt(agent: &Shared, records: Vec<Record>) {
        for record in records {
            Self::insert(agent, record);
        }
        agent.borrow_mut().flush(None);
    }

    pub fn open(
        agent: &Shared,
        peer: Peer,
        about: About,
        asked: Option<Enforcer>,
        policy: Policy,
    ) -> Result<(SandboxId, Enforcer)> {
        let mut this = agent.borrow_mut();
        check_name(&about.server)?;
        check_name(&about.principal)?;
        let own = this.owned_by(peer.uid).count();
        for (count, limit, whose) in [
            (own, limits::SANDBOXES_PER_USER, "a user"),
            (this.sandboxes.len(), limits::SANDBOXES, "a host"),
        ] {
            if count >= limit {
                let cause = format!("{whose} is limited to {limit} sandboxes");
                bail!(Problem::new(cause).help("stop some: `hcp status` lists yours"));
            }
        }
        let enforcer = match (asked, &this.status.bpf) {
            (Some(Enforcer::Bpf), BpfStatus::Unavailable { cause, remedy }) => {
                bail!(
                    Problem::new(format!("the bpf enforcer is not available: {cause}"))
                        .help(remedy)
                )
            }
            (None | Some(Enforcer::Bpf), BpfStatus::Proved { .. }) => Enforcer::Bpf,
            _ => Enforcer::Landlock,
        };
        this.last_id += 1;
        let record = Record {
            id: this.last_id,
            uid: peer.uid,
            about,
            enforcer,
            policy,
            started: jiff::Timestamp::now(),
            supervisor: Supervisor::of(peer.pid)?,
            cgroup: None,
            installed: None,
        };
        if enforcer == Enforcer::Landlock {
            record.save(&this.home)?;
        }
        let id = record.id;
        drop(this);
        Self::insert(agent, record);
        Ok((id, enforcer))
    }

    /// Keeps a sandbox for as long as its supervisor lives.
    fn insert(agent: &Shared, record: Record) {
        let (id, supervisor) = (record.id, record.supervisor.open());
        let mut this = agent.borrow_mut();
        this.last_id = this.last_id.max(id);
        this.by_cgroup.extend(record.cgroup.as_ref().map(|cgroup| (cgroup.id, id)));
        this.sandboxes.insert(id, Sandbox::new(record));
        let agent = agent.clone();
        spawn_local(async move {
            if let Some(supervisor) = supervisor {
                let _ = supervisor.exited().await;
            }
            Self::close(&agent, id).await;
        });
    }

    /// Moves the supervisor's waiting child into a new cgroup, and gives that the sandbox's rules.
    pub async fn confine(agent: &Shared, id: SandboxId, child: Process) -> Result<()> {
        let cgroup = {
            let Self { sandboxes, bpf, by_cgroup, home, .. } = &mut *agent.borrow_mut();
            let record = &mut sandboxes.get_mut(&id).context("the sandbox has ended")?.record;
            let bpf = bpf.as_ref().filter(|_| record.enforcer == Enforcer::Bpf);
            let bpf =
                bpf.filter(|_| record.cgroup.is_none()).context("nothing is to be confined")?;
            let parent = bpf.cgroups.of_child(&child, record.supervisor.pid, record.uid)?;
            if by_cgroup.contains_key(&parent.id) {
                bail!("a sandbox cannot hold another");
            }
            let cgroup = record.cgroup.insert(parent.create_child(id)?).clone();
            by_cgroup.insert(cgroup.id, id);
            record.save(home)?;
            cgroup
        };
        // The kernel waits for an RCU grace period here, so the tables are built meanwhile.
        let moved = spawn_blocking(move || cgroup.admit(&child));
        let prepared = agent.borrow_mut().prepare(id);
        moved.await??;
        prepared?;
        let Self { sandboxes, bpf: Some(bpf), .. } = &mut *agent.borrow_mut() else {
            bail!("the agent is stopping");
        };
        match sandboxes.get(&id).map(|sandbox| &sandbox.record) {
            Some(Record { cgroup: Some(cgroup), installed: Some(installed), .. }) => {
                bpf.maps.enforce(cgroup, installed)
            }
            _ => bail!("the sandbox has ended"),
        }
    }

    fn prepare(&mut self, id: SandboxId) -> Result<()> {
        let record = &self.sandboxes.get(&id).context("the sandbox has ended")?.record;
        let table = Table::compile(&record.policy)?;
        let installed = self.owned_by(record.uid).filter_map(|own| own.record.installed.as_ref());
        let entries = installed.map(|installed| installed.entries()).sum::<usize>();
        if entries + table.entries.len() > limits::TABLE_ENTRIES_PER_USER {
            let limit = limits::TABLE_ENTRIES_PER_USER;
            bail!(
                Problem::new(format!("a user is limited to {limit} table entries in the kernel"))
                    .help("stop some servers, or grant directories in place of files")
            );
        }
        if let (Some(bpf), Some(sandbox)) = (&mut self.bpf, self.sandboxes.get_mut(&id)) {
            sandbox.record.installed = Some(bpf.maps.install(&table)?);
        }
        Ok(())
    }

    /// Kills what is left of a sandbox, and only then lets go of its rules.
    pub async fn close(agent: &Shared, id: SandboxId) {
        let cgroup = agent.borrow().sandboxes.get(&id).and_then(|it| it.record.cgroup.clone());
        if let Some(cgroup) = &cgroup {
            cgroup.destroy().await;
        }
        let this = &mut *agent.borrow_mut();
        this.flush(Some(id));
        let Some(Sandbox { record, .. }) = this.sandboxes.remove(&id) else { return };
        if let Some(Cgroup { id: cgroup, .. }) = record.cgroup {
            this.by_cgroup.remove(&cgroup);
            if let (Some(bpf), Some(installed)) = (&mut this.bpf, &record.installed) {
                bpf.maps.release(cgroup, installed);
            }
        }
        record.remove(&this.home);
    }

    pub fn resume(&self, peer: Peer, id: SandboxId) -> Result<()> {
        let record = self.sandboxes.get(&id).map(|sandbox| &sandbox.record);
        let is_own = |record: &&Record| record.uid == peer.uid && record.supervisor.pid == peer.pid;
        record.filter(is_own).map(drop).context("the agent does not know this sandbox")
    }

    pub fn record_denials(&mut self, id: SandboxId, denials: Vec<Denial>, lost: u64) {
        let Some(sandbox) = self.sandboxes.get_mut(&id) else { return };
        sandbox.denials = sandbox.denials.saturating_add(lost).saturating_add(denials.len() as u64);
        sandbox.throttle.add_lost(lost);
        for denial in denials {
            if let Some(denial) = sandbox.throttle.admit(denial) {
                self.audit.denial(&sandbox.record, &denial, 1);
            }
        }
    }

    pub async fn stream_events(agent: Shared) {
        let Some(Ok(ring)) = agent.borrow().bpf.as_ref().map(Bpf::readiness) else { return };
        while ring.changed().await.is_ok() {
            agent.borrow_mut().drain_events();
            tokio::task::yield_now().await;
        }
    }

    fn drain_events(&mut self) {
        for (cgroup, denial) in self.bpf.as_mut().map(Bpf::take_events).unwrap_or_default() {
            if let Some(&id) = self.by_cgroup.get(&cgroup) {
                self.record_denials(id, vec![denial], 0);
            }
        }
    }

    /// Writes out all that is waiting, for one sandbox or for every one.
    pub fn flush(&mut self, only: Option<SandboxId>) {
        self.drain_events();
        let range = only.map_or(0..=SandboxId::MAX, |id| id..=id);
        for (_, sandbox) in self.sandboxes.range_mut(range) {
            let Sandbox { record, throttle, denials } = sandbox;
            if let (Some(bpf), Some(cgroup), Some(installed)) =
                (&self.bpf, &record.cgroup, &mut record.installed)
            {
                let lost = bpf.maps.newly_lost(cgroup.id, installed);
                throttle.add_lost(lost);
                *denials += lost;
            }
            self.audit.summary(record, throttle.take_summary());
        }
    }

    pub fn status(&self, uid: u32) -> Status {
        let sandboxes = self.owned_by(uid).map(Sandbox::status).collect();
        Status { agent: self.status.clone(), sandboxes }
    }

    pub fn policy(&self, uid: u32, server: &str) -> Option<Policy> {
        let mut records = self.owned_by(uid).map(|sandbox| &sandbox.record);
        records.rfind(|record| record.about.server == server).map(|record| record.policy.clone())
    }

    fn owned_by(&self, uid: u32) -> impl DoubleEndedIterator<Item = &Sandbox> {
        self.sandboxes.values().filter(move |sandbox| sandbox.record.uid == uid)
    }

    pub fn has_sandboxes(&self) -> bool {
        !self.sandboxes.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.sandboxes.is_empty() && self.connections.values().all(|&count| count == 0)
    }
}
