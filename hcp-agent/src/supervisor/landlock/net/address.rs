//! Socket addresses. The broker uses one that it has rebuilt from what it judged, never the target's.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use hcp_common::Endpoint;
use libc::{AF_INET, AF_INET6, AF_UNIX, AF_UNSPEC};
use nix::Result;
use nix::errno::Errno;

use super::sys::ADDRESS_BYTES;
use crate::supervisor::landlock::call::Call;

pub const UNIX_PATH_BYTES: usize = 108;

#[derive(Debug, PartialEq, Eq)]
pub enum Address<'a> {
    Ip(SocketAddr),
    UnixPath(&'a [u8]),
    /// An empty name asks the kernel to choose one.
    UnixAbstract(&'a [u8]),
    /// Netlink or Bluetooth, which are judged when the socket is made.
    Other,
}

pub fn read(call: &Call, address: u64, length: i32) -> Result<Vec<u8>> {
    match usize::try_from(length) {
        Ok(length @ ..=ADDRESS_BYTES) => call.bytes(address, length),
        _ => Err(Errno::EINVAL),
    }
}

/// Gives the caller an address, as far as it has room, and the whole of its length.
pub fn write(call: &Call, name: &[u8], address: u64, length_at: u64) -> Result<()> {
    let room = usize::try_from(call.read::<i32>(length_at)?).map_err(|_| Errno::EINVAL)?;
    call.write_bytes(address, &name[..name.len().min(room)])?;
    call.write(length_at, name.len() as u32)
}

pub fn family_of(bytes: &[u8]) -> Option<i32> {
    bytes.first_chunk().map(|family| u16::from_ne_bytes(*family).into())
}

/// Reads an address as a socket of `family` would.
pub fn parse(family: i32, bytes: &[u8]) -> Result<Address<'_>> {
    let named = family_of(bytes).ok_or(Errno::EINVAL)?;
    let mut words = [0u64; 4];
    let kept = bytes.len().min(size_of_val(&words));
    bytemuck::bytes_of_mut(&mut words)[..kept].copy_from_slice(&bytes[..kept]);
    let [head, high, low, scope] = words;
    if let Some(endpoint) = Endpoint::parse(family as u32, &[head, high, low]) {
        let mut address = SocketAddr::from(endpoint);
        if let SocketAddr::V6(address) = &mut address {
            address.set_scope_id(scope as u32);
        }
        return match (family, named, bytes.len()) {
            (AF_INET, AF_INET | AF_UNSPEC, 16..)
            | (AF_INET6, AF_INET, 16..)
            | (AF_INET6, AF_INET6, 24..) => Ok(Address::Ip(address)),
            (_, _, ..16) | (AF_INET6, AF_INET6, _) => Err(Errno::EINVAL),
            _ => Err(Errno::EAFNOSUPPORT),
        };
    }
    match &bytes[2..] {
        _ if family != AF_UNIX => Ok(Address::Other),
        name if named != AF_UNIX || name.len() > UNIX_PATH_BYTES => Err(Errno::EINVAL),
        [0, name @ ..] | name @ [] => Ok(Address::UnixAbstract(name)),
        name => Ok(Address::UnixPath(name.split(|&byte| byte == 0).next().unwrap_or(name))),
    }
}

/// The bytes of an address for a socket of `family`.
pub fn ip(family: i32, address: SocketAddr) -> Vec<u8> {
    let head = |family: i32| [(family as u16).to_ne_bytes(), address.port().to_be_bytes()].concat();
    let address = match (address, address.ip()) {
        (SocketAddr::V6(address), _) => address,
        (_, IpAddr::V4(ip)) if family == AF_INET6 => {
            SocketAddrV6::new(ip.to_ipv6_mapped(), 0, 0, 0)
        }
        (SocketAddr::V4(address), _) => {
            return [&head(AF_INET)[..], &address.ip().octets(), &[0; 8]].concat();
        }
    };
    [&head(AF_INET6)[..], &[0; 4], &address.ip().octets(), &address.scope_id().to_ne_bytes()]
        .concat()
}

pub fn unix(path: &[u8]) -> Vec<u8> {
    [&(AF_UNIX as u16).to_ne_bytes(), path].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_rebuilt_is_what_was_judged() {
        for (family, text) in
            [(AF_INET, "192.0.2.7:443"), (AF_INET6, "192.0.2.7:53"), (AF_INET6, "[fe80::1%3]:80")]
        {
            let address = text.parse().unwrap();
            assert_eq!(parse(family, &ip(family, address)), Ok(Address::Ip(address)));
        }
    }

    #[test]
    fn an_address_that_does_not_fit_its_socket_is_refused() {
        let six = ip(AF_INET6, "[2001:db8::1]:80".parse().unwrap());
        assert_eq!(parse(AF_INET, &six), Err(Errno::EAFNOSUPPORT));
        assert_eq!(parse(AF_INET6, &six[..20]), Err(Errno::EINVAL));
        assert_eq!(parse(AF_UNIX, &six), Err(Errno::EINVAL));
        assert_eq!(parse(AF_INET, &[2]), Err(Errno::EINVAL));
    }

    #[test]
    fn a_unix_name_is_a_path_only_if_it_starts_as_one() {
        assert_eq!(parse(AF_UNIX, &unix(b"/a\0junk")), Ok(Address::UnixPath(b"/a")));
        assert_eq!(parse(AF_UNIX, &unix(b"\0a")), Ok(Address::UnixAbstract(b"a")));
        assert_eq!(parse(AF_UNIX, &unix(b"")), Ok(Address::UnixAbstract(b"")));
    }
}
