//! Socket calls on addresses and options as plain bytes, which is how a target gives them.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::Result;
use nix::errno::Errno;

use crate::supervisor::landlock::sys::own;

/// The size of `sockaddr_storage`.
pub const ADDRESS_BYTES: usize = 128;

fn raw(socket: &impl AsFd) -> i32 {
    socket.as_fd().as_raw_fd()
}

pub fn socket(family: i32, kind: i32, protocol: i32) -> Result<OwnedFd> {
    // SAFETY: the call takes no pointers, and its result is new.
    unsafe { own(libc::socket(family, kind | libc::SOCK_CLOEXEC, protocol)) }
}

pub fn connect(socket: impl AsFd, to: &[u8]) -> Result<()> {
    // SAFETY: the address is as long as is said.
    Errno::result(unsafe { libc::connect(raw(&socket), to.as_ptr().cast(), to.len() as u32) })
        .map(drop)
}

pub fn bind(socket: impl AsFd, on: &[u8]) -> Result<()> {
    // SAFETY: the address is as long as is said.
    Errno::result(unsafe { libc::bind(raw(&socket), on.as_ptr().cast(), on.len() as u32) })
        .map(drop)
}

pub fn listen(socket: impl AsFd, backlog: i32) -> Result<()> {
    // SAFETY: the call takes no pointers.
    Errno::result(unsafe { libc::listen(raw(&socket), backlog) }).map(drop)
}

/// Sends to the socket's peer if `to` is empty.
pub fn send(socket: impl AsFd, data: &[u8], flags: i32, to: &[u8]) -> Result<usize> {
    let address = if to.is_empty() { std::ptr::null() } else { to.as_ptr().cast() };
    let flags = flags | libc::MSG_NOSIGNAL;
    // SAFETY: the data and the address are as long as is said.
    let sent = unsafe {
        libc::sendto(
            raw(&socket),
            data.as_ptr().cast(),
            data.len(),
            flags,
            address,
            to.len() as u32,
        )
    };
    Errno::result(sent as isize).map(|sent| sent as usize)
}

/// Returns the whole length of the datagram, however much of it fits, and its source.
pub fn receive(socket: impl AsFd, into: &mut [u8], flags: i32) -> Result<(usize, Vec<u8>)> {
    let (start, room, flags) = (into.as_mut_ptr().cast(), into.len(), flags | libc::MSG_TRUNC);
    // SAFETY: the buffer is as long as is said, and `filled` gives room for the address.
    filled(ADDRESS_BYTES, |from, length| unsafe {
        libc::recvfrom(raw(&socket), start, room, flags, from.cast(), length)
    })
}

pub fn own_name(socket: impl AsFd) -> Result<Vec<u8>> {
    // SAFETY: `filled` gives room for the address.
    let get = |name: *mut u8, length| unsafe {
        libc::getsockname(raw(&socket), name.cast(), length) as isize
    };
    Ok(filled(ADDRESS_BYTES, get)?.1)
}

pub fn peer_name(socket: impl AsFd) -> Result<Vec<u8>> {
    // SAFETY: `filled` gives room for the address.
    let get = |name: *mut u8, length| unsafe {
        libc::getpeername(raw(&socket), name.cast(), length) as isize
    };
    Ok(filled(ADDRESS_BYTES, get)?.1)
}

/// The option's value must hold no pointer.
pub fn option(socket: impl AsFd, level: i32, name: i32, room: usize) -> Result<Vec<u8>> {
    // SAFETY: `filled` gives the room that it says.
    let get = |value: *mut u8, length| unsafe {
        libc::getsockopt(raw(&socket), level, name, value.cast(), length) as isize
    };
    Ok(filled(room, get)?.1)
}

/// The option's value must hold no pointer.
pub fn set_option(socket: impl AsFd, level: i32, name: i32, value: &[u8]) -> Result<()> {
    let (start, length) = (value.as_ptr().cast(), value.len() as u32);
    // SAFETY: the value is as long as is said.
    Errno::result(unsafe { libc::setsockopt(raw(&socket), level, name, start, length) }).map(drop)
}

/// The bytes of all the messages that wait in a unix socket.
pub fn unread_bytes(socket: impl AsFd) -> Result<usize> {
    let mut count: libc::c_int = 0;
    // SAFETY: the request writes one integer.
    Errno::result(unsafe { libc::ioctl(raw(&socket), libc::FIONREAD, &mut count) })?;
    Ok(count as usize)
}

/// Gives `call` a buffer and its length, and returns the result and as much as was filled.
fn filled(room: usize, call: impl FnOnce(*mut u8, *mut u32) -> isize) -> Result<(usize, Vec<u8>)> {
    let (mut bytes, mut length) = (vec![0; room], room as u32);
    let result = Errno::result(call(bytes.as_mut_ptr(), &mut length))?;
    bytes.truncate(length as usize);
    Ok((result as usize, bytes))
}
