//! The system calls that a sandbox may make at all, under either enforcer.

mod calls;
mod program;

use std::io;
use std::os::fd::OwnedFd;

pub use self::calls::allowed;
use self::program::Program;
pub use self::program::{Check, Outcome, Test};

/// The allow-list, ready to install.
pub struct Filter {
    program: Program,
    notifies: bool,
}

impl Filter {
    /// `traps` are checked after the list's own refusals, and only for calls that it allows.
    pub fn new(traps: &[(i64, Check)]) -> Self {
        let mut calls = allowed();
        for (number, check) in traps {
            calls.entry(*number).and_modify(|checks| checks.push(check.clone()));
        }
        let notifies = traps.iter().any(|(_, check)| check.outcome == Outcome::Notify);
        Self { program: Program::assemble(&calls), notifies }
    }

    pub fn notifies(&self) -> bool {
        self.notifies
    }

    /// Holds this thread, and all that it starts, to the filter. If a trap notifies, this returns the
    /// descriptor on which that is heard.
    #[allow(unsafe_code)]
    pub fn install(&self) -> io::Result<Option<OwnedFd>> {
        // Once a call has been received, a signal must not restart it: the broker may have done it.
        let listen =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        let flags = if self.notifies { listen } else { 0 };
        let instructions = self.program.instructions();
        let program = libc::sock_fprog {
            len: instructions.len() as u16,
            filter: instructions.as_ptr().cast_mut(),
        };
        // SAFETY: `program` points at `len` instructions, which the kernel only reads.
        let result = unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        };
        let listener = nix::errno::Errno::result(result)? as i32;
        // SAFETY: with NEW_LISTENER the result is a new descriptor, which nothing else owns.
        Ok(self.notifies.then(|| unsafe { std::os::fd::FromRawFd::from_raw_fd(listener) }))
    }
}
