//! Signals, tracing and limits.
//!
//! These calls name their process in a register, so one that is allowed may continue. The broker itself
//! sends the signals that Landlock's scope would stop, and those whose receiver could change meanwhile.

use std::path::Path;

use hcp_common::{Action, Reason, Relation, Verdict, process_verdict};
use nix::Result;
use nix::errno::Errno;
use nix::unistd::{Pid, getpgid};

use super::call::{Call, Outcome, done};
use super::listener::Answer;
use super::procfs::{self, Peer, Status};
use super::restart;
use crate::host::process::Process;
use crate::wire::denial::Resource;

/// Judges an action on the process of `thread`, and returns what that process is to the sandbox.
pub fn require(call: &Call, action: Action, thread: i32) -> Result<Relation> {
    if is_callers(call, thread) {
        return Ok(Relation::Own);
    }
    let peer = Peer::of(thread, call.sandbox.keeper)?;
    judge(call, action, &peer, false).map(|()| peer.relation)
}

/// Runtimes signal their own threads all the time, and this is quicker than finding ancestors.
fn is_callers(call: &Call, thread: i32) -> bool {
    thread == call.thread || Path::new(&format!("/proc/{}/task/{thread}", call.thread)).exists()
}

fn judge(call: &Call, action: Action, peer: &Peer, is_probe: bool) -> Result<()> {
    let mut verdict = process_verdict(call.table.current_header().permits, peer.relation, action);
    if is_probe && !verdict.allows() {
        verdict = Verdict::of(Reason::HarmlessProbe);
    }
    call.enforce(action, verdict, || Resource::Process {
        pid: peer.pid as u32,
        name: peer.name.clone(),
    })
}

/// Traces a process, reads its memory, or changes its limits or priority.
pub fn control(call: &Call, thread: i32) -> Outcome {
    if thread > 0 {
        require(call, Action::Ptrace, thread)?;
    }
    Ok(Answer::Continue)
}

pub fn trace_me(call: &Call) -> Outcome {
    control(call, Status::read(call.thread)?.id("PPid")?)
}

/// Signals one process, or one thread of it.
pub fn signal(call: &Call, thread: i32, signal: i32) -> Outcome {
    if thread <= 0 {
        return Ok(Answer::Continue);
    }
    if !is_callers(call, thread) {
        let peer = Peer::of(thread, call.sandbox.keeper)?;
        if peer.relation != Relation::Own {
            return done(send(call, peer.pid, signal));
        }
    }
    restart::notice_signal(call, thread, signal);
    Ok(Answer::Continue)
}

pub fn signal_by_descriptor(call: &Call) -> Outcome {
    if call.int(3) != 0 {
        return Err(Errno::EINVAL);
    }
    match Status::of_descriptor(call.thread, call.int(0))?.id("Pid").map_err(|_| Errno::EBADF)? {
        ..=0 => Err(Errno::ESRCH),
        pid => done(send(call, pid, call.int(1))),
    }
}

pub fn kill(call: &Call) -> Outcome {
    let number = call.int(1);
    let group_of = |pid| getpgid(Some(Pid::from_raw(pid))).map(Pid::as_raw);
    let group = match call.int(0) {
        pid @ 1.. => return signal(call, pid, number),
        0 => group_of(call.thread)?,
        -1 => return kill_all(call, number),
        negated => negated.wrapping_neg(),
    };
    let members: Vec<_> =
        procfs::all_processes().filter(|&pid| group_of(pid) == Ok(group)).collect();
    let is_own = |&pid: &i32| {
        Peer::of(pid, call.sandbox.keeper).is_ok_and(|it| it.relation == Relation::Own)
    };
    // Group zero is whichever the caller is in by then, and it could join the supervisor's.
    if call.int(0) != 0 && !members.is_empty() && members.iter().all(is_own) {
        return Ok(Answer::Continue);
    }
    done(send_to_each(call, members, number))
}

/// The kernel spares init and the caller, and counts a refusal as a success.
fn kill_all(call: &Call, signal: i32) -> Outcome {
    let caller = call.process()?;
    let others = procfs::all_processes().filter(|&pid| pid > 1 && pid != caller).collect();
    match send_to_each(call, others, signal) {
        Err(Errno::EPERM) => done(Ok(())),
        sent => done(sent),
    }
}

/// It succeeds if any one signal was sent.
fn send_to_each(call: &Call, pids: Vec<i32>, signal: i32) -> Result<()> {
    pids.into_iter().map(|pid| send(call, pid, signal)).fold(Err(Errno::ESRCH), Result::or)
}

fn send(call: &Call, pid: i32, signal: i32) -> Result<()> {
    let errno = |error| Errno::try_from(error).unwrap_or(Errno::ESRCH);
    // Held first: if its id is reused after this, the signal goes nowhere.
    let process = Process::open(pid).map_err(errno)?;
    // The kernel's own refusal comes before any hook, and is not reported.
    process.signal(0).map_err(errno)?;
    // Signal zero only asks whether the process exists, which the error still tells.
    judge(call, Action::Signal, &Peer::of(pid, call.sandbox.keeper)?, signal == 0)?;
    process.signal(signal).map_err(errno)
}
