//! `cargo xtask lint`: every check that runs no test.

use std::process::Command;

use anyhow::Result;
use hcp_vm::dirs;
use hcp_vm::tool::CommandExt;

use crate::{cargo, ebpf, setup};

const SHELL_SCRIPTS: [&str; 2] = [".ci/run", "vm-tests/src/init.sh"];

pub fn run() -> Result<()> {
    setup::programs(&[("shellcheck", "shellcheck")])?;
    setup::packages(crate::test::LIBBPF_NEEDS)?;
    cargo().args(["fmt", "--all", "--check"]).run()?;
    Command::new("shellcheck").args(SHELL_SCRIPTS).current_dir(dirs::checkout()).run()?;
    cargo()
        .args([
            "clippy",
            "--workspace",
            "--all-targets",
            "-Fhcp-benches/engine",
            "--",
            "-D",
            "warnings",
        ])
        .run()?;
    ebpf::check()
}
