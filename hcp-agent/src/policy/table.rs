//! Compiles a policy into the tables that `hcp-common` decides over.

use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use bytemuck::Zeroable;
use hcp_common::limits::{NAME_BYTES, PATH_BYTES, SUFFIX_BYTES};
use hcp_common::{
    CHUNK, Cursor, Denial, Endpoint, Entry, Header, Key, Marks, NetQuery, Permits, Rights, RuleId,
    Tables, Verdict, Walk, node,
};
use ipnet::IpNet;
use rustc_hash::FxHashMap;

use super::manifest::Permission;
use super::network::{Destination, LOOPBACK, Ports};
use super::pattern::{Pattern, names};
use super::right::Right;
use super::rule::{Allow, Deny, Effect, Origin, Policy, Scope};
use crate::problem::Problem;
use crate::text;

/// A compiled policy. Its keys name policy zero; the kernel's copy gets a number of its own.
#[derive(Clone, Debug, Default)]
pub struct Table {
    pub header: Header,
    pub entries: FxHashMap<Key, Entry>,
    free_node: u32,
}

impl Tables for &Table {
    fn get(&self, key: &Key) -> Option<&Entry> {
        self.entries.get(key)
    }
}

impl Table {
    pub fn compile(policy: &Policy) -> Result<Self, Problem> {
        let entries = FxHashMap::with_capacity_and_hasher(512, Default::default());
        let mut table = Self { header: Header::default(), entries, free_node: node::FIRST_FREE };
        for (index, rule) in policy.rules.iter().enumerate() {
            let id = RuleId::try_from(index + 1)
                .map_err(|_| Problem::new("this policy has too many rules"))?;
            if let Origin::Grant(right) = &rule.origin {
                table.add_right(id, right);
            }
            for effect in &rule.effects {
                check(effect)?;
                table.add_effect(id, effect);
            }
        }
        Ok(table)
    }

    /// A walk that stands at `path`, which must be absolute and have no symlink or `..` in it.
    pub fn walk(&self, path: &Path) -> Walk {
        let mut walk = Walk::zeroed();
        walk.header = self.header;
        walk.begin(self);
        names(path).for_each(|name| walk.push(self, name));
        walk
    }

    /// What the rules say about `path`. See [`Self::walk`].
    pub fn cursor(&self, path: &Path) -> Cursor {
        self.walk(path).cursor
    }

    pub fn connect(&self, to: SocketAddr) -> Verdict {
        NetQuery::default().connect(self, &self.header, to.into())
    }

    pub fn bind(&self, on: SocketAddr) -> Verdict {
        NetQuery::default().bind(self, &self.header, on.into())
    }

    pub fn listen(&self, on: SocketAddr) -> Verdict {
        NetQuery::default().listen(self, &self.header, on.into())
    }

    fn add_right(&mut self, id: RuleId, right: &Right) {
        let permits = &mut self.header.permits;
        match right {
            Right::Permit(Permission::SystemProcess) => *permits = permits.with(Permits::PROCESS),
            Right::Permit(Permission::NetworkBluetooth) => {
                *permits = permits.with(Permits::BLUETOOTH);
            }
            Right::Connect(Destination::Network(network, ports)) => {
                self.add_networks(id, node::CONNECT, &[*network], *ports);
            }
            Right::Connect(Destination::Localhost(ports)) => {
                self.add_networks(id, node::CONNECT, &LOOPBACK.map(IpNet::from), *ports);
            }
            Right::Listen(on) => self.add_networks(id, node::LISTEN, &on.networks(), on.ports),
            _ => {}
        }
    }

    fn add_networks(&mut self, id: RuleId, node: u32, networks: &[IpNet], ports: Ports) {
        for network in networks {
            let prefix = u32::from(128 - network.max_prefix_len() + network.prefix_len());
            self.header.prefix_lengths[prefix as usize / 64] |= 1 << (prefix % 64);
            for &port in ports.numbers() {
                let label = Endpoint::from(SocketAddr::new(network.addr(), port)).label(prefix);
                self.entries.entry(Key { policy: 0, node, label }).or_default().rules[0] = id;
            }
        }
    }

    fn add_effect(&mut self, id: RuleId, effect: &Effect) {
        match effect {
            Effect::Allow(allow) => drop(self.add_allow(id, allow)),
            Effect::Private(path) => {
                let rights = Rights::ALL.without(Rights::EXEC);
                let entry = self.add_allow(id, &Allow::new(path, Scope::Tree, rights));
                entry.marks = entry.marks.with(Marks::PRIVATE);
            }
            Effect::Quiet(pattern) => {
                let entry = self.add_pattern(pattern, |_| {});
                entry.marks = entry.marks.with(Marks::QUIET);
            }
            Effect::Deny(Deny { pattern, class, rights, files_only }) => {
                let class = *class as usize;
                let denial = match files_only {
                    true => Denial { rule: id, file_rights: *rights, ..Denial::default() },
                    false => Denial { rule: id, rights: *rights, ..Denial::default() },
                };
                let shelter = |above: &mut Entry| above.denials[class].shelters = id;
                self.add_pattern(pattern, shelter).denials[class].add(&denial);
            }
        }
    }

    fn add_allow(&mut self, id: RuleId, allow: &Allow) -> &mut Entry {
        let mut names: Vec<&[u8]> = [&b""[..]].into_iter().chain(names(&allow.path)).collect();
        let last = names.pop().unwrap_or_default();
        let mut directory = node::ALLOWS;
        for (depth, name) in names.iter().enumerate() {
            let entry = self.edge(directory, name);
            entry.marks = entry.marks.with(Marks::INTERIOR);
            if allow.scope == Scope::Dotted && depth + 1 == names.len() {
                entry.marks = entry.marks.with(Marks::DOTTED);
            }
            directory = entry.next;
        }
        let space = match allow.scope {
            Scope::Tree | Scope::Exact => 0,
            Scope::Scratch => node::SCRATCH,
            Scope::Dotted => node::DOTTED,
        };
        let entry = self.edge(directory + space, last);
        let given = if allow.scope == Scope::Tree { &mut entry.tree } else { &mut entry.own };
        *given = given.with(allow.rights);
        if allow.lifts {
            entry.lifts = entry.lifts.with(allow.rights);
        }
        for kind in [Rights::READ, Rights::MODIFY, Rights::EXEC, Rights::CONNECT] {
            if allow.rights.intersects(kind) {
                entry.rules[kind.lane()] = id;
            }
        }
        entry
    }

    /// The entry that a pattern ends in. `above` gets each directory that the pattern names.
    fn add_pattern(&mut self, pattern: &Pattern, above: impl Fn(&mut Entry)) -> &mut Entry {
        let (mut from, mut names): (u32, Vec<&[u8]>) = match pattern {
            Pattern::Prefix(path) => {
                (node::DENIES, [&b""[..]].into_iter().chain(names(path)).collect())
            }
            Pattern::Name(name) => (node::NAMES, vec![name.as_bytes()]),
            Pattern::Pair(first, second) => {
                (node::NAMES, vec![first.as_bytes(), second.as_bytes()])
            }
            Pattern::Suffix(suffix) => {
                self.add_suffix_length(suffix.len() as u8);
                (node::SUFFIXES, vec![suffix.as_bytes()])
            }
        };
        let last = names.pop().unwrap_or_default();
        for name in names {
            let entry = self.edge(from, &name.to_ascii_lowercase());
            above(entry);
            from = entry.next;
        }
        self.edge(from, &last.to_ascii_lowercase())
    }

    fn add_suffix_length(&mut self, length: u8) {
        let Header { suffix_lengths, suffix_count, .. } = &mut self.header;
        if let Err(at) = suffix_lengths[..usize::from(*suffix_count)].binary_search(&length) {
            suffix_lengths.copy_within(at..usize::from(*suffix_count), at + 1);
            suffix_lengths[at] = length;
            *suffix_count += 1;
        }
    }

    /// The entry for `name` under a node, made if it is new.
    fn edge(&mut self, mut from: u32, name: &[u8]) -> &mut Entry {
        let (full, rest) = name.as_chunks::<CHUNK>();
        for chunk in full {
            from = self.chunk(from, chunk).next;
        }
        self.chunk(from, rest)
    }

    fn chunk(&mut self, node: u32, bytes: &[u8]) -> &mut Entry {
        let mut padded = [0; CHUNK];
        padded[..bytes.len()].copy_from_slice(bytes);
        let label = bytemuck::cast::<_, [[u8; 8]; CHUNK / 8]>(padded).map(u64::from_le_bytes);
        self.entries.entry(Key { policy: 0, node, label }).or_insert_with(|| {
            let next = self.free_node;
            self.free_node += node::STRIDE;
            Entry { next, ..Entry::default() }
        })
    }
}

/// Refuses what the tables cannot hold. Policies reach the agent from any user.
fn check(effect: &Effect) -> Result<(), Problem> {
    let is_name = |name: &[u8]| (1..=NAME_BYTES).contains(&name.len()) && !name.contains(&0);
    let is_path = |path: &Path| {
        path.is_absolute()
            && path.as_os_str().as_bytes().len() <= PATH_BYTES
            && !path.components().any(|component| component == Component::ParentDir)
            && names(path).all(is_name)
    };
    let is_valid = match effect {
        Effect::Allow(Allow { path, .. }) | Effect::Private(path) => is_path(path),
        Effect::Deny(Deny { pattern, .. }) | Effect::Quiet(pattern) => match pattern {
            Pattern::Prefix(path) => is_path(path),
            Pattern::Name(name) => is_name(name.as_bytes()),
            Pattern::Pair(first, second) => is_name(first.as_bytes()) && is_name(second.as_bytes()),
            Pattern::Suffix(suffix) => is_name(suffix.as_bytes()) && suffix.len() <= SUFFIX_BYTES,
        },
    };
    let cause = || format!("the rule `{}` is past a limit", text::printable(&effect.to_string()));
    is_valid.then_some(()).ok_or_else(|| Problem::new(cause()).help("use a shorter path"))
}

#[cfg(test)]
mod tests;
