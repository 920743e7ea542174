//! inotify. A watch on a directory tells the names in it, so it needs the right to read.
//!
//! All instances share one inode. To know one again, the broker has it watch a `memfd` of its own,
//! which shows in the descriptor's `fdinfo` and never has an event.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use hcp_common::{Action, Rights};
use nix::Result;
use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::fstat;

use crate::supervisor::landlock::call::{Call, Outcome};
use crate::supervisor::landlock::handle::pinned_path;
use crate::supervisor::landlock::held::Held;
use crate::supervisor::landlock::listener::Answer;
use crate::supervisor::landlock::lookup::Last;
use crate::supervisor::landlock::procfs::{self, Status};
use crate::supervisor::landlock::{judge, lock};

pub struct Watchers {
    held: Held<Arc<Watcher>>,
    /// The tag behind each thread's descriptor. `fdinfo` lists every watch, so it is slow to ask often.
    known: Mutex<HashMap<(i32, i32), u64>>,
}

struct Watcher {
    inotify: Inotify,
    _tag: OwnedFd,
}

impl Default for Watchers {
    fn default() -> Self {
        Self { held: Held::new(tag_of), known: Mutex::default() }
    }
}

impl Watchers {
    fn find(&self, thread: i32, descriptor: i32) -> Result<Arc<Watcher>> {
        check_is_inotify(thread, descriptor)?;
        let known = lock(&self.known).get(&(thread, descriptor)).copied();
        let tag = known.or_else(|| tag_of(thread, descriptor)).ok_or(Errno::EINVAL)?;
        lock(&self.known).insert((thread, descriptor), tag);
        self.held.get(tag).ok_or(Errno::EINVAL)
    }
}

fn check_is_inotify(thread: i32, descriptor: i32) -> Result<()> {
    let link = procfs::descriptor_link(thread, descriptor)?;
    if link == "anon_inode:inotify" { Ok(()) } else { Err(Errno::EINVAL) }
}

fn tag_of(thread: i32, descriptor: i32) -> Option<u64> {
    check_is_inotify(thread, descriptor).ok()?;
    let status = Status::of_descriptor(thread, descriptor).ok()?;
    let (_, rest) = status.text().split_once("\ninotify wd:1 ino:")?;
    u64::from_str_radix(rest.split(' ').next()?, 16).ok()
}

pub fn create(call: &Call, flags: i32) -> Outcome {
    let Watchers { held, known } = &call.sandbox.watchers;
    // A user may have only 128 instances.
    held.reclaim(call.sandbox.keeper);
    let flags = InitFlags::from_bits(flags).ok_or(Errno::EINVAL)?;
    let inotify = Inotify::init(flags | InitFlags::IN_CLOEXEC)?;
    let tag = memfd_create("tag", MFdFlags::MFD_CLOEXEC)?;
    inotify.add_watch(pinned_path(&tag).as_str(), AddWatchFlags::IN_MOVE_SELF)?;
    let (key, number) =
        (fstat(&tag)?.st_ino, call.install(&inotify, flags.contains(InitFlags::IN_CLOEXEC))?);
    held.insert(key, Arc::new(Watcher { inotify, _tag: tag }), (call.thread, number));
    lock(known).clear();
    Ok(Answer::Return(number.into()))
}

pub fn add(call: &Call) -> Outcome {
    let watcher = call.sandbox.watchers.find(call.thread, call.int(0))?;
    let mask = AddWatchFlags::from_bits_retain(call.int(2) as u32);
    let last = Last::follow_if(!mask.contains(AddWatchFlags::IN_DONT_FOLLOW));
    let file = call.entry(call.path(1), last)?.existing()?;
    judge::require_use(call, Action::Read, &file, Rights::READ)?;
    let (path, mask) = (file.handle.pinned_path(), mask.difference(AddWatchFlags::IN_DONT_FOLLOW));
    Ok(Answer::Return(watcher.inotify.add_watch(path.as_str(), mask)?.as_raw().into()))
}
