//! Verdicts on other processes.

use crate::{Action, Permits, Reason, Verdict};

/// What a process is to the sandbox that asks about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    /// It is in the same sandbox.
    Own,
    /// It is hcp itself, or in another sandbox.
    Protected,
    Other,
}

impl Relation {
    /// The name (`comm`) that every hcp process gives itself. An impostor outside a sandbox gains
    /// only protection by taking it.
    pub const HCP_NAME: [u8; 4] = *b"hcp\0";
}

/// May the sandbox signal a process, read its `/proc` entries, or do more to it?
#[inline(always)]
pub const fn process_verdict(permits: Permits, relation: Relation, action: Action) -> Verdict {
    match (relation, action) {
        (Relation::Own, _) => Verdict::ALLOW,
        (Relation::Protected, _) => Verdict::of(Reason::Protected),
        (Relation::Other, Action::Signal | Action::Read) => {
            match permits.contains(Permits::PROCESS) {
                true => Verdict::ALLOW,
                false => Verdict::of(Reason::MissingGrant),
            }
        }
        (Relation::Other, _) => Verdict::of(Reason::NeverGranted),
    }
}
