//! `cargo xtask bench`: builds hcp and the benchmarks as users get them, and runs those.

use std::process::{Command, ExitCode};

use anyhow::Result;
use hcp_vm::dirs;
use hcp_vm::tool::CommandExt;

use crate::{cargo, setup};

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Options {
    /// The rows, and the options that `--help` lists
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

pub fn run(Options { arguments }: Options) -> Result<ExitCode> {
    setup::vm()?;
    setup::programs(&[
        ("bwrap", "bubblewrap"),
        ("socat", "socat"),
        ("node", "nodejs"),
        ("npm", "npm"),
    ])?;
    let is_debug = arguments.iter().any(|word| word == "--debug");
    let (profile, selection) = match is_debug {
        true => ("debug", &["--workspace", "--bins", "--tests"][..]),
        false => {
            ("release", &["--release", "--package", "hcp-agent", "--package", "hcp-benches"][..])
        }
    };
    cargo()
        .args(["build", "--quiet"])
        .args(selection)
        .arg("--target-dir")
        .arg(dirs::target())
        .run()?;
    let status =
        Command::new(dirs::target().join(profile).join("hcp-bench")).args(arguments).status()?;
    Ok(ExitCode::from(u8::from(!status.success())))
}
