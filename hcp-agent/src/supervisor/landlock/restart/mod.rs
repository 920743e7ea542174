//! Keeps signals from failing calls that cannot fail that way unconfined.
//!
//! A signal that comes before the broker has received a call ends it with `EINTR`, unless its handler
//! has `SA_RESTART`. Python's have not, and Python does not retry `mkdir`. Only a tracer can change the
//! result before the handler runs, so a process with such a handler is traced, for its signals alone.

mod sys;

use std::collections::HashSet;
use std::sync::{Arc, Mutex, mpsc};

use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGIO, SIGPROF, SIGUSR2, SIGVTALRM, SIGWINCH};
use nix::Result;

use self::sys::Stop;
use super::call::{Call, Outcome};
use super::listener::Answer;
use super::procfs::Status;
use super::{Sandbox, lock, pool, traps};
use crate::host::process::numbered;

/// The signals that a program gets in the course of its work, and outlives.
pub const ROUTINE: [i32; 8] =
    [SIGALRM, SIGVTALRM, SIGPROF, SIGCHLD, SIGUSR2, SIGWINCH, SIGHUP, SIGIO];
/// The kernel turns this into `EINTR` or a restart, whichever the handler asked for.
pub const ERESTARTSYS: i32 = 512;
/// This one is always a restart.
const ERESTARTNOINTR: i32 = 513;

/// The threads whose call really did block, so that `EINTR` is its true result.
#[derive(Default)]
pub struct Interrupted(Mutex<HashSet<i32>>);

impl Interrupted {
    pub fn add(&self, thread: i32) {
        lock(&self.0).insert(thread);
    }
}

/// For `rt_sigaction` on a routine signal.
pub fn notice_handler(call: &Call) -> Outcome {
    if let Ok([handler, flags]) = call.read::<[usize; 2]>(call.arguments[1])
        && ![libc::SIG_DFL, libc::SIG_IGN].contains(&handler)
        && flags & libc::SA_RESTART as usize == 0
    {
        cover(call, call.thread);
    }
    Ok(Answer::Continue)
}

/// Every Node process has such a handler for `SIGUSR1`, so that counts only once it is sent.
pub fn notice_signal(call: &Call, thread: i32, signal: i32) {
    if signal == libc::SIGUSR1 {
        cover(call, thread);
    }
}

/// Traces the process of one of the sandbox's threads, unless something does already.
fn cover(call: &Call, thread: i32) {
    if Status::read(thread).and_then(|status| status.id("TracerPid")) != Ok(0) {
        return;
    }
    let (sandbox, (seizing, seized)) = (call.sandbox.clone(), mpsc::channel::<()>());
    // Only the thread that attached can act on a tracee.
    let _ = pool::spawn(move || {
        seize_all(thread);
        drop(seizing);
        follow(&sandbox);
    });
    let _ = seized.recv();
}

/// Goes on until a pass finds nothing new, since a thread may start another before it is seized.
fn seize_all(thread: i32) {
    let threads = || numbered(&format!("/proc/{thread}/task"));
    while threads().filter(|&each| sys::seize(each).is_ok()).count() > 0 {}
}

fn follow(sandbox: &Arc<Sandbox>) {
    while let Some(Stop { thread, signal, event }) = sys::next_stop() {
        // Each of these fails only if the thread has been killed meanwhile.
        let _ = match event {
            0 => restart_if_unheard(sandbox, thread).and(sys::resume(thread, signal)),
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => sys::leave_stopped(thread),
            // The new program starts with no handlers.
            libc::PTRACE_EVENT_EXEC => sys::detach(thread),
            _ => sys::resume(thread, 0),
        };
    }
}

fn restart_if_unheard(sandbox: &Sandbox, thread: i32) -> Result<()> {
    let did_block = lock(&sandbox.interrupted.0).remove(&thread);
    let (number, result) = sys::call_of(thread)?;
    if result == -i64::from(ERESTARTSYS) && !did_block && traps::blocks_only_in_broker(number) {
        sys::set_result(thread, -i64::from(ERESTARTNOINTR))?;
    }
    Ok(())
}
