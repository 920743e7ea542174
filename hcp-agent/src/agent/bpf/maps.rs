//! Rule tables and sandboxes, in the kernel.

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{HashMap, Map, MapData};
use bytemuck::cast;
use hcp_common::kernel::Sandbox;
use hcp_common::{Entry, Header, Key};

use super::cgroup::{Cgroup, Hierarchy};
use super::pins::Generation;
use crate::policy::table::Table;

const SANDBOXES: &str = "SANDBOXES";

// aya takes byte arrays as they are, and bytemuck checks each cast to one when it is compiled.
type Sandboxes = HashMap<MapData, u64, [u8; size_of::<Sandbox>()]>;
type Rules = HashMap<MapData, [u8; size_of::<Key>()], [u8; size_of::<Entry>()]>;

pub struct Maps {
    sandboxes: Sandboxes,
    rules: Rules,
    last_policy: u32,
}

/// A table that is in the kernel.
pub struct Installed {
    header: Header,
    keys: Vec<Key>,
    /// The lost reports that are already in the log.
    lost: u64,
}

impl Installed {
    pub fn entries(&self) -> usize {
        self.keys.len()
    }
}

impl Maps {
    pub fn take(object: &mut Ebpf, generation: &Generation) -> Result<Self> {
        let mut take = |name| object.take_map(name).with_context(|| format!("no map {name}"));
        let sandboxes = take(SANDBOXES)?;
        sandboxes.pin(generation.path(SANDBOXES))?;
        Ok(Self {
            sandboxes: sandboxes.try_into()?,
            rules: take("RULES")?.try_into()?,
            last_policy: 0,
        })
    }

    /// Puts a table in under a new number. It has no effect until a sandbox names that number.
    pub fn install(&mut self, table: &Table) -> Result<Installed> {
        self.last_policy = self.last_policy.checked_add(1).context("restart the agent")?;
        let header = Header { policy: self.last_policy, ..table.header };
        let mut installed =
            Installed { header, keys: Vec::with_capacity(table.entries.len()), lost: 0 };
        for (key, entry) in &table.entries {
            let key = Key { policy: header.policy, ..*key };
            if let Err(error) =
                self.rules.insert(cast::<_, [u8; _]>(key), cast::<_, [u8; _]>(*entry), 0)
            {
                self.uninstall(&installed);
                return Err(error).context("the kernel's rule table is full");
            }
            installed.keys.push(key);
        }
        Ok(installed)
    }

    /// Holds a cgroup to a table, in one step.
    pub fn enforce(&mut self, cgroup: &Cgroup, installed: &Installed) -> Result<()> {
        let sandbox = Sandbox { header: installed.header, lost: 0 };
        let inserted = self.sandboxes.insert(cgroup.id, cast::<_, [u8; _]>(sandbox), 0);
        inserted.context("cannot add the sandbox to the kernel")
    }

    /// For a cgroup that is gone.
    pub fn release(&mut self, cgroup: u64, installed: &Installed) {
        let _ = self.sandboxes.remove(&cgroup);
        self.uninstall(installed);
    }

    pub fn uninstall(&mut self, installed: &Installed) {
        for key in &installed.keys {
            let _ = self.rules.remove(&cast(*key));
        }
    }

    /// The reports that did not fit in the ring buffer since this was last asked.
    pub fn newly_lost(&self, cgroup: u64, installed: &mut Installed) -> u64 {
        let Ok(bytes) = self.sandboxes.get(&cgroup, 0) else { return 0 };
        let lost = cast::<_, Sandbox>(bytes).lost;
        lost.wrapping_sub(std::mem::replace(&mut installed.lost, lost))
    }

    /// Whether every live sandbox of an older generation is in these maps too.
    pub fn covers(&self, older: &Generation, cgroups: &Hierarchy) -> bool {
        let path = older.path(SANDBOXES);
        let pinned = MapData::from_pin(&path).map(Map::HashMap).map(Sandboxes::try_from);
        let Ok(Ok(pinned)) = pinned else { return !path.exists() };
        let is_safe = |id| self.sandboxes.get(&id, 0).is_ok() || !cgroups.has(id);
        pinned.keys().all(|id| id.is_ok_and(is_safe))
    }
}
