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
        ("ip", "iproute2"),
        ("socat", "socat"),
        ("node", "nodejs"),
        ("npm", "npm"),
    ])?;
    let has = |word| arguments.iter().any(|it| it == word);
    if has("attacks") {
        setup::programs(&[("rg", "ripgrep"), ("sqlite3", "sqlite3")])?;
    }
    let (profile, selection) = match has("--debug") {
        true => ("debug", "--workspace --bins --tests"),
        false => {
            ("release", "--release --package hcp-agent --package hcp-benches --package hcp-tests")
        }
    };
    let build = |more: &[&str]| {
        let mut command = cargo();
        command.args(["build", "--quiet", "--target-dir"]).arg(dirs::target());
        command.args(selection.split(' ').filter(|it| more.is_empty() || *it != "--tests"));
        command.args(more).run()
    };
    if has("invariants") {
        // It is moved away at once, so that nothing takes it for the real one.
        build(&["--features", "hcp-agent/ablation", "--bin", "hcp"])?;
        let built = dirs::target().join(profile).join("hcp");
        std::fs::rename(&built, built.with_file_name("hcp-ablation"))?;
    }
    build(&[])?;
    let status =
        Command::new(dirs::target().join(profile).join("hcp-bench")).args(arguments).status()?;
    Ok(ExitCode::from(u8::from(!status.success())))
}
