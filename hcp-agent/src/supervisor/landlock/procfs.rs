//! What `/proc` says about a process.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;

use hcp_common::Relation;
use nix::Result;
use nix::errno::Errno;
use nix::fcntl::readlink;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::host::process::{children, field, numbered};

/// A bound on the climb to the keeper, in case ids are reused during it.
const GENERATIONS: usize = 1 << 16;

/// A file of `Name: value` lines.
pub struct Status(String);

impl Status {
    pub fn read(thread: i32) -> Result<Self> {
        Self::at(&format!("/proc/{thread}/status")).ok_or(Errno::ESRCH)
    }

    pub fn of_descriptor(thread: i32, descriptor: i32) -> Result<Self> {
        Self::at(&format!("/proc/{thread}/fdinfo/{descriptor}")).ok_or(Errno::EBADF)
    }

    fn at(path: &str) -> Option<Self> {
        let mut bytes = Vec::with_capacity(4096);
        // `take` spares the `stat` for a size that these files do not have.
        File::open(path).ok()?.take(u64::MAX).read_to_end(&mut bytes).ok()?;
        Some(Self(String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        field(&self.0, name)
    }

    pub fn number(&self, name: &str, radix: u32) -> Option<u64> {
        u64::from_str_radix(self.field(name)?, radix).ok()
    }

    pub fn id(&self, name: &str) -> Result<i32> {
        self.field(name).and_then(|id| id.parse().ok()).ok_or(Errno::ESRCH)
    }
}

/// A process as a sandbox sees it.
pub struct Peer {
    pub pid: i32,
    pub name: String,
    pub relation: Relation,
}

impl Peer {
    /// The process of a thread. It is the sandbox's own if it descends from the keeper, and is
    /// protected if it is any other keeper or supervisor, or descends from one.
    pub fn of(thread: i32, keeper: i32) -> Result<Self> {
        let status = Status::read(thread)?;
        let (pid, name) = (status.id("Tgid")?, status.field("Name").unwrap_or("").to_owned());
        let mut status = if pid == thread { status } else { Status::read(pid)? };
        let mut relation = Relation::Other;
        for _ in 0..GENERATIONS {
            if status.field("Name").map(str::as_bytes) == Relation::HCP_NAME.strip_suffix(b"\0") {
                relation = Relation::Protected;
            }
            status = match status.id("PPid")? {
                0 => return Ok(Self { pid, name, relation }),
                parent if parent == keeper => {
                    return Ok(Self { pid, name, relation: Relation::Own });
                }
                parent => match Status::read(parent) {
                    Ok(above) => above,
                    // With `hidepid`, the line ends at the first ancestor of another user.
                    Err(_) if kill(Pid::from_raw(parent), None) == Err(Errno::EPERM) => {
                        return Ok(Self { pid, name, relation });
                    }
                    // It has just died, and its children have a new parent.
                    Err(_) => Status::read(pid)?,
                },
            };
        }
        Ok(Self { pid, name, relation: Relation::Protected })
    }
}

pub fn all_processes() -> impl Iterator<Item = i32> {
    numbered("/proc")
}

pub fn descriptors(thread: i32) -> impl Iterator<Item = i32> {
    numbered(&format!("/proc/{thread}/fd"))
}

pub fn descriptor_path(thread: i32, descriptor: i32) -> String {
    format!("/proc/{thread}/fd/{descriptor}")
}

/// What a descriptor's link says: a path, or the likes of `socket:[7]`.
pub fn descriptor_link(thread: i32, descriptor: i32) -> Result<OsString> {
    readlink(descriptor_path(thread, descriptor).as_str()).map_err(|_| Errno::EBADF)
}

/// One live thread of each process beneath `keeper`. A leader that has exited shows no descriptors.
pub fn descendants(keeper: i32) -> Vec<i32> {
    let (mut pending, mut found) = (children(keeper), Vec::new());
    while let Some(pid) = pending.pop() {
        pending.extend(children(pid));
        found.extend(
            numbered(&format!("/proc/{pid}/task")).find(|&it| descriptors(it).next().is_some()),
        );
    }
    found
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn only_what_descends_from_the_keeper_is_its_own() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let (keeper, pid) = (std::process::id() as i32, child.id() as i32);
        assert_eq!(Peer::of(pid, keeper).unwrap().relation, Relation::Own);
        assert_ne!(Peer::of(keeper, keeper).unwrap().relation, Relation::Own);
        assert_ne!(Peer::of(keeper, pid).unwrap().relation, Relation::Own);
        assert!(descendants(keeper).contains(&pid));
        child.wait().unwrap();
        assert_eq!(Peer::of(pid, keeper).err(), Some(Errno::ESRCH));
    }
}
