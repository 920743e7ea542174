//! Which terminals are a process's own.

use std::path::{Path, PathBuf};

use nix::Result;
use nix::errno::Errno;
use nix::sys::stat::{major, makedev, minor, stat};

use super::handle::File;
use super::procfs::{self, Status};
use crate::host::process::Stat;

const CONTROLLING: u64 = makedev(5, 0);
const MASTER: u64 = makedev(5, 2);
const SLAVE_MAJOR: u64 = 136;

/// Whether a thread holds the master of the pseudo-terminal at `slave`. The user's other terminals are
/// in the same directory, so no rule on names could tell them apart.
pub fn holds_master(thread: i32, slave: &Path) -> bool {
    let Some(index) = slave.strip_prefix("/dev/pts").ok().and_then(Path::to_str) else {
        return false;
    };
    procfs::descriptors(thread).any(|number| {
        let file = stat(procfs::descriptor_path(thread, number).as_str());
        file.is_ok_and(|file| file.st_rdev == MASTER)
            && Status::of_descriptor(thread, number)
                .is_ok_and(|it| it.field("tty-index") == Some(index))
    })
}

/// If `file` is `/dev/tty` and means another terminal to the thread than to the broker, that one.
pub fn redirect(thread: i32, file: &File) -> Result<Option<PathBuf>> {
    if !file.is(libc::S_IFCHR) || file.stat.st_rdev != CONTROLLING {
        return Ok(None);
    }
    let terminal = |pid| Stat::read(pid).map(|stat| stat.terminal).map_err(|_| Errno::ENXIO);
    match terminal(thread)? {
        device if device == terminal(std::process::id() as i32)? => Ok(None),
        device if major(device) == SLAVE_MAJOR => {
            Ok(Some(format!("/dev/pts/{}", minor(device)).into()))
        }
        _ => Err(Errno::ENXIO),
    }
}
