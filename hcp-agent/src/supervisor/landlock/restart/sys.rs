//! `ptrace` and `waitpid`, with signals as numbers: nix cannot name the real-time ones.

#![allow(unsafe_code)]

use std::mem::offset_of;

use libc::user_regs_struct;
use nix::Result;
use nix::errno::Errno;

/// Why a traced thread has stopped.
pub struct Stop {
    pub thread: i32,
    pub signal: i32,
    /// A `PTRACE_EVENT_*`, or zero if the signal is about to be delivered.
    pub event: i32,
}

/// Waits until a thread that this one traces stops. There is none once they have all gone.
pub fn next_stop() -> Option<Stop> {
    loop {
        let mut status = 0;
        // SAFETY: the pointer is to a live integer.
        let waited = unsafe { libc::waitpid(-1, &mut status, libc::__WALL | libc::__WNOTHREAD) };
        match Errno::result(waited) {
            Ok(thread) if libc::WIFSTOPPED(status) => {
                return Some(Stop { thread, signal: libc::WSTOPSIG(status), event: status >> 16 });
            }
            Ok(_) | Err(Errno::EINTR) => {}
            Err(_) => return None,
        }
    }
}

/// Traces a thread and those that it starts, without stopping it.
pub fn seize(thread: i32) -> Result<()> {
    let options = libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEEXEC;
    request(libc::PTRACE_SEIZE as _, thread, 0, options.into())
}

pub fn resume(thread: i32, signal: i32) -> Result<()> {
    request(libc::PTRACE_CONT as _, thread, 0, signal.into())
}

/// Leaves a thread stopped as job control would, until a `SIGCONT`.
pub fn leave_stopped(thread: i32) -> Result<()> {
    request(libc::PTRACE_LISTEN as _, thread, 0, 0)
}

pub fn detach(thread: i32) -> Result<()> {
    request(libc::PTRACE_DETACH as _, thread, 0, 0)
}

/// The number of the call that a stopped thread is leaving, and its result.
pub fn call_of(thread: i32) -> Result<(i64, i64)> {
    let register = |offset: usize| {
        let mut value = 0i64;
        // SAFETY: the request writes one word.
        let result = unsafe {
            libc::syscall(libc::SYS_ptrace, libc::PTRACE_PEEKUSER, thread, offset, &mut value)
        };
        Errno::result(result).map(|_| value)
    };
    Ok((
        register(offset_of!(user_regs_struct, orig_rax))?,
        register(offset_of!(user_regs_struct, rax))?,
    ))
}

pub fn set_result(thread: i32, result: i64) -> Result<()> {
    request(libc::PTRACE_POKEUSER as _, thread, offset_of!(user_regs_struct, rax), result)
}

fn request(request: libc::c_long, thread: i32, offset: usize, value: i64) -> Result<()> {
    // SAFETY: none of this file's requests takes either argument for a pointer.
    Errno::result(unsafe { libc::syscall(libc::SYS_ptrace, request, thread, offset, value) })
        .map(drop)
}
