//! Sending DNS to the supervisor's stub and named hosts to its relay, unseen by the sandbox.

use std::net::SocketAddr;

use nix::Result;
use nix::errno::Errno;

use super::address::{self, Address};
use super::pump::Pump;
use super::{Socket, inode_of, sys};
use crate::supervisor::landlock::call::Call;

/// Where a socket last went by way of the supervisor. Both addresses are in the socket's own form.
#[derive(Clone, PartialEq, Eq)]
pub struct Detour {
    door: Vec<u8>,
    meant: Vec<u8>,
}

/// Returns the door to use in place of `meant`.
pub fn take(call: &Call, socket: &Socket, meant: SocketAddr) -> Result<SocketAddr> {
    let (sandbox, is_stream) = (call.sandbox, socket.stand_in.is_none());
    let door = SocketAddr::from(sandbox.overseer.doors().replace(meant.into(), is_stream));
    if door.port() == 0 {
        return Err(Errno::EPERM);
    }
    let [door_name, meant_name] = [door, meant].map(|it| address::ip(socket.family, it));
    let detour = Detour { door: door_name, meant: meant_name };
    // A program may call `connect` again to learn how the first went.
    if sandbox.sockets.detours.get(socket.key).as_ref() != Some(&detour) {
        if is_stream {
            sandbox.overseer.expect(source(socket, door)?, meant);
        }
        sandbox.sockets.detours.insert(socket.key, detour, (call.thread, call.int(0)));
        Pump::of(sandbox)?.sweep_soon();
    }
    Ok(door)
}

/// A stream has one peer, so its detour ends if it is connected elsewhere.
pub fn leave(call: &Call, socket: &Socket) {
    if socket.stand_in.is_none() {
        call.sandbox.sockets.detours.remove(socket.key);
    }
}

/// The relay knows a connection by its source, so that is chosen before it is made.
fn source(socket: &Socket, door: SocketAddr) -> Result<SocketAddr> {
    // This fails if the sandbox has bound the socket itself.
    let _ = sys::bind(&socket.real, &address::ip(socket.family, SocketAddr::new(door.ip(), 0)));
    match address::parse(socket.family, &sys::own_name(&socket.real)?)? {
        Address::Ip(own) if own.ip().is_unspecified() => Ok(SocketAddr::new(door.ip(), own.port())),
        Address::Ip(own) => Ok(own),
        _ => Err(Errno::EINVAL),
    }
}

/// Shows the sandbox the peer that it asked for. Resolvers drop an answer from any other.
pub fn restore(call: &Call, socket: &Socket, peer: Vec<u8>) -> Vec<u8> {
    let detour = call.sandbox.sockets.detours.get(socket.key);
    detour.filter(|detour| detour.door == peer).map_or(peer, |detour| detour.meant)
}

/// The peer that the stream in the first argument was meant to have, if it went to the relay.
pub fn meant_peer(call: &Call) -> Option<Vec<u8>> {
    let detours = Some(&call.sandbox.sockets.detours).filter(|detours| detours.len() > 0)?;
    Some(detours.get(inode_of(call.thread, call.int(0)).ok()?)?.meant)
}
