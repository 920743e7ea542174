//! What a rule can give, and what a process can try.

use bytemuck::{CheckedBitPattern, NoUninit};

/// Declares a set of one-byte flags that is plain data, so that it can live in a BPF map.
macro_rules! flags {
    ($(#[$doc:meta])* $name:ident { $($(#[$flag_doc:meta])* $flag:ident = $bits:expr;)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        #[repr(transparent)]
        pub struct $name(pub u8);

        impl $name {
            pub const NONE: Self = Self(0);
            $($(#[$flag_doc])* pub const $flag: Self = Self($bits);)*

            pub const fn with(self, other: Self) -> Self {
                Self(self.0 | other.0)
            }

            pub const fn without(self, other: Self) -> Self {
                Self(self.0 & !other.0)
            }

            pub const fn within(self, other: Self) -> Self {
                Self(self.0 & other.0)
            }

            pub const fn intersects(self, other: Self) -> bool {
                self.0 & other.0 != 0
            }

            pub const fn contains(self, other: Self) -> bool {
                self.0 & other.0 == other.0
            }

            pub const fn is_empty(self) -> bool {
                self.0 == 0
            }
        }
    };
}
pub(crate) use flags;

flags! {
    /// Rights on a path.
    Rights {
        /// Read a file, list or watch a directory.
        READ = 1;
        /// Open for writing, or truncate.
        WRITE = 1 << 1;
        /// Make anything but a directory.
        CREATE = 1 << 2;
        MKDIR = 1 << 3;
        REMOVE = 1 << 4;
        /// Change the mode, the owner, times or extended attributes.
        ATTRIBUTES = 1 << 5;
        EXEC = 1 << 6;
        /// Connect or send to a unix socket.
        CONNECT = 1 << 7;
        /// Every right that changes something.
        MODIFY = 0b0011_1110;
        /// What a process may do with a pipe, a `memfd` or a terminal of its own. It may not run one.
        ANONYMOUS = 0b0010_0011;
        ALL = u8::MAX;
    }
}

impl Rights {
    /// Rights come from four kinds of rule: `read`, `write`, `exec` and `connect`.
    pub const LANES: usize = 4;

    /// The kind of rule that is named when these rights are allowed.
    #[inline(always)]
    pub const fn lane(self) -> usize {
        if self.intersects(Self::CONNECT) {
            3
        } else if self.intersects(Self::EXEC) {
            2
        } else {
            self.intersects(Self::MODIFY) as usize
        }
    }

    /// The rights that `open` needs for these flags.
    ///
    /// Access mode 3 opens for ioctls alone, but the kernel asks for both permissions. `O_TRUNC`
    /// empties a file even when it is opened read-only.
    pub const fn to_open(flags: u32) -> Self {
        const O_TRUNC: u32 = 0o1000;
        let mode = match flags & 3 {
            0 => Self::READ,
            1 => Self::WRITE,
            _ => Self::READ.with(Self::WRITE),
        };
        if flags & O_TRUNC == 0 { mode } else { mode.with(Self::WRITE) }
    }
}

flags! {
    /// The permits that are not paths. Camera and sound are rules on device files.
    Permits {
        PROCESS = 1;
        BLUETOOTH = 1 << 1;
    }
}

/// What a process tried, as the audit log names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, CheckedBitPattern, NoUninit)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "lowercase"))]
#[repr(u8)]
pub enum Action {
    Read,
    /// Open for writing, truncate, or change attributes.
    Write,
    Create,
    Delete,
    Rename,
    Link,
    Exec,
    Connect,
    Listen,
    Socket,
    Signal,
    /// Trace a process, read its memory, or change its limits or priority.
    Ptrace,
}

impl Action {
    /// The action that an open which needs these rights is recorded as.
    pub const fn of_open(needs: Rights) -> Self {
        if needs.intersects(Rights::WRITE) { Self::Write } else { Self::Read }
    }
}
