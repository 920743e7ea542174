//! The directories in the BPF filesystem that keep hooks attached while no agent runs.

use std::fmt;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::host::locations::AgentHome;

const ROOT: &str = "/sys/fs/bpf";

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

    /// Detaches its hooks.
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
