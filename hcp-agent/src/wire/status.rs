//! What `hcp status` shows. The field names are its JSON keys.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::SandboxId;
use crate::policy::tools::{LabelSet, Release};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Enforcer {
    Bpf,
    Landlock,
}

impl fmt::Display for Enforcer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Bpf => "bpf",
            Self::Landlock => "landlock",
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub agent: AgentStatus,
    pub sandboxes: Vec<SandboxStatus>,
    pub handles: Vec<HandleStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentStatus {
    pub version: String,
    pub pid: u32,
    pub system: bool,
    pub bpf: BpfStatus,
}

/// What the agent found by trying.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BpfStatus {
    /// With this many hooks attached, it saw an open work, be refused, and work once granted.
    Proved {
        hooks: usize,
    },
    Unavailable {
        cause: String,
        remedy: String,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SandboxStatus {
    pub id: SandboxId,
    pub server: String,
    pub principal: String,
    pub program: String,
    pub enforcer: Enforcer,
    /// The process id of its `hcp run`.
    pub supervisor: i32,
    pub started: jiff::Timestamp,
    pub rights: Vec<String>,
    pub denials: u64,
    pub conversation: String,
    pub labels: LabelSet,
    /// The calls in flight, each of which holds a lease.
    pub calls: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct HandleStatus {
    pub id: String,
    pub server: String,
    pub principal: String,
    pub tool: String,
    pub size: u64,
    pub labels: LabelSet,
    pub release: Release,
}
