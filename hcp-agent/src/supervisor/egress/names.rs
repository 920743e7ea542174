//! Resolving granted names, with the system's resolver.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hcp_common::{Endpoint, Modes, Reason, Verdict, limits};
use tokio::sync::OnceCell;

use super::{Egress, lock};
use crate::policy::hosts::canonical_name;
use crate::policy::live::Resolution;
use crate::policy::network::LOOPBACK;

/// Long enough for the queries of one lookup and the connection that follows to agree, and short
/// enough to follow a CDN that moves.
pub const LIFETIME: Duration = Duration::from_secs(2);
/// Behind a proxy the local resolver may not answer at all.
const PROXIED_WAIT: Duration = Duration::from_secs(2);
/// RFC 2544's range, which no real host has. It stands for names that only a proxy can resolve.
const STAND_INS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
/// Ungranted names from `/etc/hosts`, which may be a block list of a million.
const NAMED_FOR_THE_LOG: usize = 64;

type Lookup = Arc<OnceCell<Vec<IpAddr>>>;

#[derive(Default)]
pub struct Names {
    recent: Mutex<HashMap<String, (Instant, Lookup)>>,
    /// The names that have a stand-in, each at its offset, and the next offset to give out.
    stand_ins: Mutex<(Vec<String>, usize)>,
}

pub fn is_public(address: IpAddr) -> bool {
    Endpoint::from(SocketAddr::new(address, 0)).is_public()
}

impl Egress {
    /// The addresses to give the sandbox for a name, once the enforcer knows them. The name is
    /// checked first: a query that left the host would carry data out in it.
    pub(super) async fn resolve(&self, name: &str) -> Result<Vec<IpAddr>, Verdict> {
        let table = self.guard.table();
        let verdict = table.host(name, None);
        if !verdict.allows() {
            return Err(verdict);
        }
        let rules: Vec<_> = table.hosts().find(name, None).collect();
        let private = Verdict { reason: Reason::PrivateAddress, ..verdict };
        let ports = rules.iter().flat_map(|rule| rule.ports.numbers().to_vec());
        if self.proxies.carries(name, ports) {
            let needs_check = !rules.iter().all(|rule| rule.is_exact);
            let local = match needs_check {
                true => {
                    tokio::time::timeout(PROXIED_WAIT, self.lookup(name)).await.unwrap_or_default()
                }
                false => Vec::new(),
            };
            // Otherwise a resolver's first try in a search domain would hide the name that it meant.
            if needs_check && local.is_empty() && self.search.stem(name).is_some() {
                return Ok(local);
            }
            // What only the proxy can resolve is taken for public, unless its name says otherwise.
            let is_local = !name.contains('.') || name.ends_with(".localhost");
            let is_private = is_local || !local.iter().copied().all(is_public);
            let resolution =
                self.resolution(name, self.names.stand_in(name), is_private).ok_or(private)?;
            return Ok(self.announce(vec![resolution]).await);
        }
        let found = self.lookup(name).await;
        let usable =
            found.iter().filter_map(|&address| self.resolution(name, address, !is_public(address)));
        let usable: Vec<_> = usable.collect();
        if usable.is_empty() && !found.is_empty() {
            return Err(private);
        }
        Ok(self.announce(usable).await)
    }

    /// The ports on which a name may be reached at an address, if there are any.
    fn resolution(&self, name: &str, address: IpAddr, is_private: bool) -> Option<Resolution> {
        let table = self.guard.table();
        let rules = table.hosts().find(name, None).filter(|rule| rule.is_exact || !is_private);
        let mut ports: Vec<u16> = rules.flat_map(|rule| rule.ports.numbers().to_vec()).collect();
        ports.sort_unstable();
        ports.dedup();
        (!ports.is_empty()).then(|| Resolution { name: name.to_owned(), address, ports })
    }

    async fn announce(&self, resolutions: Vec<Resolution>) -> Vec<IpAddr> {
        let addresses = resolutions.iter().map(|it| it.address).collect();
        self.guard.resolved(resolutions).await;
        addresses
    }

    /// What the system's resolver says, in its order of preference.
    pub(super) async fn lookup(&self, name: &str) -> Vec<IpAddr> {
        let lookup = {
            let mut recent = lock(&self.names.recent);
            recent.retain(|_, (began, lookup)| {
                began.elapsed() < LIFETIME || Arc::strong_count(lookup) > 1
            });
            recent
                .entry(name.to_owned())
                .or_insert_with(|| (Instant::now(), Lookup::default()))
                .1
                .clone()
        };
        let ask = || async {
            let found = tokio::net::lookup_host((name, 0)).await.into_iter().flatten();
            found.map(|address| address.ip().to_canonical()).collect()
        };
        lookup.get_or_init(ask).await.clone()
    }

    /// Takes in `/etc/hosts`, from which the sandbox's libc answers without asking the stub.
    pub async fn read_hosts_file(&self) {
        let bytes = std::fs::read("/etc/hosts").unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let has_hosts = self.guard.table().header.modes.contains(Modes::HOSTS);
        let (mut resolutions, mut ungranted) = (Vec::new(), Vec::new());
        for line in text.lines().take_while(|_| has_hosts || text.len() < 1 << 16) {
            let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
            let Some(Ok(address)) = words.next().map(str::parse::<IpAddr>) else { continue };
            for name in words.filter(|_| !address.is_unspecified()).filter_map(canonical_name) {
                let granted = self.resolution(&name, address, !is_public(address));
                let is_telling = !LOOPBACK.contains(&address) && !name.starts_with("ip6-");
                if granted.is_none() && is_telling && ungranted.len() < NAMED_FOR_THE_LOG {
                    ungranted.push(Resolution { name, address, ports: Vec::new() });
                }
                resolutions.extend(granted);
            }
        }
        resolutions.truncate(limits::RESOLVED_ADDRESSES);
        // The oldest names are forgotten first, so the granted ones come last.
        self.guard.resolved([ungranted, resolutions].concat()).await;
    }
}

impl Names {
    fn stand_in(&self, name: &str) -> IpAddr {
        let (names, next) = &mut *lock(&self.stand_ins);
        let offset = names.iter().position(|it| it == name).unwrap_or_else(|| {
            let offset = std::mem::replace(next, (*next + 1) % limits::RESOLVED_ADDRESSES);
            names.resize(names.len().max(offset + 1), String::new());
            name.clone_into(&mut names[offset]);
            offset
        });
        Ipv4Addr::from_bits(STAND_INS.to_bits() + offset as u32).into()
    }

    pub fn is_stand_in(&self, address: IpAddr) -> bool {
        let IpAddr::V4(address) = address else { return false };
        (address.to_bits().wrapping_sub(STAND_INS.to_bits()) as usize)
            < lock(&self.stand_ins).0.len()
    }
}
