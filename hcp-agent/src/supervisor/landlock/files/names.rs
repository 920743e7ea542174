//! Making, moving and removing names.

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use hcp_common::{Action, Kind, Rights};
use nix::Result;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::sys::stat::{Mode, SFlag, mkdirat, mknodat};
use nix::unistd::{UnlinkatFlags, linkat, symlinkat, unlinkat};

use super::umask;
use crate::supervisor::landlock::call::{Call, Outcome, done};
use crate::supervisor::landlock::handle::File;
use crate::supervisor::landlock::judge::{self, Ask, Site};
use crate::supervisor::landlock::lookup::{At, Entry, Last};
use crate::supervisor::landlock::sys;

/// `rename` and `bind` can be given only names, not the files that were judged. This keeps the sandbox
/// from putting something else under a name meanwhile.
#[derive(Default)]
pub struct Names(RwLock<()>);

impl Names {
    pub fn add(&self) -> RwLockReadGuard<'_, ()> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn freeze(&self) -> RwLockWriteGuard<'_, ()> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Judges the creation of something at an entry.
pub fn require_new(call: &Call, entry: &Entry, kind: Kind) -> Result<()> {
    check_vacant(entry, kind)?;
    judge::require(call, Action::Create, &Site::new(entry, kind)?, Ask::Create).map(drop)
}

fn check_vacant(entry: &Entry, kind: Kind) -> Result<()> {
    match entry.file {
        Some(_) => Err(Errno::EEXIST),
        None if kind != Kind::Directory && entry.leaf.ends_with(b"/") => Err(Errno::ENOENT),
        None => Ok(()),
    }
}

fn create(call: &Call, at: At, kind: Kind, make: impl FnOnce(&Entry) -> Result<()>) -> Outcome {
    let entry = call.entry(at, Last::Name)?;
    require_new(call, &entry, kind)?;
    let _adding = call.sandbox.names.add();
    done(umask::apply(call, || make(&entry)))
}

pub fn make_directory(call: &Call, at: At, mode: i32) -> Outcome {
    let mode = Mode::from_bits_truncate(mode as u32);
    create(call, at, Kind::Directory, |new| mkdirat(&new.directory, &new.leaf[..], mode))
}

pub fn make_node(call: &Call, at: At, mode: i32, device: i32) -> Outcome {
    let format = SFlag::from_bits_retain(mode as u32 & libc::S_IFMT);
    let (mode, device) = (Mode::from_bits_truncate(mode as u32), u64::from(device as u32));
    create(call, at, Kind::File, |new| mknodat(&new.directory, &new.leaf[..], format, mode, device))
}

pub fn make_symlink(call: &Call, at: At) -> Outcome {
    let target = call.string(call.arguments[0])?;
    create(call, at, Kind::Symlink, |new| symlinkat(&target[..], &new.directory, &new.leaf[..]))
}

pub fn remove(call: &Call, at: At, flags: i32) -> Outcome {
    let how = match flags {
        0 => UnlinkatFlags::NoRemoveDir,
        libc::AT_REMOVEDIR => UnlinkatFlags::RemoveDir,
        _ => return Err(Errno::EINVAL),
    };
    let Entry { directory, leaf, file } = call.entry(at, Last::Name)?;
    let file = file.ok_or(Errno::ENOENT)?;
    if !is_dots(&leaf) {
        judge::require_use(call, Action::Delete, &file, Rights::REMOVE)?;
    }
    // NFS would rename a file that is still held, and leave it in the way.
    drop(file);
    done(unlinkat(&directory, &leaf[..], how))
}

pub fn link(call: &Call, from: At, to: At, flags: i32) -> Outcome {
    if flags & !(libc::AT_SYMLINK_FOLLOW | libc::AT_EMPTY_PATH) != 0 {
        return Err(Errno::EINVAL);
    }
    let keeps = if flags & libc::AT_SYMLINK_FOLLOW == 0 { libc::AT_SYMLINK_NOFOLLOW } else { 0 };
    let (file, to) = (call.file(from, flags | keeps)?, call.entry(to, Last::Name)?);
    check_vacant(&to, Kind::File)?;
    if sys::mount_id(&file.handle)? != sys::mount_id(&to.directory)? {
        return Err(Errno::EXDEV);
    }
    require_reparent(call, Action::Link, &file, &to)?;
    let (_adding, from) = (call.sandbox.names.add(), file.handle.pinned_path());
    done(linkat(AT_FDCWD, from.as_str(), &to.directory, &to.leaf[..], AtFlags::AT_SYMLINK_FOLLOW))
}

pub fn rename(call: &Call, from: At, to: At, flags: i32) -> Outcome {
    let flags = flags as u32;
    if flags & !(libc::RENAME_NOREPLACE | libc::RENAME_EXCHANGE) != 0 {
        // A whiteout would create something at the old name.
        return Err(Errno::EINVAL);
    }
    let _frozen = call.sandbox.names.freeze();
    let (from, to) = (call.entry(from, Last::Name)?, call.entry(to, Last::Name)?);
    if sys::mount_id(&from.directory)? != sys::mount_id(&to.directory)? {
        return Err(Errno::EXDEV);
    }
    if is_dots(&from.leaf) || is_dots(&to.leaf) {
        return Err(Errno::EBUSY);
    }
    let moved = from.file.as_ref().ok_or(Errno::ENOENT)?;
    let exchanged = match (&to.file, flags) {
        (Some(_), libc::RENAME_NOREPLACE) => return Err(Errno::EEXIST),
        (None, libc::RENAME_EXCHANGE) => return Err(Errno::ENOENT),
        (other, _) => other.as_ref().filter(|_| flags & libc::RENAME_EXCHANGE != 0),
    };
    require_reparent(call, Action::Rename, moved, &to)?;
    if let Some(other) = exchanged {
        require_reparent(call, Action::Rename, other, &from)?;
    }
    drop((from.file, to.file));
    done(sys::rename((&from.directory, &from.leaf), (&to.directory, &to.leaf), flags))
}

fn require_reparent(call: &Call, action: Action, file: &File, to: &Entry) -> Result<()> {
    let replaces_directory = to.file.as_ref().is_some_and(|it| it.kind() == Kind::Directory);
    let to = &Site::new(to, file.kind())?;
    judge::require(call, action, to, Ask::Arrive { replaces_directory })?;
    judge::require(
        call,
        action,
        &Site::of(file)?,
        Ask::Leave { to, moves: action == Action::Rename },
    )
    .map(drop)
}

/// The kernel refuses to remove or rename `.` and `..`.
fn is_dots(leaf: &[u8]) -> bool {
    matches!(leaf.split(|&byte| byte == b'/').next(), Some(b"." | b".."))
}
