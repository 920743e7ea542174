//! Runs the host's programs, with errors that say which one failed and why.

use std::env;
use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::sys;
pub use crate::sys::is_root;

/// Looks on `PATH`, then in the directories that Debian leaves off an ordinary user's `PATH`.
pub fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain(["/usr/sbin".into(), "/sbin".into()])
        .map(|dir| dir.join(program))
        .find(|candidate| candidate.is_file())
}

pub(crate) fn require(program: &str) -> Result<PathBuf> {
    find(program).with_context(|| format!("{program} is not installed: run `cargo xtask setup`"))
}

pub(crate) fn command(program: &str) -> Result<Command> {
    require(program).map(Command::new)
}

pub trait CommandExt {
    /// Runs with the caller's streams, and fails unless the program succeeds.
    fn run(&mut self) -> Result<()>;

    /// Returns what the program printed. Its stderr is shown only if it fails.
    fn read(&mut self) -> Result<String>;
}

impl CommandExt for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot start `{}`", line(self)))?;
        ensure!(status.success(), "`{}` failed ({status})", line(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stdin(Stdio::null()).output();
        let output = output.with_context(|| format!("cannot start `{}`", line(self)))?;
        ensure!(
            output.status.success(),
            "`{}` failed ({}):\n{}",
            line(self),
            output.status,
            String::from_utf8_lossy(&output.stderr).trim_end()
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// A child that outlives neither this value nor the thread that started it.
pub(crate) struct Daemon(Child);

impl Daemon {
    pub fn start(mut command: Command, log: &File) -> Result<Self> {
        sys::die_with_caller(&mut command);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
        command.spawn().map(Self).with_context(|| format!("cannot start `{}`", line(&command)))
    }

    pub fn has_exited(&mut self) -> Result<bool> {
        Ok(self.0.try_wait()?.is_some())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn line(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}
