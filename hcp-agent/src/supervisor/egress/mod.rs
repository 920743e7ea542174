//! Hosts by name: the DNS stub and the relay.
//!
//! The sandbox's DNS comes to the stub, which resolves granted names only. The enforcer learns each
//! address that it gives out, and sends connections to those here. The relay checks which host the
//! bytes are for, since many names can share one address.

mod dns;
mod http;
mod inspect;
mod names;
mod proxy;
mod relay;
mod search;
mod tls;

use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::sync::{Arc, LazyLock, Mutex};

use anyhow::Result;
use hcp_common::kernel::Doors;
use hcp_common::{Action, Verdict};

use self::names::Names;
use self::proxy::Proxies;
use self::search::Search;
use super::guard::Guard;
use super::lock;
use crate::policy::network::LOOPBACK;
use crate::wire::denial::{Denial, Resource};
use crate::wire::{Enforcer, Own, Reply};

pub struct Egress {
    pub doors: Doors,
    guard: Arc<Guard>,
    names: Names,
    proxies: Proxies,
    search: LazyLock<Search>,
    /// The connections that the broker has sent here: where each was meant to go, by its source.
    expected: Mutex<HashMap<SocketAddr, SocketAddr>>,
}

impl Egress {
    /// Opens the doors. A host with no IPv6 gets only the IPv4 ones.
    pub async fn open(guard: Arc<Guard>) -> Result<Arc<Self>> {
        let streams = LOOPBACK.map(|ip| TcpListener::bind((ip, 0)).ok());
        let datagrams = LOOPBACK.map(|ip| UdpSocket::bind((ip, 0)).ok());
        let port = |bound: Option<io::Result<SocketAddr>>| {
            bound.and_then(Result::ok).map_or(0, |it| it.port())
        };
        let doors = Doors {
            stream: streams.each_ref().map(|it| port(it.as_ref().map(TcpListener::local_addr))),
            datagram: datagrams.each_ref().map(|it| port(it.as_ref().map(UdpSocket::local_addr))),
        };
        let proxies = Proxies::from_environment();
        let egress = Arc::new(Self {
            doors,
            guard,
            names: Names::default(),
            proxies,
            search: LazyLock::new(Search::of_this_host),
            expected: Mutex::default(),
        });
        for listener in streams.into_iter().flatten() {
            listener.set_nonblocking(true)?;
            tokio::spawn(relay::serve(egress.clone(), listener.try_into()?));
        }
        for socket in datagrams.into_iter().flatten() {
            socket.set_nonblocking(true)?;
            tokio::spawn(dns::serve_datagrams(egress.clone(), socket.try_into()?));
        }
        egress.read_hosts_file().await;
        Ok(egress)
    }

    /// For the broker, which is about to connect `source` to a door.
    pub fn expect(&self, source: SocketAddr, meant: SocketAddr) {
        lock(&self.expected).insert(canonical(source), canonical(meant));
    }

    /// Where a connection was meant to go, if the enforcer sent it here.
    async fn claim(&self, source: SocketAddr) -> Option<SocketAddr> {
        match self.guard.enforcer {
            Enforcer::Landlock => lock(&self.expected).remove(&source),
            Enforcer::Bpf => match self.guard.link.ask(Own::Claim(source)).await {
                Ok(Reply::Claimed(meant)) => meant,
                _ => None,
            },
        }
    }

    fn refuse(&self, name: &str, port: Option<u16>, verdict: Verdict) {
        let resource = match (name.parse(), port) {
            (Ok(address), Some(port)) => Resource::Address(SocketAddr::new(address, port)),
            _ => Resource::Host(name.to_owned(), port),
        };
        self.guard.refuse(Denial {
            action: Action::Connect,
            resource,
            verdict,
            program: String::new(),
            pid: 0,
        });
    }
}

fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}
