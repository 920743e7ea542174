//! The names and options of a datagram socket, which its stand-in does not have.
//!
//! On any other socket these calls reach nothing, and continue.

use libc::{
    SO_BINDTODEVICE, SO_BROADCAST, SO_DOMAIN, SO_PROTOCOL, SO_REUSEADDR, SO_REUSEPORT, SO_TYPE,
};
use nix::errno::Errno;

use super::{address, detour, sys};
use crate::supervisor::landlock::call::{Call, Outcome, done};
use crate::supervisor::landlock::listener::Answer;

/// The options at `SOL_SOCKET` that go to the real socket, beside all those of IP.
pub const OF_REAL_SOCKET: [i32; 7] =
    [SO_TYPE, SO_DOMAIN, SO_PROTOCOL, SO_REUSEADDR, SO_REUSEPORT, SO_BROADCAST, SO_BINDTODEVICE];
const OPTION_BYTES: usize = 4096;

pub fn own_name(call: &Call) -> Outcome {
    let Some(socket) = call.datagram_socket() else { return Ok(Answer::Continue) };
    done(address::write(call, &sys::own_name(&socket.real)?, call.arguments[1], call.arguments[2]))
}

pub fn peer_name(call: &Call) -> Outcome {
    let peer = match call.datagram_socket() {
        Some(socket) => detour::restore(call, &socket, sys::peer_name(&socket.real)?),
        None if let Some(meant) = detour::meant_peer(call) => meant,
        None => return Ok(Answer::Continue),
    };
    done(address::write(call, &peer, call.arguments[1], call.arguments[2]))
}

pub fn get(call: &Call) -> Outcome {
    let Some(socket) = call.datagram_socket() else { return Ok(Answer::Continue) };
    let [.., value_at, length_at, _] = call.arguments;
    let room = usize::try_from(call.read::<i32>(length_at)?).map_err(|_| Errno::EINVAL)?;
    let value = sys::option(&socket.real, call.int(1), call.int(2), room.min(OPTION_BYTES))?;
    done(address::write(call, &value, value_at, length_at))
}

pub fn set(call: &Call) -> Outcome {
    let Some(socket) = call.datagram_socket() else { return Ok(Answer::Continue) };
    let Ok(length @ ..=OPTION_BYTES) = usize::try_from(call.int(4)) else {
        return Err(Errno::EINVAL);
    };
    let value = call.bytes(call.arguments[3], length)?;
    done(sys::set_option(&socket.real, call.int(1), call.int(2), &value))
}
