//! The `bpf` enforcer's half in user space.
//!
//! Each start of the agent loads the hooks afresh, as a new generation with maps of its own, and
//! fills those from the sandboxes' records. Only when that generation is attached and proved is the
//! one before it let go, so a restart or an upgrade leaves no sandbox unconfined for a moment.

mod cgroup;
mod events;
mod layout;
mod maps;
mod pins;
mod proof;
mod remedy;

use std::io;

use anyhow::{Context, Result, bail};
use aya::programs::links::FdLink;
use aya::programs::{Lsm, ProgramError};
use aya::{Btf, Ebpf, EbpfLoader, VerifierLogLevel};

pub use self::cgroup::Cgroup;
use self::cgroup::Hierarchy;
use self::events::Events;
pub use self::layout::Kernel;
pub use self::maps::Installed;
use self::maps::Maps;
use self::pins::Generation;
pub use self::proof::probe;
pub use self::remedy::{Unavailable, needs_service};
use crate::host::locations::AgentHome;
use crate::host::readiness::Readiness;
use crate::policy::rule::Policy;
use crate::policy::table::Table;
use crate::wire::denial::Denial;

/// Built by `cargo xtask ebpf`.
pub static OBJECT: &[u8] = aya::include_bytes_aligned!("hcp.bpf.o");

pub struct Bpf {
    pub hooks: usize,
    pub maps: Maps,
    pub cgroups: Hierarchy,
    events: Events,
    generation: Generation,
}

/// A sandbox that an earlier agent made.
pub struct Survivor<'a> {
    pub cgroup: &'a Cgroup,
    pub policy: &'a Policy,
    pub installed: &'a mut Option<Installed>,
}

impl Bpf {
    pub fn start<'a>(
        home: &AgentHome,
        survivors: impl Iterator<Item = Survivor<'a>>,
    ) -> Result<Self, Unavailable> {
        remedy::check_host()?;
        Self::load(home, survivors).map_err(remedy::for_failure)
    }

    fn load<'a>(home: &AgentHome, survivors: impl Iterator<Item = Survivor<'a>>) -> Result<Self> {
        let cgroups = Hierarchy::find()?;
        let kernel = Kernel::read()?;
        let is_debugging = tracing::enabled!(tracing::Level::DEBUG);
        let log_level = if is_debugging { aya_log::Level::Debug as u8 } else { 0 };
        let btf = Btf::from_sys_fs()?;
        let mut object = EbpfLoader::new()
            .btf(None)
            .verifier_log_level(VerifierLogLevel::STATS)
            .override_global("LAYOUT", bytemuck::bytes_of(&kernel.layout), true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .load(OBJECT)
            .context("cannot create the maps")?;
        let names = load_programs(&mut object, &kernel, &btf)?;

        let generation = Generation::create(home)?;
        let mut maps = Maps::take(&mut object, &generation)?;
        let events = Events::take(&mut object, &generation)?;
        for Survivor { cgroup, policy, installed } in survivors.filter(|it| it.cgroup.exists()) {
            let installed = installed.insert(maps.install(&Table::compile(policy)?)?);
            maps.enforce(cgroup, installed)?;
        }
        for name in &names {
            let program: &mut Lsm = object.program_mut(name).context("no such hook")?.try_into()?;
            let link = program.attach().with_context(|| format!("cannot attach {name}"))?;
            FdLink::from(program.take_link(link)?).pin(generation.path(name))?;
        }
        let mut bpf = Self { hooks: names.len(), maps, cgroups, events, generation };
        if let Err(error) = proof::prove(&mut bpf) {
            bpf.unpin()?;
            bail!(error);
        }
        for older in bpf.generation.older()? {
            bpf.events.inherit(&older);
            match bpf.maps.covers(&older, &bpf.cgroups) {
                true => older.remove()?,
                false => tracing::warn!("{older} stays: it confines a sandbox that has no record"),
            }
        }
        Ok(bpf)
    }

    /// Something to wait on for [`Self::take_events`].
    pub fn readiness(&self) -> io::Result<Readiness> {
        self.events.readiness()
    }

    /// The denials that are waiting, each with its cgroup.
    pub fn take_events(&mut self) -> Vec<(u64, Denial)> {
        self.events.take_all()
    }

    pub fn unpin(self) -> Result<()> {
        self.generation.remove()
    }
}

/// Passes each program that this kernel has a hook for through the verifier.
fn load_programs(object: &mut Ebpf, kernel: &Kernel, btf: &Btf) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for (name, program) in object.programs_mut().filter(|(name, _)| kernel.needs(name)) {
        let began = std::time::Instant::now();
        let program: &mut Lsm = program.try_into()?;
        program
            .load(name, btf)
            .map_err(|error| match error {
                ProgramError::LoadError { io_error, verifier_log } => {
                    tracing::debug!("the verifier on {name}:\n{verifier_log}");
                    anyhow::Error::new(io_error)
                }
                other => other.into(),
            })
            .with_context(|| format!("the kernel refuses the {name} hook"))?;
        tracing::debug!("loaded {name} in {:.0?}", began.elapsed());
        names.push(name.to_owned());
    }
    Ok(names)
}
