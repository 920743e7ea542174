//! The thread that moves datagrams, sees connections complete, and sweeps for closed sockets.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use nix::Result;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::supervisor::landlock::{Sandbox, lock, pool};

/// Sweeps come this often after a socket is made, and then ever more seldom.
const FIRST_SWEEP: Duration = Duration::from_millis(20);
const LAST_SWEEP: Duration = Duration::from_secs(1);
/// No socket has this inode.
const WAKE: u64 = 0;

pub struct Pump {
    epoll: Epoll,
    bell: EventFd,
    /// Whether the next sweep is near, so that a new socket need not ring.
    is_alert: AtomicBool,
}

impl Pump {
    /// Most servers never make a socket, so it starts with the first.
    pub fn of(sandbox: &Arc<Sandbox>) -> Result<Arc<Self>> {
        let mut started = lock(&sandbox.sockets.pump);
        if let Some(pump) = &*started {
            return Ok(pump.clone());
        }
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        epoll.add(&bell, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, WAKE))?;
        let pump = Arc::new(Self { epoll, bell, is_alert: false.into() });
        let (running, sandbox) = (pump.clone(), sandbox.clone());
        pool::spawn(move || running.run(&sandbox)).map_err(|_| Errno::ENOMEM)?;
        Ok(started.insert(pump).clone())
    }

    /// Has the socket of this key looked at whenever `descriptor` becomes ready.
    pub fn watch(&self, descriptor: impl AsFd, key: u64, events: EpollFlags) -> Result<()> {
        match self.epoll.add(descriptor, EpollEvent::new(events | EpollFlags::EPOLLET, key)) {
            Err(Errno::EEXIST) => Ok(()),
            added => added,
        }
    }

    pub fn sweep_soon(&self) {
        if !self.is_alert.swap(true, SeqCst) {
            self.wake();
        }
    }

    pub fn wake(&self) {
        let _ = self.bell.write(1);
    }

    fn run(&self, sandbox: &Sandbox) {
        let sockets = &sandbox.sockets;
        let (mut interval, mut due) = (FIRST_SWEEP, None::<Instant>);
        let mut events = [EpollEvent::empty(); 64];
        while !sandbox.pool.is_stopping() {
            let left =
                due.map(|due| due.saturating_duration_since(Instant::now()).as_millis() as u16 + 1);
            let count = self.epoll.wait(&mut events, EpollTimeout::from(left)).unwrap_or(0);
            for key in events[..count].iter().map(EpollEvent::data) {
                if key == WAKE {
                    let soon = Instant::now() + FIRST_SWEEP;
                    (interval, due) = (FIRST_SWEEP, Some(due.map_or(soon, |due| due.min(soon))));
                } else if let Some(socket) = sockets.held.get(key) {
                    socket.pump();
                    sockets.release_if_connected(&socket);
                }
            }
            if due.is_some_and(|due| due <= Instant::now()) {
                self.is_alert.store(false, SeqCst);
                sockets.held.sweep(sandbox.keeper).iter().for_each(|closed| closed.pump());
                sockets.detours.sweep(sandbox.keeper);
                due = (sockets.held.len() + sockets.detours.len() > 0)
                    .then(|| Instant::now() + interval);
                interval = (interval * 2).min(LAST_SWEEP);
            }
        }
    }
}
