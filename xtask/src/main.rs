//! The project's chores: `cargo xtask --help` lists them.

mod bench;
mod ebpf;
mod lint;
mod setup;
mod test;
mod vm;

use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::Parser;
use hcp_vm::dirs;

/// Distinct from the usual statuses of a command run in the guest.
const CHORE_FAILED: u8 = 125;

/// The project's chores
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Measure hcp beside its peers
    Bench(bench::Options),
    /// Rebuild the committed BPF object
    Ebpf {
        /// Write nothing: lint hcp-ebpf, and fail unless the rebuilt object is the committed one
        #[arg(long)]
        check: bool,
    },
    /// Check formatting, lints, shell scripts and the BPF object
    Lint,
    /// Install what the virtual machines need
    Setup,
    /// Run the unit tests, and the black-box suite under each enforcer and kernel
    Test(test::Options),
    /// Run a command as root on a real kernel
    Vm(vm::Options),
}

fn main() -> ExitCode {
    run(Chore::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(CHORE_FAILED)
    })
}

fn run(chore: Chore) -> Result<ExitCode> {
    match chore {
        Chore::Bench(options) => return bench::run(options),
        Chore::Ebpf { check: false } => ebpf::update()?,
        Chore::Ebpf { check: true } => ebpf::check()?,
        Chore::Lint => lint::run()?,
        Chore::Setup => setup::vm()?,
        Chore::Test(options) => return test::run(options),
        Chore::Vm(options) => return vm::run(options),
    }
    Ok(ExitCode::SUCCESS)
}

/// Cargo, at the root of the checkout.
fn cargo() -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(dirs::checkout());
    // `cargo run` describes this crate in variables that some build scripts watch, so passing them
    // on would rebuild those crates whenever cargo is next run by hand.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
    command
}
