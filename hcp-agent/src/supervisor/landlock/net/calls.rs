//! Making, connecting and binding sockets, and listening on them.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use hcp_common::{Action, Kind, socket_verdict};
use libc::{
    AF_INET, AF_INET6, AF_UNIX, AF_UNSPEC, SOCK_CLOEXEC, SOCK_NONBLOCK, SOCK_SEQPACKET, SOCK_STREAM,
};
use nix::Result;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::epoll::EpollFlags;
use nix::sys::stat::fstat;

use super::address::{self, Address, UNIX_PATH_BYTES};
use super::dial::{self, Errand};
use super::pump::Pump;
use super::stand_in::{self, StandIn};
use super::{Socket, sys};
use crate::supervisor::landlock::call::{Call, Outcome, done};
use crate::supervisor::landlock::files::{names, umask};
use crate::supervisor::landlock::listener::Answer;
use crate::supervisor::landlock::lookup::Last;
use crate::supervisor::landlock::ruleset;
use crate::wire::denial::Resource;

/// The part of a socket's type that is not flags.
pub const KIND_MASK: i32 = 0xf;

/// Judges the first three arguments, and makes the socket that they ask for.
fn make(call: &Call) -> Result<OwnedFd> {
    let [family, kind, protocol] =
        [call.int(0), call.int(1) & KIND_MASK, call.int(2)].map(|it| it as u32);
    let verdict = socket_verdict(call.table.current_header().permits, family, kind, protocol);
    call.enforce(Action::Socket, verdict, || Resource::Socket { family, kind, protocol })?;
    sys::socket(call.int(0), call.int(1) & !SOCK_NONBLOCK, call.int(2))
}

/// Gives the caller a socket, with the flags that it asked for.
fn install(call: &Call, socket: &OwnedFd) -> Result<i32> {
    if call.int(1) & SOCK_NONBLOCK != 0 {
        fcntl(socket, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    }
    call.install(socket, call.int(1) & SOCK_CLOEXEC != 0)
}

pub fn create(call: &Call) -> Outcome {
    let (family, sockets) = (call.int(0), &call.sandbox.sockets);
    // A unix socket of type `SOCK_RAW` is a datagram socket too.
    let can_address = matches!(family, AF_UNIX | AF_INET | AF_INET6)
        && !matches!(call.int(1) & KIND_MASK, SOCK_STREAM | SOCK_SEQPACKET);
    let (real, stand_in) =
        call.reclaiming(|| Ok((make(call)?, can_address.then(StandIn::new).transpose()?)))?;
    let mut socket = Socket { key: 0, family, real, stand_in };
    socket.key = fstat(socket.theirs())?.st_ino;
    let pump = Pump::of(call.sandbox)?;
    if let Some(stand_in) = &socket.stand_in {
        sockets.has_stand_ins.store(true, SeqCst);
        for end in [&socket.real, &stand_in.ours] {
            pump.watch(end, socket.key, EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT)?;
        }
    }
    let number = install(call, socket.theirs())?;
    sockets.held.insert(socket.key, Arc::new(socket), (call.thread, number));
    pump.sweep_soon();
    Ok(Answer::Return(number.into()))
}

/// Either end of a datagram pair could send to any address, so the sandbox gets a `SEQPACKET` pair.
pub fn create_pair(call: &Call) -> Outcome {
    make(call)?;
    if call.int(0) != AF_UNIX {
        return Err(Errno::EOPNOTSUPP);
    }
    // A descriptor cannot be taken back, so a bad pointer has to show first.
    call.write(call.arguments[3], [-1i32; 2])?;
    let (first, second) = stand_in::pair()?;
    done(call.write(call.arguments[3], [install(call, &first)?, install(call, &second)?]))
}

pub fn connect(call: &Call) -> Outcome {
    let (socket, to) = (call.socket()?, address::read(call, call.arguments[1], call.int(2))?);
    let connected = match (address::family_of(&to), socket.as_deref()) {
        // This dissolves a connection.
        (Some(AF_UNSPEC), Some(socket)) => dial::perform(call, socket, &to, Errand::Connect),
        (_, socket) => dial::reach(call, socket, &to, Errand::Connect),
    };
    done(connected.map(drop))
}

pub fn bind(call: &Call) -> Outcome {
    let (socket, on) = (call.socket()?, address::read(call, call.arguments[1], call.int(2))?);
    let socket = socket.ok_or(Errno::EINVAL)?;
    done(match address::parse(socket.family, &on)? {
        Address::Ip(on) => {
            call.enforce(Action::Listen, call.table.bind(on), || dial::resource(on))?;
            call.reclaiming(|| sys::bind(&socket.real, &address::ip(socket.family, on)))
        }
        Address::UnixPath(path) => bind_unix(call, &socket, path),
        Address::UnixAbstract(name) => dial::refuse_abstract(call, Action::Listen, name),
        Address::Other => sys::bind(&socket.real, &on),
    })
}

/// A socket keeps the name that it was bound by, and programs pass that on to their clients. So the
/// kernel has to resolve the real path again, and Landlock keeps that to the directory that was judged.
fn bind_unix(call: &Call, socket: &Socket, path: &[u8]) -> Result<()> {
    let _frozen = call.sandbox.names.freeze();
    let entry = call.resolve(libc::AT_FDCWD, path, Last::Name)?;
    if entry.file.is_some() {
        return Err(Errno::EADDRINUSE);
    }
    names::require_new(call, &entry, Kind::File)?;
    let name = match entry.directory.name.join(&entry.leaf).path.as_os_str().as_bytes() {
        real if real.len() <= UNIX_PATH_BYTES => address::unix(real),
        _ => address::unix(&[entry.directory.pinned_path().as_bytes(), b"/", &entry.leaf].concat()),
    };
    let bind = || {
        ruleset::bind_only_beneath(&entry.directory).map_err(|_| Errno::EACCES)?;
        umask::apply(call, || sys::bind(&socket.real, &name))
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, bind);
        thread.ok().and_then(|thread| thread.join().ok()).unwrap_or(Err(Errno::ENOMEM))
    })
}

pub fn listen(call: &Call) -> Outcome {
    // It listens already, and only its backlog would change.
    let Some(socket) = call.socket()? else { return done(Ok(())) };
    // Judged by the bound address, since `listen` on an unbound socket takes every interface.
    if let Ok(Address::Ip(on)) = address::parse(socket.family, &sys::own_name(&socket.real)?) {
        call.enforce(Action::Listen, call.table.listen(on), || dial::resource(on))?;
    }
    call.reclaiming(|| sys::listen(&socket.real, call.int(1)))?;
    call.sandbox.sockets.held.remove(socket.key);
    done(Ok(()))
}
