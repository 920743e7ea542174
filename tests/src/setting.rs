//! Where and how the suite runs.

use std::env;
use std::path::{Path, PathBuf};

pub use hcp_vm::tool::is_root;

pub(crate) const PROGRAMS: &str = "HCP_TEST_PROGRAMS";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Enforcer {
    Bpf,
    Landlock,
}

impl Enforcer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Bpf => "bpf",
            Self::Landlock => "landlock",
        }
    }
}

pub fn enforcer() -> Enforcer {
    match env::var("HCP_TEST_ENFORCER").as_deref() {
        Ok("bpf") => Enforcer::Bpf,
        Ok("landlock") => Enforcer::Landlock,
        Ok(other) => panic!("HCP_TEST_ENFORCER is `{other}`: use bpf or landlock"),
        Err(_) if in_guest() => Enforcer::Bpf,
        Err(_) => Enforcer::Landlock,
    }
}

/// Whether this is a throw-away virtual machine, which is slow and has a system agent.
pub fn in_guest() -> bool {
    Path::new("/run/hcp-vm").exists()
}

pub fn hcp() -> PathBuf {
    programs().join("hcp")
}

pub fn fixture() -> PathBuf {
    programs().join("hcp-fixture")
}

fn programs() -> PathBuf {
    env::var_os(PROGRAMS).expect("the runner sets this for each test").into()
}

/// The system's directories come first: a version manager's are closed to other users.
pub(crate) fn search_path() -> String {
    format!("/usr/bin:/bin:/usr/sbin:/sbin:{}", env::var("PATH").unwrap_or_default())
}
