//! What the sandbox has in place of a datagram socket.
//!
//! `sendmsg` keeps its address in memory and its descriptor can be swapped, so it can continue only
//! because no socket in the sandbox can address anything. A stand-in is one end of a `SEQPACKET` pair:
//! it keeps the bounds of messages, works with `read`, `write` and `poll`, and ignores addresses.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;

use libc::{MSG_DONTWAIT, MSG_ERRQUEUE, MSG_PEEK};
use nix::Result;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};

use super::sys;
use crate::supervisor::landlock::lock;

pub struct StandIn {
    pub ours: OwnedFd,
    pub theirs: OwnedFd,
    /// One for each message that waits in `theirs`, after any that a plain `read` has taken.
    arrivals: Mutex<VecDeque<Arrival>>,
}

struct Arrival {
    length: usize,
    /// An error, such as a refusal by ICMP, comes as an empty message so that `poll` wakes.
    source: Result<Vec<u8>>,
}

pub struct Datagram {
    pub data: Vec<u8>,
    pub source: Vec<u8>,
}

pub fn pair() -> Result<(OwnedFd, OwnedFd)> {
    socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)
}

impl StandIn {
    pub fn new() -> Result<Self> {
        let (ours, theirs) = pair()?;
        Ok(Self { ours, theirs, arrivals: Mutex::default() })
    }

    /// Moves all that can be moved without waiting, in both directions.
    pub fn pump(&self, real: &OwnedFd) {
        let mut arrivals = lock(&self.arrivals);
        while let Ok(Datagram { data, .. }) = peek(&self.ours) {
            if data.is_empty() && self.is_shut_down() {
                break;
            }
            match sys::send(real, &data, MSG_DONTWAIT, &[]) {
                Err(Errno::EAGAIN) => break,
                Err(errno) => drop(self.deliver(&mut arrivals, &[], Err(errno))),
                Ok(_) => {}
            }
            discard(&self.ours, 0);
        }
        loop {
            match peek(real) {
                Ok(Datagram { data, source }) => {
                    match self.deliver(&mut arrivals, &data, Ok(source)) {
                        Err(Errno::EAGAIN) => break,
                        _ => discard(real, 0),
                    }
                }
                Err(Errno::EAGAIN) => break,
                Err(errno) if self.deliver(&mut arrivals, &[], Err(errno)).is_err() => break,
                // With `IP_RECVERR` the error is queued as well, and would fill the socket.
                Err(_) => discard(real, MSG_ERRQUEUE),
            }
        }
    }

    /// Takes the next datagram as the sandbox would, waiting if its socket and `flags` say so.
    pub fn receive(&self, flags: i32) -> Result<Datagram> {
        if flags & MSG_ERRQUEUE != 0 {
            return Err(Errno::EAGAIN);
        }
        loop {
            sys::receive(&self.theirs, &mut [], flags & MSG_DONTWAIT | MSG_PEEK)?;
            let mut arrivals = lock(&self.arrivals);
            self.forget_taken(&mut arrivals)?;
            let data = match peek(&self.theirs) {
                // Another thread was quicker.
                Err(Errno::EAGAIN) => continue,
                peeked => peeked?.data,
            };
            while arrivals.pop_front_if(|first| first.length != data.len()).is_some() {}
            let source = arrivals.front().map_or(Ok(Vec::new()), |first| first.source.clone());
            if flags & MSG_PEEK == 0 || source.is_err() {
                arrivals.pop_front();
                discard(&self.theirs, 0);
            }
            return Ok(Datagram { data, source: source? });
        }
    }

    fn deliver(
        &self,
        arrivals: &mut VecDeque<Arrival>,
        data: &[u8],
        source: Result<Vec<u8>>,
    ) -> Result<()> {
        self.forget_taken(arrivals)?;
        sys::send(&self.ours, data, MSG_DONTWAIT, &[])?;
        arrivals.push_back(Arrival { length: data.len(), source });
        Ok(())
    }

    /// The bytes that are left tell how many messages the sandbox has read by itself.
    fn forget_taken(&self, arrivals: &mut VecDeque<Arrival>) -> Result<()> {
        if !is_ready(&self.theirs, PollFlags::POLLIN) {
            arrivals.clear();
        }
        let unread = sys::unread_bytes(&self.theirs)?;
        let mut listed: usize = arrivals.iter().map(|arrival| arrival.length).sum();
        while let Some(taken) = arrivals.pop_front_if(|_| listed > unread) {
            listed -= taken.length;
        }
        Ok(())
    }

    /// After `shutdown`, the end of the stream reads as an empty message for ever.
    fn is_shut_down(&self) -> bool {
        is_ready(&self.ours, PollFlags::from_bits_retain(libc::POLLRDHUP))
    }
}

fn is_ready(socket: &OwnedFd, events: PollFlags) -> bool {
    poll(&mut [PollFd::new(socket.as_fd(), events)], PollTimeout::ZERO) != Ok(0)
}

/// A copy of the next datagram, which stays where it is until there is room for it elsewhere.
fn peek(socket: &OwnedFd) -> Result<Datagram> {
    let (length, source) = sys::receive(socket, &mut [], MSG_PEEK | MSG_DONTWAIT)?;
    let mut data = vec![0; length];
    sys::receive(socket, &mut data, MSG_PEEK | MSG_DONTWAIT)?;
    Ok(Datagram { data, source })
}

fn discard(socket: &OwnedFd, flags: i32) {
    let _ = sys::receive(socket, &mut [], flags | MSG_DONTWAIT);
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;

    use super::super::address;
    use super::*;

    fn bound() -> UdpSocket {
        UdpSocket::bind("127.0.0.1:0").unwrap()
    }

    #[test]
    fn a_plain_read_does_not_shift_the_sources() {
        let (stand_in, real, senders) =
            (StandIn::new().unwrap(), bound(), [bound(), bound(), bound()]);
        for sender in &senders {
            sender.send_to(b"same", real.local_addr().unwrap()).unwrap();
        }
        stand_in.pump(&real.into());
        nix::unistd::read(&stand_in.theirs, &mut [0; 8]).unwrap();
        for (flags, sender) in [(MSG_PEEK, 1), (0, 1), (0, 2)] {
            let Datagram { data, source } = stand_in.receive(flags).unwrap();
            assert_eq!(data, b"same");
            assert_eq!(source, address::ip(libc::AF_INET, senders[sender].local_addr().unwrap()));
        }
        assert_eq!(stand_in.receive(MSG_DONTWAIT).err(), Some(Errno::EAGAIN));
    }

    #[test]
    fn a_write_goes_to_the_peer_and_its_refusal_comes_back() {
        let (stand_in, real, peer) = (StandIn::new().unwrap(), bound(), bound());
        real.connect(peer.local_addr().unwrap()).unwrap();
        let real = real.into();
        nix::unistd::write(&stand_in.theirs, b"one").unwrap();
        stand_in.pump(&real);
        assert_eq!(peer.recv(&mut [0; 8]).unwrap(), 3);
        // It now hears only itself, and keeps the port from any other listener.
        peer.connect(peer.local_addr().unwrap()).unwrap();
        nix::unistd::write(&stand_in.theirs, b"two").unwrap();
        stand_in.pump(&real);
        assert_eq!(stand_in.receive(MSG_DONTWAIT).err(), Some(Errno::ECONNREFUSED));
    }
}
