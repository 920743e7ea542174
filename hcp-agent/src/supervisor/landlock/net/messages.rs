//! Sending and receiving with an address.
//!
//! Only a stand-in and TCP Fast Open need the broker. No other socket in the sandbox can be made to
//! send anywhere but to its peer, so on those the calls continue.

use std::mem::offset_of;

use libc::{MSG_DONTWAIT, MSG_FASTOPEN, MSG_TRUNC, MSG_WAITFORONE, mmsghdr, msghdr};
use nix::Result;
use nix::errno::Errno;

use super::dial::{self, Errand};
use super::stand_in::Datagram;
use super::{Socket, address, detour};
use crate::supervisor::landlock::call::{Call, Outcome};
use crate::supervisor::landlock::listener::Answer;

/// The kernel's limit on the parts of a message, and on the messages of a call.
const PARTS: u64 = 1024;
/// More than any datagram that fits a socket's default buffer.
const DATAGRAM_BYTES: u64 = 1 << 20;

/// Where the pieces of a message are in the caller's memory.
struct Message {
    name: u64,
    name_length: i32,
    /// The address and the length of each.
    parts: Vec<[u64; 2]>,
    has_control: bool,
}

impl Message {
    fn of_arguments(call: &Call) -> Self {
        let [_, data, length, _, name, _] = call.arguments;
        Self { name, name_length: call.int(5), parts: vec![[data, length]], has_control: false }
    }

    fn read(call: &Call, header: u64) -> Result<Self> {
        let [name, name_length, parts_at, count, _, control_length] =
            call.read::<[u64; 6]>(header)?;
        if count > PARTS {
            return Err(Errno::EMSGSIZE);
        }
        let mut parts = vec![[0; 2]; count as usize];
        call.read_into(parts_at, bytemuck::cast_slice_mut(&mut parts))?;
        Ok(Self { name, name_length: name_length as i32, parts, has_control: control_length != 0 })
    }

    fn destination(&self, call: &Call) -> Result<Vec<u8>> {
        if self.name == 0 {
            Ok(Vec::new())
        } else {
            address::read(call, self.name, self.name_length)
        }
    }

    fn gather(&self, call: &Call) -> Result<Vec<u8>> {
        let mut data = Vec::new();
        for &[address, length] in &self.parts {
            if length > DATAGRAM_BYTES - data.len() as u64 {
                return Err(Errno::EMSGSIZE);
            }
            data.extend(call.bytes(address, length as usize)?);
        }
        Ok(data)
    }

    /// Returns how much there was room for.
    fn scatter(&self, call: &Call, data: &[u8]) -> Result<usize> {
        let mut rest = data;
        for &[address, room] in &self.parts {
            let part;
            (part, rest) = rest.split_at(rest.len().min(room as usize));
            call.write_bytes(address, part)?;
        }
        Ok(data.len() - rest.len())
    }
}

pub fn send_to(call: &Call) -> Outcome {
    let (message, flags) = (Message::of_arguments(call), call.int(3));
    send_or_continue(
        call,
        flags,
        || Ok(Message::of_arguments(call)),
        |socket| send(call, socket, &message, flags),
    )
}

pub fn send_one(call: &Call) -> Outcome {
    let (message, flags) = (|| Message::read(call, call.arguments[1]), call.int(2));
    send_or_continue(call, flags, message, |socket| send(call, socket, &message()?, flags))
}

pub fn send_many(call: &Call) -> Outcome {
    let (message, flags) = (|header| Message::read(call, header), call.int(3));
    let send_each = |socket: Option<&Socket>| {
        each(call, |header, _| send(call, socket, &message(header)?, flags))
    };
    send_or_continue(call, flags, || message(call.arguments[1]), send_each)
}

fn send_or_continue(
    call: &Call,
    flags: i32,
    first: impl FnOnce() -> Result<Message>,
    send: impl FnOnce(Option<&Socket>) -> Result<usize>,
) -> Outcome {
    let socket = if flags & MSG_FASTOPEN == 0 { call.datagram_socket() } else { call.socket()? };
    // One end of what was asked for as a datagram pair would send this to the other end, in silence.
    let names_unix_socket = || {
        let to = first().and_then(|message| message.destination(call));
        to.is_ok_and(|to| address::family_of(&to) == Some(libc::AF_UNIX))
    };
    match socket.is_some() || flags & MSG_FASTOPEN != 0 || names_unix_socket() {
        true => Ok(Answer::Return(send(socket.as_deref())? as i64)),
        false => Ok(Answer::Continue),
    }
}

fn send(call: &Call, socket: Option<&Socket>, message: &Message, flags: i32) -> Result<usize> {
    // On an IP socket control messages are hints. On a unix one they may carry descriptors.
    if message.has_control && socket.is_some_and(|socket| socket.family == libc::AF_UNIX) {
        return Err(Errno::EOPNOTSUPP);
    }
    let (to, data) = (message.destination(call)?, message.gather(call)?);
    let errand = Errand::Send { data: &data, flags };
    match to.is_empty() {
        true => dial::perform(call, socket.ok_or(Errno::EISCONN)?, &[], errand),
        false => dial::reach(call, socket, &to, errand),
    }
}

pub fn receive_from(call: &Call) -> Outcome {
    receive_or_continue(call, |socket| {
        let message = Message::of_arguments(call);
        Ok(receive(call, socket, &message, call.arguments[5], call.int(3))?.0)
    })
}

pub fn receive_one(call: &Call) -> Outcome {
    receive_or_continue(call, |socket| receive_into(call, socket, call.arguments[1], call.int(2)))
}

pub fn receive_many(call: &Call) -> Outcome {
    // The kernel looks at the timeout only between messages, so to stop at the first gap is in time.
    let waits_once = call.int(3) & MSG_WAITFORONE != 0 || call.arguments[4] != 0;
    let flags = |index| call.int(3) | if waits_once && index > 0 { MSG_DONTWAIT } else { 0 };
    receive_or_continue(call, |socket| {
        each(call, |header, index| receive_into(call, socket, header, flags(index)))
    })
}

fn receive_or_continue(call: &Call, receive: impl FnOnce(&Socket) -> Result<usize>) -> Outcome {
    let Some(socket) = call.datagram_socket() else { return Ok(Answer::Continue) };
    socket.pump();
    Ok(Answer::Return(receive(&socket)? as i64))
}

fn receive_into(call: &Call, socket: &Socket, header: u64, flags: i32) -> Result<usize> {
    let field = |offset: usize| header + offset as u64;
    let message = Message::read(call, header)?;
    let (length, is_cut) =
        receive(call, socket, &message, field(offset_of!(msghdr, msg_namelen)), flags)?;
    call.write(field(offset_of!(msghdr, msg_controllen)), 0u64)?;
    call.write(field(offset_of!(msghdr, msg_flags)), if is_cut { MSG_TRUNC } else { 0 })?;
    Ok(length)
}

/// Returns the call's result, and whether the datagram was cut short.
fn receive(
    call: &Call,
    socket: &Socket,
    message: &Message,
    name_length_at: u64,
    flags: i32,
) -> Result<(usize, bool)> {
    let stand_in = socket.stand_in.as_ref().ok_or(Errno::EINVAL)?;
    let Datagram { data, source } = match stand_in.receive(flags | MSG_DONTWAIT) {
        Err(Errno::EAGAIN) if flags & MSG_DONTWAIT == 0 && socket.blocks() => {
            call.may_block();
            stand_in.receive(flags)?
        }
        received => received?,
    };
    let copied = message.scatter(call, &data)?;
    if message.name != 0 {
        address::write(call, &detour::restore(call, socket, source), message.name, name_length_at)?;
    }
    Ok((if flags & MSG_TRUNC == 0 { copied } else { data.len() }, copied < data.len()))
}

/// Does one thing to each `mmsghdr` of the call until it fails, and returns how many were done.
fn each(call: &Call, one: impl Fn(u64, u64) -> Result<usize>) -> Result<usize> {
    let count = u64::from(call.int(2) as u32).min(PARTS);
    for index in 0..count {
        let header = call.arguments[1].wrapping_add(index * size_of::<mmsghdr>() as u64);
        let record =
            |length| call.write(header + offset_of!(mmsghdr, msg_len) as u64, length as u32);
        match one(header, index).and_then(record) {
            Err(errno) if index == 0 => return Err(errno),
            Err(_) => return Ok(index as usize),
            Ok(()) => {}
        }
    }
    Ok(count as usize)
}
