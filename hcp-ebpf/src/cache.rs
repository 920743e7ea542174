//! Remembers allowed opens, and the cursors of the directories that they were in.
//!
//! Nothing is ever invalidated. An entry is found by a fingerprint of the path as it is now: of each
//! dentry up to the root, its address, the hash of its name and its sequence count, which every rename
//! raises. A rename, a mount or a reused dentry so gives another fingerprint, and so does the new salt
//! that comes with each change to the sandbox's policy or leases.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::helpers::generated::bpf_get_current_task_btf;
use aya_ebpf::macros::btf_map;
use hcp_common::kernel::{DENTRY_HASH, DENTRY_PARENT, DENTRY_SEQ, Front};
use hcp_common::{Kind, Mark, Rights, Tables};

use crate::job::Job;
use crate::kernel::{self, Address, Place, layout, load, negated};
use crate::maps::{Kernel, copy_words};
use crate::path::{self, Climb};

/// Names on the file's own mount, and steps above it, that a fingerprint covers. A deeper path is
/// walked each time.
const NEAR: usize = 24;
const FAR: usize = 16;
const OPEN_SLOTS: usize = 1 << 15;
const DIRECTORY_SLOTS: usize = 1 << 13;
const ODD: u64 = 0x9e37_79b9_7f4a_7c15;

/// Each slot is one word, so it is never seen half written.
#[btf_map]
static OPENS: Array<u64, OPEN_SLOTS> = Array::new();

#[derive(Clone, Copy)]
#[repr(C)]
struct Directory {
    /// The fingerprint mixed with `mark`, so that a slot which two CPUs wrote at once matches nothing.
    seal: u64,
    mark: Mark,
}

#[btf_map]
static DIRECTORIES: Array<Directory, DIRECTORY_SLOTS> = Array::new();

/// A sum over the names of a path, so that a file's is its directory's plus one term.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Fingerprint {
    /// Zero if the path cannot be cached.
    whole: u64,
    /// The term of the last name. Zero if the file is the root of a mount.
    last: u64,
    salt: u64,
}

/// Addresses are even and the salt is odd, so for one dentry no two hashes give the same term.
#[inline(always)]
fn term(negated_dentry: u64, hash: u64, seq: u64, salt: u64) -> u64 {
    (negated_dentry ^ salt).wrapping_mul(hash.wrapping_add(seq.wrapping_mul(salt)))
}

impl Fingerprint {
    pub const NONE: Self = Self { whole: 0, last: 0, salt: 0 };

    /// `file` must be the hook's own argument.
    #[inline(always)]
    pub fn of(file: Address, cgroup: u64, front: &Front) -> Self {
        // SAFETY: plain reads, in the opposite order to the agent's writes.
        let (salt, until, owner) = unsafe {
            let read = |field: &u64| core::ptr::read_volatile(field);
            (read(&front.salt), read(&front.cache_until), read(&front.cgroup))
        };
        if layout!(is_cacheable) == 0 || owner != cgroup || until != 0 && until <= Kernel.now() {
            return Self::NONE;
        }
        let path = file + layout!(file_path);
        let (mount, mut dentry) = (load!("u64", path, 0), load!("u64", path, 8));
        // SAFETY: the helper has no preconditions.
        let task = unsafe { bpf_get_current_task_btf() } as u64;
        let root = load!("u64", task + layout!(task_fs), 0) + layout!(fs_root);
        let (root_mount, root_dentry) = (load!("u64", root, 0), load!("u64", root, 8));
        let top = if mount == root_mount { root_dentry } else { load!("u64", mount, 0) };

        let name = |dentry: &mut u64| {
            let (own, hash) = (negated(*dentry), load!("u32", *dentry, DENTRY_HASH));
            let parent = load!("u64", *dentry, DENTRY_PARENT);
            // Read last: if it is what it was when the entry was made, so were the other two.
            let term = term(own, hash, load!("u32", *dentry, DENTRY_SEQ), salt);
            *dentry = parent;
            term
        };
        let last = if dentry == top { 0 } else { name(&mut dentry) };
        let mut whole = salt.wrapping_add(last);
        for _ in 1..NEAR {
            if dentry == top {
                break;
            }
            whole = whole.wrapping_add(name(&mut dentry));
        }
        if dentry != top {
            return Self::NONE;
        }
        if mount != root_mount {
            let mut sum = 0;
            // SAFETY: the pointer is to a live integer.
            if unsafe {
                hcp_above_mount(
                    negated(mount),
                    negated(root_mount),
                    negated(root_dentry),
                    salt,
                    &mut sum,
                )
            } == 0
            {
                return Self::NONE;
            }
            whole = whole.wrapping_add(sum);
        }
        Self { whole, last, salt }
    }

    #[inline(always)]
    pub fn is_same(&self, other: &Self) -> bool {
        self.whole == other.whole
    }

    /// Whether this sandbox has opened this path with these rights. Its labels were set then.
    #[inline(always)]
    pub fn was_allowed(&self, file: Address, needs: Rights) -> bool {
        // SAFETY: an aligned word of a map.
        self.whole != 0 && self.slot(file).is_some_and(|it| unsafe { *it } == self.with(needs))
    }

    #[inline(always)]
    fn with(&self, needs: Rights) -> u64 {
        self.whole.wrapping_add(u64::from(needs.0).wrapping_mul(self.salt))
    }

    /// Chosen by the dentry and not by the fingerprint, so that all 64 bits of that must match.
    #[inline(always)]
    fn slot(&self, file: Address) -> Option<*mut u64> {
        let dentry = negated(load!("u64", file + layout!(file_path), 8));
        OPENS.get_ptr_mut(index::<OPEN_SLOTS>(dentry ^ self.salt))
    }
}

#[inline(always)]
fn index<const SLOTS: usize>(key: u64) -> u32 {
    (key.wrapping_mul(ODD) >> (64 - SLOTS.ilog2())) as u32
}

/// The same pointer, of which the compiler knows nothing.
#[inline(always)]
fn opaque<T>(mut pointer: *mut T) -> *mut T {
    // SAFETY: it does nothing.
    unsafe { core::arch::asm!("/* {} */", inout(reg) pointer, options(nostack)) };
    pointer
}

/// Adds up the names from a mount to the task's root, and returns 1 if it got there. The pointers
/// come negated, since a function that is verified by itself takes none of the kernel's.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn hcp_above_mount(
    mount: u64,
    root_mount: u64,
    root_dentry: u64,
    salt: u64,
    sum: *mut u64,
) -> i32 {
    // SAFETY: the caller passes a live integer. The verifier wants the check for null all the same.
    let Some(sum) = (unsafe { opaque(sum).as_mut() }) else { return 0 };
    let of_vfsmount = |negated: u64| negated.wrapping_neg() - layout!(mount_vfsmount);
    let (mut mount, root_mount) = (of_vfsmount(mount), of_vfsmount(root_mount));
    let (mut dentry, mut top, mut weight) = (0, 0, 1u64);
    for _ in 0..FAR {
        if dentry == top {
            if mount == root_mount {
                return 1;
            }
            [mount, dentry] = kernel::read(mount + layout!(mount_parent));
            top = if mount == root_mount {
                root_dentry.wrapping_neg()
            } else {
                kernel::read(mount + layout!(mount_root))
            };
            // The same names on other mounts are another path.
            weight = weight.wrapping_mul(ODD);
            continue;
        }
        let head: [u64; DENTRY_HASH / 8 + 1] = kernel::read(dentry);
        let name = term(
            dentry.wrapping_neg(),
            head[DENTRY_HASH / 8] & 0xffff_ffff,
            head[0] >> (8 * DENTRY_SEQ),
            salt,
        );
        *sum = sum.wrapping_add(name.wrapping_mul(weight));
        dentry = head[DENTRY_PARENT / 8];
    }
    0
}

impl Job {
    /// Puts the cursor for an open file in `self.search`, from its directory's where that is known.
    /// Returns whether what it found is sure to be about the path of `self.print`.
    #[inline(always)]
    pub fn locate_cached(&mut self, place: Place, needs: Rights, kind: Kind) -> bool {
        let print = self.print;
        let directory = print.whole.wrapping_sub(print.last);
        if print.whole != 0 && print.last != 0 && self.recall(directory) {
            let head: [u64; DENTRY_HASH / 8 + 2] = kernel::read(place.dentry);
            let (hash, name) = (head[DENTRY_HASH / 8], head[DENTRY_HASH / 8 + 1]);
            let is_copied = path::step_into(self, place.dentry, name, (hash >> 32) as u32);
            let seq = kernel::read::<u32>(place.dentry + DENTRY_SEQ as u64);
            if is_copied
                && seq & 1 == 0
                && term(place.dentry.wrapping_neg(), hash & 0xffff_ffff, seq.into(), print.salt)
                    == print.last
            {
                self.search.settle(place, &self.walk.cursor);
                return true;
            }
        }
        self.locate(place, needs, kind);
        false
    }

    #[inline(always)]
    fn recall(&mut self, directory: u64) -> bool {
        let Some(slot) = DIRECTORIES.get(index::<DIRECTORY_SLOTS>(directory)) else { return false };
        copy_words(&slot.mark, &mut self.search.above);
        self.walk.rewind(&self.search.above);
        seal(directory, &self.search.above) == slot.seal
    }

    /// Keeps an allowed open, and the cursors of the file's directory and of the file if it is one.
    #[inline(always)]
    pub fn remember(&mut self, file: Address, was_walked: bool, needs: Rights, kind: Kind) {
        let print = self.print;
        if print.whole == 0 || self.search.climb != Climb::Rooted {
            return;
        }
        if let Some(slot) = print.slot(file) {
            // SAFETY: an aligned word of a map.
            unsafe { *slot = print.with(needs) };
        }
        if was_walked && print.last != 0 {
            store(print.whole.wrapping_sub(print.last), &self.search.above);
        }
        if kind == Kind::Directory {
            self.walk.mark(&mut self.search.above);
            store(print.whole, &self.search.above);
        }
    }
}

#[inline(always)]
fn store(directory: u64, mark: &Mark) {
    if let Some(slot) = DIRECTORIES.get_ptr_mut(index::<DIRECTORY_SLOTS>(directory)) {
        // SAFETY: a value of a map, which readers check against its seal.
        let slot = unsafe { &mut *slot };
        copy_words(mark, &mut slot.mark);
        slot.seal = seal(directory, mark);
    }
}

#[inline(always)]
fn seal(fingerprint: u64, mark: &Mark) -> u64 {
    mark.words().iter().fold(fingerprint, |seal, word| (seal ^ seal >> 32 ^ word).wrapping_mul(ODD))
}
