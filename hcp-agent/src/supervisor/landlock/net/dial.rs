//! Reaching an address, by connecting or by sending to it.

use std::net::SocketAddr;

use hcp_common::{Action, Kind, Reason, Rights, Route, Transport, Verdict};
use nix::Result;
use nix::errno::Errno;
use nix::sys::epoll::EpollFlags;

use super::address::{self, Address};
use super::pump::Pump;
use super::{Socket, detour, sys};
use crate::supervisor::landlock::call::Call;
use crate::supervisor::landlock::judge;
use crate::supervisor::landlock::lookup::Last;
use crate::wire::denial::Resource;

#[derive(Clone, Copy)]
pub enum Errand<'a> {
    Connect,
    Send { data: &'a [u8], flags: i32 },
}

/// Returns the bytes that were sent. A socket that the broker does not hold is connected already, but
/// its address is judged all the same.
pub fn reach(call: &Call, socket: Option<&Socket>, to: &[u8], errand: Errand) -> Result<usize> {
    let family = socket.map(|socket| socket.family).or(address::family_of(to));
    match address::parse(family.ok_or(Errno::EINVAL)?, to)? {
        Address::Ip(to) => reach_ip(call, socket, to, errand),
        Address::UnixPath(path) => reach_unix(call, socket, path, errand),
        Address::UnixAbstract(name) => refuse_abstract(call, Action::Connect, name).map(|()| 0),
        Address::Other => perform(call, socket.ok_or(Errno::EISCONN)?, to, errand),
    }
}

/// Every IP connection and every addressed datagram is decided and made here.
fn reach_ip(call: &Call, socket: Option<&Socket>, to: SocketAddr, errand: Errand) -> Result<usize> {
    let transport = match (socket.and_then(|socket| socket.stand_in.as_ref()), errand) {
        (None, _) => Transport::Stream,
        (Some(_), Errand::Connect) => Transport::Association,
        (Some(_), Errand::Send { .. }) => Transport::Datagram,
    };
    let (verdict, route) = call.table.connect(to, transport);
    call.enforce(Action::Connect, verdict, || resource(to))?;
    let socket = socket.ok_or(Errno::EISCONN)?;
    let to = match route {
        Route::Supervisor => detour::take(call, socket, to)?,
        Route::Direct => {
            detour::leave(call, socket);
            to
        }
    };
    perform(call, socket, &address::ip(socket.family, to), errand)
}

fn reach_unix(call: &Call, socket: Option<&Socket>, path: &[u8], errand: Errand) -> Result<usize> {
    let file = call.resolve(libc::AT_FDCWD, path, Last::Follow)?.existing()?;
    if file.kind() != Kind::Socket {
        return Err(Errno::ECONNREFUSED);
    }
    judge::require_use(call, Action::Connect, &file, Rights::CONNECT)?;
    let to = address::unix(file.handle.pinned_path().as_bytes());
    perform(call, socket.ok_or(Errno::EISCONN)?, &to, errand)
}

/// An abstract name has no owner to judge by.
pub fn refuse_abstract(call: &Call, action: Action, name: &[u8]) -> Result<()> {
    call.enforce(action, Verdict::of(Reason::NeverGranted), || Resource::UnixAbstract(name.into()))
}

/// An address as the hooks report it, with no scope.
pub fn resource(address: SocketAddr) -> Resource {
    Resource::Address(SocketAddr::new(address.ip(), address.port()))
}

/// `to` must have been judged. If it is empty, the data goes to the socket's peer.
pub fn perform(call: &Call, socket: &Socket, to: &[u8], errand: Errand) -> Result<usize> {
    // What was written earlier goes first, and to the peer that it was written for.
    socket.pump();
    let result = match errand {
        Errand::Connect => {
            if socket.stand_in.is_none() && socket.blocks() {
                call.may_block();
            }
            sys::connect(&socket.real, to).map(|()| 0)
        }
        Errand::Send { data, flags } => {
            // `MSG_ZEROCOPY` would go on reading the broker's memory after it has been reused.
            let flags =
                flags & !libc::MSG_ZEROCOPY | if socket.blocks() { 0 } else { libc::MSG_DONTWAIT };
            sys::send(&socket.real, data, flags, to)
        }
    };
    if socket.stand_in.is_none() {
        let sockets = &call.sandbox.sockets;
        sockets.release_if_connected(socket);
        let is_under_way = matches!(result, Ok(_) | Err(Errno::EINPROGRESS | Errno::EINTR));
        if is_under_way && sockets.held.get(socket.key).is_some() {
            Pump::of(call.sandbox)?.watch(&socket.real, socket.key, EpollFlags::EPOLLOUT)?;
        }
    }
    result
}
