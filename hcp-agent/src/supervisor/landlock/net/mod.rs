//! Sockets.
//!
//! The broker makes every socket, and connects and binds it through a duplicate. It lets go of a
//! stream's as soon as that is connected or listens, so that the sandbox's `close` is the last.

mod address;
pub mod calls;
mod detour;
mod dial;
pub mod messages;
pub mod options;
mod pump;
mod stand_in;
mod sys;

use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use nix::Result;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use self::detour::Detour;
use self::pump::Pump;
use self::stand_in::StandIn;
use super::call::Call;
use super::held::Held;
use super::{lock, procfs};

pub struct Socket {
    /// The inode of the socket that the sandbox has.
    key: u64,
    family: i32,
    real: OwnedFd,
    /// What the sandbox has in place of a datagram socket.
    stand_in: Option<StandIn>,
}

impl Socket {
    fn theirs(&self) -> &OwnedFd {
        self.stand_in.as_ref().map_or(&self.real, |stand_in| &stand_in.theirs)
    }

    fn blocks(&self) -> bool {
        fcntl(self.theirs(), FcntlArg::F_GETFL)
            .is_ok_and(|flags| flags & OFlag::O_NONBLOCK.bits() == 0)
    }

    fn pump(&self) {
        if let Some(stand_in) = &self.stand_in {
            stand_in.pump(&self.real);
        }
    }
}

pub struct Sockets {
    held: Held<Arc<Socket>>,
    detours: Held<Detour>,
    /// Until there is one, most trapped calls can continue without a look at their descriptor.
    has_stand_ins: AtomicBool,
    pump: Mutex<Option<Arc<Pump>>>,
}

impl Default for Sockets {
    fn default() -> Self {
        let identify = |thread, descriptor| inode_of(thread, descriptor).ok();
        let (held, detours) = (Held::new(identify), Held::new(identify));
        Self { held, detours, has_stand_ins: false.into(), pump: Mutex::default() }
    }
}

impl Sockets {
    /// Sends what the sandbox wrote last, and ends the pump's thread.
    pub fn stop(&self) {
        self.held.values().iter().for_each(|socket| socket.pump());
        lock(&self.pump).iter().for_each(|pump| pump.wake());
    }

    /// Lets go of a stream that has a peer, since nothing more will be done to it.
    fn release_if_connected(&self, socket: &Socket) {
        let is_stream = socket.stand_in.is_none() && socket.family != libc::AF_NETLINK;
        if is_stream && sys::peer_name(&socket.real).is_ok() {
            self.held.remove(socket.key);
        }
    }
}

impl Call<'_> {
    /// The socket in the first argument, unless the broker has let go of it or never had it.
    fn socket(&self) -> Result<Option<Arc<Socket>>> {
        Ok(self.sandbox.sockets.held.get(inode_of(self.thread, self.int(0))?))
    }

    /// The socket in the first argument, if the sandbox has a stand-in for it.
    fn datagram_socket(&self) -> Option<Arc<Socket>> {
        let may_be = self.sandbox.sockets.has_stand_ins.load(SeqCst);
        may_be.then(|| self.socket().ok()?.filter(|socket| socket.stand_in.is_some()))?
    }

    /// Tries again if a socket that the sandbox has closed may be what was in the way.
    fn reclaiming<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        match attempt() {
            Err(Errno::EADDRINUSE | Errno::EMFILE) => {
                self.sandbox
                    .sockets
                    .held
                    .reclaim(self.sandbox.keeper)
                    .iter()
                    .for_each(|it| it.pump());
                attempt()
            }
            result => result,
        }
    }
}

fn inode_of(thread: i32, descriptor: i32) -> Result<u64> {
    let link = procfs::descriptor_link(thread, descriptor)?;
    let number = link.to_str().and_then(|link| link.strip_prefix("socket:[")?.strip_suffix(']'));
    number.and_then(|number| number.parse().ok()).ok_or(Errno::ENOTSOCK)
}
