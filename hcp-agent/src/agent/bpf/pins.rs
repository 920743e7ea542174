//! The directories in the BPF filesystem that keep hooks attached while no agent runs.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use anyhow::{Context, Result};
use aya::programs::links::{FdLink, PinnedLink};
use aya::programs::loaded_programs;

use crate::host::locations::AgentHome;

const ROOT: &str = "/sys/fs/bpf";
const PATIENCE: Duration = Duration::from_secs(60);

/// The pins of one start of the agent.
pub struct Generation {
    parent: PathBuf,
    number: u64,
}

impl Generation {
    pub fn create(home: &AgentHome) -> Result<Self> {
        let digest = crate::text::digest(home.run.as_os_str().as_bytes());
        let name = if home.is_system { "hcp".into() } else { format!("hcp-{}", &digest[..16]) };
        let mut generation = Self { parent: PathBuf::from(ROOT).join(name), number: u64::MAX };
        fs::create_dir_all(&generation.parent)
            .with_context(|| format!("cannot pin in {ROOT}; try `mount -t bpf bpf {ROOT}`"))?;
        generation.number = generation.older()?.iter().map(|it| it.number + 1).max().unwrap_or(1);
        fs::create_dir(generation.path(""))?;
        Ok(generation)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.parent.join(self.number.to_string()).join(name)
    }

    pub fn older(&self) -> Result<Vec<Self>> {
        Ok(fs::read_dir(&self.parent)?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .filter(|&number| number < self.number)
            .map(|number| Self { parent: self.parent.clone(), number })
            .collect())
    }

    /// Removes it, and waits until these hooks of its no longer run. The kernel detaches them some
    /// time after their pins go, and until then they would refuse whatever is granted meanwhile.
    pub fn retire(&self, hooks: &[String]) -> Result<()> {
        let links = hooks.iter().filter_map(|name| PinnedLink::from_pin(self.path(name)).ok());
        let programs = links.filter_map(|link| Some(FdLink::from(link).info().ok()?.program_id()));
        let programs: Vec<_> = programs.collect();
        self.remove()?;
        let began = Instant::now();
        while loaded_programs().flatten().any(|program| programs.contains(&program.id())) {
            if began.elapsed() > PATIENCE {
                tracing::warn!("another program holds the hooks of {self}");
                break;
            }
            thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// Lets the kernel detach its hooks.
    pub fn remove(&self) -> Result<()> {
        fs::remove_dir_all(self.path("")).with_context(|| format!("cannot remove {self}"))?;
        let _ = fs::remove_dir(&self.parent);
        Ok(())
    }
}

impl fmt::Display for Generation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.path("").display().fmt(f)
    }
}
