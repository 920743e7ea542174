//! The kernel's side of seccomp notification.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::Result;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// A system call that a thread of the sandbox is waiting in.
#[derive(Clone, Copy)]
pub struct Notification {
    pub id: u64,
    pub thread: i32,
    pub number: i64,
    pub arguments: [u64; 6],
}

pub enum Answer {
    Return(i64),
    Fail(i32),
    /// The kernel makes the call. It reads memory and descriptors afresh, so whatever the broker saw
    /// there must not be what makes this safe.
    Continue,
    /// The call returns a copy of this descriptor.
    Descriptor {
        file: OwnedFd,
        close_on_exec: bool,
    },
}

pub struct Listener(OwnedFd);

impl Listener {
    pub fn new(descriptor: OwnedFd) -> Self {
        const SYNC_WAKE_UP: u64 = 1;
        // The target and the broker take turns on one CPU, and wake no idle one. It needs Linux 6.6.
        // SAFETY: the argument is a number.
        unsafe {
            libc::ioctl(descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP)
        };
        Self(descriptor)
    }

    pub fn receive(&self) -> Result<Notification> {
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut raw = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        // SAFETY: this is the structure that the request takes.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut raw) }?;
        let (number, arguments) = (raw.data.nr.into(), raw.data.args);
        Ok(Notification { id: raw.id, thread: raw.pid as i32, number, arguments })
    }

    /// Whether the thread still waits, which also proves that its id has not passed to another.
    pub fn is_waiting(&self, mut id: u64) -> bool {
        // SAFETY: the request takes a 64-bit id.
        uninterrupted(|| unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) })
            .is_ok()
    }

    pub fn has_backlog(&self) -> bool {
        self.events().contains(PollFlags::POLLIN)
    }

    /// Whether the last process that could notify has gone.
    pub fn is_deserted(&self) -> bool {
        self.events().contains(PollFlags::POLLHUP)
    }

    /// Gives the waiting thread a copy of a descriptor, and returns its number there.
    pub fn install(&self, id: u64, file: BorrowedFd, close_on_exec: bool) -> Result<i32> {
        let newfd_flags = if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
        let srcfd = file.as_raw_fd() as u32;
        // `SECCOMP_ADDFD_FLAG_SEND` would save a step. But if a signal or a stop interrupts that
        // request, the call counts as answered, and returns descriptor 0.
        let mut raw = libc::seccomp_notif_addfd { id, flags: 0, srcfd, newfd: 0, newfd_flags };
        // SAFETY: this is the structure that the request takes.
        uninterrupted(|| unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut raw) })
    }

    /// A thread that has been killed meanwhile needs no answer, so this cannot fail.
    pub fn answer(&self, id: u64, answer: Answer) {
        let (val, error, flags) = match answer {
            Answer::Return(value) => (value, 0, 0),
            Answer::Fail(errno) => (0, -errno, 0),
            Answer::Continue => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Descriptor { file, close_on_exec } => {
                match self.install(id, file.as_fd(), close_on_exec) {
                    Ok(number) => (number.into(), 0, 0),
                    Err(errno) => (0, -(errno as i32), 0),
                }
            }
        };
        let mut raw = libc::seccomp_notif_resp { id, val, error, flags };
        // SAFETY: this is the structure that the request takes.
        let _ = uninterrupted(|| unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut raw) });
    }

    fn events(&self) -> PollFlags {
        let mut polled = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
        let _ = poll(&mut polled, PollTimeout::ZERO);
        polled[0].revents().unwrap_or(PollFlags::empty())
    }

    /// # Safety
    ///
    /// `T` must be the type that `request` takes.
    unsafe fn request<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<i32> {
        // SAFETY: the caller's promise.
        Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut *argument) })
    }
}

fn uninterrupted(mut call: impl FnMut() -> Result<i32>) -> Result<i32> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            result => return result,
        }
    }
}
