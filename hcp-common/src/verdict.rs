//! The answer to one question.

use bytemuck::{CheckedBitPattern, NoUninit};

use crate::RuleId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, CheckedBitPattern, NoUninit)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "SCREAMING_SNAKE_CASE"))]
#[repr(u16)]
pub enum Reason {
    GrantMatched,
    MissingGrant,
    GrantExpired,
    /// Granted, but no call in flight names it.
    NotLeased,
    /// Not granted, but runtimes try it and carry on.
    HarmlessProbe,
    /// A `deny` of the user's.
    DenyRule,
    BuiltInDeny,
    /// hcp's own files, sockets or processes, another sandbox, or a cgroup.
    Protected,
    /// The path is writable, but `no-delete` is set.
    NoDelete,
    /// The new name would have a right that the old one lacks.
    WouldGainRight,
    /// A symlink here would redirect a grant at the next start.
    WouldRedirectGrant,
    /// A name that a case-folding directory may treat as a denied one.
    AmbiguousName,
    /// A host that is granted only by a wildcard has no public address.
    PrivateAddress,
    /// What was sent does not say which host it is for.
    UnnamedHost,
    PathTooLong,
    /// The file has no name under the sandbox's root.
    NoPath,
    /// No right gives this.
    NeverGranted,
    /// The enforcer could not tell what was asked for.
    Undecided,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, CheckedBitPattern, NoUninit)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[repr(C, align(4))]
#[must_use]
pub struct Verdict {
    pub reason: Reason,
    /// The rule that decided, if one did.
    pub rule: RuleId,
}

impl Verdict {
    pub const ALLOW: Self = Self::of(Reason::GrantMatched);

    pub const fn of(reason: Reason) -> Self {
        Self { reason, rule: 0 }
    }

    pub const fn allows(self) -> bool {
        matches!(self.reason, Reason::GrantMatched)
    }

    /// Whether the audit log gets an entry.
    pub const fn is_reported(self) -> bool {
        !matches!(self.reason, Reason::GrantMatched | Reason::HarmlessProbe)
    }

    /// Whether the call fails with `EXDEV`, on which `mv` and its kin copy instead, and not `EACCES`.
    pub const fn suggests_copy(self) -> bool {
        matches!(self.reason, Reason::WouldGainRight)
    }

    /// This verdict if it refuses, else the next.
    #[inline(always)]
    pub fn and(self, next: impl FnOnce() -> Self) -> Self {
        if self.allows() { next() } else { self }
    }
}
