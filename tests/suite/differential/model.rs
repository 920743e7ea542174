//! The rules as the documentation states them, on plain paths, with no thought for speed.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Read,
    /// The content or the attributes.
    Change,
    Create,
    Mkdir,
    Remove,
    Run,
}
use Right::*;

const MODIFY: [Right; 4] = [Change, Create, Mkdir, Remove];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Directory,
    Symlink,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Read,
    Write,
    Exec,
}

#[derive(Debug)]
pub struct Grant {
    pub verb: Verb,
    pub path: PathBuf,
    /// What was there at the start.
    pub found: Option<Kind>,
    /// The directories above it that were not.
    pub missing: Vec<PathBuf>,
}

#[derive(Debug, Default)]
pub struct Model {
    pub grants: Vec<Grant>,
    /// As typed: `/prefix`, `name`, `first/second` or `*suffix`.
    pub denies: Vec<String>,
    pub no_delete: bool,
}

/// The built-in denies that the generated names can meet.
const UNREADABLE: [&str; 2] = [".ssh", ".env"];
const UNWRITABLE: [&str; 2] = [".envrc", ".git/hooks"];

fn lower(path: impl AsRef<Path>) -> Vec<u8> {
    path.as_ref().as_os_str().as_bytes().to_ascii_lowercase()
}

/// Whether the pattern names this very path.
fn names(pattern: &str, path: &Path) -> bool {
    match pattern.strip_prefix('*') {
        Some(suffix) => lower(path).ends_with(&lower(suffix)),
        None if pattern.starts_with('/') => lower(path) == lower(pattern),
        None => lower(path).ends_with(&lower(format!("/{pattern}"))),
    }
}

/// Each file that this path is a scratch sibling of.
fn scratch_owners(path: &Path) -> Vec<PathBuf> {
    let name = path.file_name().unwrap_or_default().as_bytes();
    let is_ending = |rest: &[u8]| {
        [&b".lock"[..], b"-journal", b"-wal", b"-shm"].contains(&rest)
            || rest.strip_prefix(b".").is_some_and(|rest| rest.ends_with(b".tmp"))
    };
    let cuts = (1..name.len()).filter(|&cut| is_ending(&name[cut..]));
    cuts.map(|cut| path.with_file_name(std::ffi::OsStr::from_bytes(&name[..cut]))).collect()
}

impl Model {
    /// Whether a grant gives the right by naming this path, or the file that it is scratch for.
    fn is_named(&self, right: Right, path: &Path) -> bool {
        let owners = scratch_owners(path);
        self.grants.iter().any(|grant| {
            let has_scratch = grant.verb == Verb::Write && grant.found != Some(Kind::Directory);
            grant.path == path && self.gives(grant, right)
                || has_scratch && right != Run && owners.contains(&grant.path)
        })
    }

    fn gives(&self, grant: &Grant, right: Right) -> bool {
        match grant.verb {
            Verb::Read => right == Read,
            Verb::Exec => right == Read || right == Run,
            Verb::Write => right != Run && !(right == Remove && self.no_delete),
        }
    }

    /// Whether the right is granted for this path and all beneath it.
    fn is_in_tree(&self, right: Right, path: &Path) -> bool {
        let is_tree = |grant: &&Grant| grant.verb != Verb::Exec || grant.found != Some(Kind::File);
        let mut trees = self.grants.iter().filter(is_tree);
        trees.any(|grant| path.starts_with(&grant.path) && self.gives(grant, right))
    }

    fn is_granted(&self, right: Right, path: &Path) -> bool {
        let leads_to_grant =
            |it: &Grant| it.verb == Verb::Write && it.missing.iter().any(|up| up == path);
        self.is_in_tree(right, path)
            || self.is_named(right, path)
            || right == Remove && self.is_in_tree(Change, path) && !scratch_owners(path).is_empty()
            || right == Mkdir && self.grants.iter().any(leads_to_grant)
    }

    fn is_denied(&self, right: Right, path: &Path, kind: Kind) -> bool {
        let by_user = |above: &Path| self.denies.iter().any(|pattern| names(pattern, above));
        let built_in = |above: &Path| {
            let is_git_file = above == path && kind != Kind::Directory && names(".git", above);
            let is_unwritable = is_git_file || UNWRITABLE.iter().any(|it| names(it, above));
            UNREADABLE.iter().any(|it| names(it, above)) || is_unwritable && MODIFY.contains(&right)
        };
        // Going up, a grant that names a path lifts the built-in denies from there on.
        let mut unlifted = path.ancestors().take_while(|above| !self.is_named(right, above));
        path.ancestors().any(by_user) || unlifted.any(built_in)
    }

    pub fn may(&self, right: Right, path: &Path, kind: Kind) -> bool {
        self.is_granted(right, path) && !self.is_denied(right, path, kind)
    }

    /// Whether something beneath this path is denied because of this path's name.
    fn shelters(&self, path: &Path) -> bool {
        self.denies.iter().map(String::as_str).chain(UNWRITABLE).any(|pattern| {
            let mut above = Path::new(pattern).ancestors().skip(1).filter_map(Path::to_str);
            above.any(|start| !start.is_empty() && names(start, path))
        })
    }

    fn is_above_grant(&self, path: &Path) -> bool {
        self.grants.iter().any(|grant| grant.path.starts_with(path) && grant.path != path)
    }

    pub fn may_make(&self, path: &Path, kind: Kind) -> bool {
        let is_granted_path = self.grants.iter().any(|grant| grant.path == path);
        let misleads = self.shelters(path) || self.is_above_grant(path) || is_granted_path;
        self.may(if kind == Kind::Directory { Mkdir } else { Create }, path, kind)
            && !(kind == Kind::Symlink && misleads)
    }

    pub fn may_link(&self, from: &Path, to: &Path, kind: Kind) -> bool {
        let holds = |right, path| match kind {
            Kind::Directory => self.is_in_tree(right, path) && !self.is_denied(right, path, kind),
            _ => self.may(right, path, kind),
        };
        let gains = [Read, Change, Run].into_iter().any(|it| holds(it, to) && !holds(it, from));
        self.may_make(to, kind) && !gains
    }

    pub fn may_rename(&self, from: &Path, to: &Path, kind: Kind, replaced: Option<Kind>) -> bool {
        let misleads = self.shelters(from) || self.shelters(to) || self.is_above_grant(to);
        self.may(Remove, from, kind)
            && self.may_link(from, to, kind)
            && !(kind == Kind::Directory && misleads)
            && (replaced != Some(Kind::Directory) || self.may(Remove, to, kind))
    }
}
