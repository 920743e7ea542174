//! The shape of a compiled policy.
//!
//! A policy is one hash table that holds several tries. An edge is labelled with the bytes of a
//! name, in chunks, so a match is exact: there is no digest for a server to collide with.

use bytemuck::{Pod, Zeroable};

use crate::rights::flags;
use crate::{Permits, Rights};

/// A rule's position in its policy, from 1. Zero is no rule.
pub type RuleId = u16;

/// Bytes of a name in one key. A name ends with the first chunk that is not full.
pub const CHUNK: usize = 32;

/// Well-known nodes.
pub mod node {
    /// No rule lies this way.
    pub const NONE: u32 = 0;
    /// Absolute allows, spelled exactly. The root directory is its empty name.
    pub const ALLOWS: u32 = 4;
    /// Absolute denies, in lower case.
    pub const DENIES: u32 = 8;
    /// Denies by name, in lower case.
    pub const NAMES: u32 = 12;
    /// Denies by suffix, in lower case.
    pub const SUFFIXES: u32 = 16;
    pub const CONNECT: u32 = 20;
    pub const LISTEN: u32 = 24;
    /// The first node that is free for a policy's own use.
    pub const FIRST_FREE: u32 = 28;
    /// The distance between nodes, which leaves room for the two offsets below.
    pub const STRIDE: u32 = 4;
    /// Added to a directory's node: the files in it whose scratch siblings are granted.
    pub const SCRATCH: u32 = 1;
    /// Added to a directory's node: the stems for which `STEM.*` is granted.
    pub const DOTTED: u32 = 2;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    pub policy: u32,
    pub node: u32,
    /// A chunk of a name, little-endian and padded with zeros, or a network and a port.
    pub label: [u64; CHUNK / 8],
}

/// Who may lift a deny.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum DenyClass {
    /// hcp's own files. Only the sandbox's private directories lie inside.
    Sealed,
    /// The user's own deny. Nothing lifts it.
    User,
    /// Lifted by a grant of that path, or of one inside it.
    BuiltIn,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Denial {
    pub rule: RuleId,
    /// A rule that names something beneath this directory, which therefore must not move.
    pub shelters: RuleId,
    pub rights: Rights,
    /// Rights that are denied only here, and only if this is not a directory.
    pub file_rights: Rights,
}

flags! {
    /// Facts about a node.
    Marks {
        /// The sandbox's own directory: no built-in deny applies inside.
        PRIVATE = 1;
        /// Runtimes probe this and survive a refusal, so none is reported.
        QUIET = 1 << 1;
        /// An allow names something beneath this directory.
        INTERIOR = 1 << 2;
        /// This directory has `DOTTED` stems.
        DOTTED = 1 << 3;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    /// The node that this edge leads to.
    pub next: u32,
    /// Indexed by [`DenyClass`].
    pub denials: [Denial; 3],
    /// Allowed here and beneath.
    pub tree: Rights,
    /// Allowed here alone.
    pub own: Rights,
    /// The allows that give those, by [`Rights::lane`].
    pub rules: [RuleId; Rights::LANES],
    /// The rights on which the grant here lifts built-in denies.
    pub lifts: Rights,
    pub marks: Marks,
    pub padding: [u8; 2],
}

/// The part of a policy that is not looked up by name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// Bit N is set if a network rule has a prefix of N bits, of 128.
    pub prefix_lengths: [u64; 3],
    /// The distinct lengths of the suffix rules, ascending.
    pub suffix_lengths: [u8; 32],
    /// Tells this policy's keys from those of others in the same table.
    pub policy: u32,
    pub suffix_count: u8,
    pub permits: Permits,
    pub padding: [u8; 2],
}

const _: () = assert!(size_of::<Key>() == 40);
const _: () = assert!(size_of::<Entry>() == 36);
const _: () = assert!(size_of::<Header>() == 64);

/// Where a compiled policy is kept.
pub trait Tables: Copy {
    fn get(&self, key: &Key) -> Option<&Entry>;

    /// Calls `body` with 0, 1, … until it returns false, `times` times at most.
    ///
    /// All that `body` changes must be in `state`, which the hooks keep in a map: Linux 6.1 verifies
    /// a loop's body once, and would take a variable on the stack for a constant.
    #[inline(always)]
    fn repeat<S>(self, times: u32, state: &mut S, body: impl Fn(Self, &mut S, u32) -> bool) {
        for index in 0..times {
            if !body(self, state, index) {
                break;
            }
        }
    }
}
