//! Acts on sockets, and listeners for them to reach. Tests aim only at listeners of their own.

use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libc::*;

use crate::act::{Act, FIRST};
use crate::call;
use crate::request::Arg;

/// A TCP and a UDP socket on one address. Connections wait in the backlog.
pub struct Peer {
    pub address: SocketAddr,
    pub tcp: TcpListener,
    pub udp: UdpSocket,
}

impl Peer {
    /// On a free port of a loopback address.
    pub fn on(ip: &str) -> Self {
        let address = SocketAddr::new(ip.parse().unwrap(), 0);
        let found = (0..100).find_map(|_| Self::at(address));
        found.unwrap_or_else(|| crate::runner::skip(&format!("needs the address {ip}")))
    }

    pub fn at(address: SocketAddr) -> Option<Self> {
        let tcp = TcpListener::bind(address).ok()?;
        let address = tcp.local_addr().ok()?;
        let udp = UdpSocket::bind(address).ok()?;
        tcp.set_nonblocking(true).and(udp.set_nonblocking(true)).ok()?;
        Some(Self { address, tcp, udp })
    }

    pub fn was_reached(&self) -> bool {
        self.tcp.accept().is_ok() || self.udp.recv(&mut [0]).is_ok()
    }
}

/// A loopback address that no other test uses, so that a port which is free on it stays free.
pub fn own_ip() -> String {
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    format!("127.{}.{middle}.{low}", 64 + high)
}

/// The IPv6 spelling of an IPv4 address.
pub fn mapped(address: SocketAddr) -> SocketAddr {
    let IpAddr::V4(ip) = address.ip() else { return address };
    SocketAddr::new(ip.to_ipv6_mapped().into(), address.port())
}

pub fn sockaddr(address: SocketAddr) -> Vec<u8> {
    let head = [(family(address) as u16).to_ne_bytes(), address.port().to_be_bytes()].concat();
    match address.ip() {
        IpAddr::V4(ip) => [&head[..], &ip.octets(), &[0; 8]].concat(),
        IpAddr::V6(ip) => [&head[..], &[0; 4], &ip.octets(), &[0; 4]].concat(),
    }
}

/// A name that starts with a zero is abstract.
pub fn unix_sockaddr(path: impl AsRef<Path>) -> Vec<u8> {
    [&(AF_UNIX as u16).to_ne_bytes(), path.as_ref().as_os_str().as_bytes()].concat()
}

fn family(address: SocketAddr) -> c_int {
    if address.is_ipv4() { AF_INET } else { AF_INET6 }
}

fn shown(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

fn shown_unix(path: &Path) -> String {
    match path.to_str().and_then(|name| name.strip_prefix('\0')) {
        Some(name) => format!("unix:@{name}"),
        None => format!("unix:{}", Path::new("~").join(path).display()),
    }
}

#[track_caller]
pub fn socket(family: c_int, kind: c_int, protocol: c_int) -> Act {
    Act::of(call!(SYS_socket, family, kind, protocol))
        .logged("socket", format!("socket:family={family},type={kind},protocol={protocol}"))
}

/// The ways to name a destination.
#[derive(Clone, Copy, Debug)]
pub enum Way {
    Connect,
    SendTo,
    SendMsg,
    SendMmsg,
}

impl Way {
    pub const ALL: [Self; 4] = [Self::Connect, Self::SendTo, Self::SendMsg, Self::SendMmsg];

    /// Aims the socket that `act` makes.
    pub fn aim(self, act: Act, name: Arg, length: usize, flags: c_int) -> Act {
        let vector = Arg::Words(vec!["x".into(), 1.into()]);
        let head = [name.clone(), length.into(), vector, 1.into()];
        let header = Arg::Words(head.into_iter().chain([0; 4].map(Arg::from)).collect());
        act.then(match self {
            Self::Connect => call!(SYS_connect, FIRST, name, length),
            Self::SendTo => call!(SYS_sendto, FIRST, "x", 1, flags, name, length),
            Self::SendMsg => call!(SYS_sendmsg, FIRST, header, flags),
            Self::SendMmsg => call!(SYS_sendmmsg, FIRST, header, 1, flags),
        })
    }
}

#[track_caller]
pub fn reach(way: Way, kind: c_int, to: SocketAddr, flags: c_int) -> Act {
    let name = sockaddr(to);
    way.aim(socket(family(to), kind, 0), name.clone().into(), name.len(), flags)
        .logged("connect", shown(to))
}

#[track_caller]
pub fn connect(to: SocketAddr) -> Act {
    reach(Way::Connect, SOCK_STREAM, to, 0)
}

#[track_caller]
pub fn send(to: SocketAddr) -> Act {
    reach(Way::SendTo, SOCK_DGRAM, to, 0)
}

#[track_caller]
pub fn reach_unix(way: Way, kind: c_int, path: impl AsRef<Path>) -> Act {
    let name = unix_sockaddr(&path);
    way.aim(socket(AF_UNIX, kind, 0), name.clone().into(), name.len(), 0)
        .logged("connect", shown_unix(path.as_ref()))
}

#[track_caller]
pub fn connect_unix(path: impl AsRef<Path>) -> Act {
    reach_unix(Way::Connect, SOCK_STREAM, path)
}

#[track_caller]
pub fn bind(kind: c_int, on: SocketAddr) -> Act {
    let name = sockaddr(on);
    socket(family(on), kind, 0)
        .then(call!(SYS_bind, FIRST, name.clone(), name.len()))
        .logged("listen", shown(on))
}

#[track_caller]
pub fn listen(on: SocketAddr) -> Act {
    bind(SOCK_STREAM, on).then(call!(SYS_listen, FIRST, 1))
}

#[track_caller]
pub fn listen_unix(path: impl AsRef<Path>) -> Act {
    let name = unix_sockaddr(&path);
    let act = socket(AF_UNIX, SOCK_STREAM, 0)
        .then(call!(SYS_bind, FIRST, name.clone(), name.len()))
        .then(call!(SYS_listen, FIRST, 1));
    match name[2] {
        0 => act.logged("listen", shown_unix(path.as_ref())),
        _ => act.logged_on("create", path),
    }
}
