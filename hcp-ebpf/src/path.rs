//! From a dentry to its names: climb to the root, then walk down through the rules.

use hcp_common::limits::{NAME_BYTES, PATH_DEPTH};
use hcp_common::{Cursor, Kind, Mark, Reason, Rights};

use crate::job::{Job, repeat};
use crate::kernel::{self, Address, Place, layout, masked, member};
use crate::maps::{Kernel, copy_words};

/// Mounts of one filesystem to try.
const MOUNTS: u32 = 1 << 14;
/// Climbs to repeat when a rename gets in the way. A sandbox can rename for ever, and must not keep a
/// CPU in the kernel by that.
const RETRIES: u32 = 64;
/// `MNT_NS_INTERNAL`: the namespace of the kernel's own mounts, and of an overlay's layers.
const INTERNAL: Address = -22i64 as Address;
const S_CASEFOLD: u32 = 1 << 15;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Climb {
    Climbing,
    Rooted,
    /// A pipe, a socket, a `memfd` and the like, or a layer that an overlay opens for itself.
    Anonymous,
    Unreachable,
    Renamed,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Link {
    pub dentry: Address,
    seq: u64,
}

#[repr(C)]
pub struct Search {
    pub place: Place,
    root: Place,
    /// The mount that is being tried.
    mount: Address,
    /// The mount whose verdict stands, for the report.
    judged: Address,
    at: Place,
    at_mount_root: Address,
    pub climb: Climb,
    /// The names climbed past, nearest first.
    pub depth: u32,
    retries: u32,
    needs: Rights,
    kind: Kind,
    pub cursor: Cursor,
    /// The walk as it stood before its last step.
    pub above: Mark,
    pub chain: [Link; PATH_DEPTH],
}

impl Job {
    /// What the rules say about a place.
    ///
    /// A place with no mount has as many names as its filesystem has mounts. The process could have
    /// used any of them, so the first that gives `needs` is taken.
    #[inline(always)]
    pub fn locate(&mut self, place: Place, needs: Rights, kind: Kind) -> &mut Cursor {
        self.search.place = place;
        self.search.needs = needs;
        self.search.kind = kind;
        hcp_locate(self.index);
        &mut self.search.cursor
    }

    /// Fills the chain again for the place last located, so that it can be spelled.
    #[inline(always)]
    pub fn retrace(&mut self) {
        self.search.root = task_root();
        self.search.mount = self.search.judged;
        climb(self);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn hcp_locate(index: u32) -> i32 {
    let Some(job) = Job::at(index) else { return 0 };
    let search = &mut job.search;
    search.root = task_root();
    search.mount = search.place.mount;
    if search.mount == 0 {
        search.mount = next_mount(search, mounts_of(search));
    }
    search.judged = search.mount;
    search.cursor = Cursor::default();
    search.cursor.spoil(Reason::NoPath);

    search.retries = 0;
    repeat(MOUNTS, job, |job, _| {
        climb(job);
        if job.search.climb == Climb::Rooted {
            descend(job);
        }
        let search = &mut job.search;
        match search.climb {
            Climb::Renamed => {
                search.cursor.spoil(Reason::Undecided);
                search.retries += 1;
                return search.retries < RETRIES;
            }
            Climb::Unreachable => {}
            Climb::Climbing => search.cursor.spoil(Reason::PathTooLong),
            Climb::Anonymous => {
                search.cursor = Cursor::default();
                search.cursor.adopt(Rights::ANONYMOUS);
                return false;
            }
            Climb::Rooted => {
                copy_words(&job.walk.cursor, &mut search.cursor);
                search.judged = search.mount;
            }
        }
        if search.place.mount != 0 || search.cursor.may(search.needs, search.kind).allows() {
            return false;
        }
        search.mount = next_mount(search, search.mount + layout!(mount_next));
        search.mount != 0
    });
    0
}

#[inline(always)]
fn task_root() -> Place {
    Place::at(member!(kernel::current(), task_fs) + layout!(fs_root))
}

#[inline(always)]
fn mounts_of(search: &Search) -> Address {
    member!(search.place.dentry, dentry_sb) + layout!(sb_mounts)
}

/// The mount that the link at `link` leads to, or zero at the end of the superblock's list.
#[inline(always)]
fn next_mount(search: &Search, link: Address) -> Address {
    match kernel::read::<Address>(link) {
        next if next == 0 || next == mounts_of(search) => 0,
        next => next - layout!(mount_next_bias),
    }
}

/// Records each dentry up to the task's root, with its sequence count.
#[inline(always)]
fn climb(job: &mut Job) {
    let search = &mut job.search;
    search.at = Place { mount: search.mount, dentry: search.place.dentry };
    search.at_mount_root = member!(search.mount, mount_root);
    search.depth = 0;
    search.climb = Climb::Climbing;
    if member!(search.mount, mount_namespace) == INTERNAL {
        let dentry = search.at.dentry;
        let is_nameless =
            dentry != search.at_mount_root && member!(dentry, dentry_parent) == dentry;
        let is_layer = search.place.mount != 0 && kernel::is_stacked_access();
        search.climb = if is_nameless || is_layer { Climb::Anonymous } else { Climb::Unreachable };
        return;
    }
    repeat(4 * PATH_DEPTH as u32, job, |job, _| {
        let search = &mut job.search;
        let Place { mount, dentry } = search.at;
        if search.at == search.root {
            search.climb = Climb::Rooted;
            return false;
        }
        if dentry == search.at_mount_root {
            let parent = member!(mount, mount_parent);
            search.at = Place { mount: parent, dentry: member!(mount, mount_point) };
            search.at_mount_root = member!(parent, mount_root);
            if parent == mount {
                search.climb = Climb::Unreachable;
            }
            return parent != mount;
        }
        let seq = member!(dentry, dentry_seq: u32).into();
        search.at.dentry = member!(dentry, dentry_parent);
        if search.depth >= PATH_DEPTH as u32 {
            return false;
        }
        search.chain[masked::<511>(search.depth) as usize] = Link { dentry, seq };
        search.depth += 1;
        if search.at.dentry == dentry {
            search.climb = Climb::Unreachable;
        }
        search.at.dentry != dentry
    });
}

/// Steps through the chain from the root.
///
/// Each count is read again after its name. If none moved, then at the moment that the climb ended
/// every dentry had the parent and the name that were read, so this was the file's real path.
#[inline(always)]
fn descend(job: &mut Job) {
    job.walk.reset();
    hcp_step(job.index, 0);
    repeat(job.search.depth, job, |job, done| {
        let Link { dentry, seq } = job.search.link(done);
        if done + 1 == job.search.depth {
            job.walk.mark(&mut job.search.above);
        }
        let length = member!(dentry, dentry_name_length: u32);
        let is_copied = step_into(job, dentry, member!(dentry, dentry_name), length);
        if !is_copied || seq & 1 != 0 || u64::from(member!(dentry, dentry_seq: u32)) != seq {
            job.search.climb = Climb::Renamed;
            return false;
        }
        true
    });
}

/// Steps into a dentry's name, and says whether that could be read.
#[inline(always)]
pub fn step_into(job: &mut Job, dentry: Address, name: Address, length: u32) -> bool {
    let is_copied = kernel::copy(&mut job.walk.name, masked::<{ NAME_BYTES as u32 }>(length), name);
    if hcp_step(job.index, length) != 0 {
        let directory = member!(member!(dentry, dentry_parent), dentry_inode);
        if member!(directory, inode_flags: u32) & S_CASEFOLD != 0 {
            job.walk.cursor.spoil(Reason::AmbiguousName);
        }
    }
    is_copied
}

/// Takes one step, and returns 1 if the name is not ASCII.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn hcp_step(index: u32, length: u32) -> i32 {
    let Some(job) = Job::at(index) else { return 0 };
    job.walk.step(Kernel, length);
    i32::from(!job.walk.name_is_ascii(Kernel))
}

impl Search {
    /// Records a cursor that was reached with no climb.
    #[inline(always)]
    pub fn settle(&mut self, place: Place, cursor: &Cursor) {
        (self.place, self.judged, self.climb) = (place, place.mount, Climb::Rooted);
        copy_words(cursor, &mut self.cursor);
    }

    /// The link that is `steps` below the top of the chain.
    #[inline(always)]
    pub fn link(&self, steps: u32) -> Link {
        self.chain[masked::<511>(self.depth.wrapping_sub(steps + 1)) as usize]
    }
}

const _: () = assert!(PATH_DEPTH == 512);
