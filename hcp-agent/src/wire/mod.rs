//! The agent's socket: its messages, their framing, and the entries of the audit log.

pub mod channel;
pub mod client;
pub mod denial;
pub mod entry;
pub mod reader;

use std::fmt;

use serde::{Deserialize, Serialize};

use self::denial::Denial;
use crate::policy::rule::Policy;

/// Sent with every message. Raise it when the meaning or the encoding of one changes.
pub const VERSION: u16 = 1;

pub type SandboxId = u64;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Makes a sandbox, which lives as long as the process that asked.
    Open {
        about: About,
        enforcer: Option<Enforcer>,
        policy: Policy,
    },
    /// Puts the process whose pidfd comes with this message into the connection's sandbox.
    Confine,
    /// Takes up a sandbox again, after the agent has restarted.
    Resume(SandboxId),
    /// What the broker refused, and how many refusals it could not keep. It has no reply.
    Denied {
        denials: Vec<Denial>,
        lost: u64,
    },
    /// Ends the connection's sandbox. When the reply comes, its denials are in the log.
    Close,
    Status,
    /// The policy of the newest sandbox of this name.
    Policy {
        server: String,
    },
    /// Brings the log up to date, and asks for its files.
    Audit,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Refused {
        cause: String,
        help: Option<String>,
    },
    Opened {
        id: SandboxId,
        enforcer: Enforcer,
    },
    Status(Status),
    Policy(Option<Policy>),
    /// The numbers of the log's segments, oldest first. Their descriptors come with this message.
    Audit(Vec<u64>),
}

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

/// Who a sandbox is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct About {
    pub server: String,
    pub principal: String,
    /// The program alone: arguments may hold secrets.
    pub program: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub agent: AgentStatus,
    pub sandboxes: Vec<SandboxStatus>,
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
}
