//! Serves the host's root to the guest through virtiofsd.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::sys;
use crate::tool::Daemon;

const STANDALONE: &str = "/usr/libexec/virtiofsd";
/// QEMU shipped its own, with other options, until 8.0.
const BUNDLED: &str = "/usr/lib/qemu/virtiofsd";

pub fn find_virtiofsd() -> Option<&'static Path> {
    [STANDALONE, BUNDLED].into_iter().map(Path::new).find(|path| path.exists())
}

/// Returns the daemon, and the connection to it that QEMU is to use.
pub fn serve(log: &File) -> Result<(Daemon, UnixStream)> {
    let program =
        find_virtiofsd().context("virtiofsd is not installed: run `cargo xtask setup`")?;

    // The socket's name is gone before the daemon starts, so nobody else can reach it.
    let dir = tempfile::tempdir()?;
    let listener = UnixListener::bind(dir.path().join("share"))?;
    let connection = UnixStream::connect(dir.path().join("share"))?;
    dir.close()?;

    let mut command = Command::new(program);
    command.arg(format!("--fd={}", listener.as_raw_fd()));
    sys::inherit(&mut command, listener.as_raw_fd());
    if program == STANDALONE {
        command.args(["--shared-dir=/", "--cache=always", "--announce-submounts"]);
        command.args(["--sandbox=none", "--log-level=warn"]);
    } else {
        ensure!(sys::is_root(), "{BUNDLED} works only for root: use sudo, or install {STANDALONE}");
        command.args(["-o", "source=/,cache=always,announce_submounts"]);
        command.args(["-o", "sandbox=chroot,log_level=warn"]);
    }
    // The guest mounts the share read-only, but its root could mount it again.
    if sys::is_root() {
        sys::make_mounts_read_only(&mut command);
    } else {
        command.arg("--readonly");
    }
    Ok((Daemon::start(command, log)?, connection))
}
