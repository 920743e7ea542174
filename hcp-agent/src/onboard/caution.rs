//! What hcp never proposes. A proposal comes from a stranger's manifest, a project's config or a
//! server's own behaviour, and once accepted it counts as the user's grant.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hcp_common::{Kind, Rights};

use crate::host::locations::Locations;
use crate::policy::builtin;
use crate::policy::network::Destination;
use crate::policy::right::Right;
use crate::policy::rule::Policy;
use crate::policy::table::Table;
use crate::supervisor::resolve::canonical;

/// Directories that hold the files of many programs or users. Those directly under `/` do too.
const SHARED: [&str; 9] = [
    "/var/tmp",
    "/var/lib",
    "/var/log",
    "/var/cache",
    "/dev/shm",
    "/run/user",
    "/usr/bin",
    "/usr/sbin",
    "/usr/local/bin",
];
const SHARED_IN_HOME: [&str; 4] = [".config", ".cache", ".local/share", ".local/state"];

pub struct Caution {
    denies: Table,
    broad: Vec<PathBuf>,
}

impl Caution {
    pub fn new(locations: &Locations) -> Result<Self> {
        let mut homes = locations.homes();
        homes.extend(locations.homes().iter().filter_map(|home| canonical(home).ok()));
        homes.dedup();
        let mut policy = Policy::default();
        builtin::add_denies(&mut policy, &homes);
        for path in locations.sealed(&homes) {
            builtin::seal(&mut policy, &canonical(&path)?, Rights::ALL);
        }
        let in_homes = homes.iter().flat_map(|home| SHARED_IN_HOME.map(|below| home.join(below)));
        let broad = in_homes.chain(SHARED.map(PathBuf::from)).collect();
        Ok(Self { denies: Table::compile(&policy)?, broad })
    }

    /// Whether a directory is a home or a shared one, or lies above one.
    pub fn is_broad(&self, path: &Path) -> bool {
        path.components().count() <= 2
            || path.parent() == Some(Path::new("/home"))
            || self.broad.iter().any(|broad| broad.starts_with(path))
    }

    /// Whether granting this would lift a built-in deny, by its name or by where that leads.
    pub fn lifts_a_deny(&self, right: &Right) -> bool {
        let (typed, needs) = match right {
            Right::Read(path) | Right::Exec(path) if path.is_absolute() => (path, Rights::READ),
            Right::Write(path) => (path, Rights::WRITE),
            Right::Connect(Destination::Unix(path)) => (path, Rights::CONNECT),
            _ => return false,
        };
        let kind = if typed.is_dir() { Kind::Directory } else { Kind::File };
        let is_denied = |path: &Path| !self.denies.cursor(path).denial(needs, kind).allows();
        is_denied(typed) || canonical(typed).map_or(true, |path| is_denied(&path))
    }

    /// Why a right must be typed by the user, if it must.
    pub fn objection(&self, right: &Right) -> Option<&'static str> {
        let is_broad = |path| canonical(path).is_ok_and(|path| self.is_broad(&path));
        match right {
            _ if self.lifts_a_deny(right) => Some("a built-in deny covers it"),
            Right::Read(path) | Right::Write(path) | Right::Exec(path)
                if path.is_absolute() && is_broad(path) =>
            {
                Some("it is a home or a shared directory")
            }
            Right::Connect(Destination::Unix(_)) => {
                Some("a socket can be a way out of the sandbox")
            }
            Right::Connect(Destination::Network(network, _)) => match network {
                _ if network.prefix_len() < network.max_prefix_len() => {
                    Some("it is a whole network")
                }
                ipnet::IpNet::V4(it) if it.addr().is_link_local() => Some(LINK_LOCAL),
                ipnet::IpNet::V6(it) if it.addr().is_unicast_link_local() => Some(LINK_LOCAL),
                _ => None,
            },
            _ => None,
        }
    }
}

const LINK_LOCAL: &str = "a link-local address may hand out this machine's credentials";
