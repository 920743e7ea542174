//! Which calls go to the broker, and who handles each. The filter and the dispatch both come from here.

use std::sync::{Arc, LazyLock};

use libc::*;
use nix::errno::Errno;
use rustc_hash::FxHashMap;

use super::call::{Call, Outcome};
use super::files::attributes::{self, Times};
use super::files::{exec, names, open, umask, watch};
use super::listener::Notification;
use super::net::{calls as sockets, messages, options};
use super::{Sandbox, processes, restart};
use crate::supervisor::seccomp::{self, Check, Test};

type Handler = fn(&Call) -> Outcome;

const NOFOLLOW: i32 = AT_SYMLINK_NOFOLLOW;
const IOPRIO_WHO_PROCESS: u32 = 1;

#[rustfmt::skip]
const HANDLERS: &[(c_long, Handler)] = &[
    (SYS_open, |call| open::open(call, call.path(0), call.int(1), call.int(2))),
    (SYS_openat, |call| open::open(call, call.path_at(0), call.int(2), call.int(3))),
    (SYS_creat, |call| open::open(call, call.path(0), O_CREAT | O_WRONLY | O_TRUNC, call.int(1))),
    (SYS_truncate, open::truncate),
    (SYS_memfd_create, open::create_memory_file),
    (SYS_umask, umask::notice),
    (SYS_execve, |call| exec::exec(call, call.path(0), 0)),
    (SYS_execveat, |call| exec::exec(call, call.path_at(0), call.int(4))),

    (SYS_mkdir, |call| names::make_directory(call, call.path(0), call.int(1))),
    (SYS_mkdirat, |call| names::make_directory(call, call.path_at(0), call.int(2))),
    (SYS_mknod, |call| names::make_node(call, call.path(0), call.int(1), call.int(2))),
    (SYS_mknodat, |call| names::make_node(call, call.path_at(0), call.int(2), call.int(3))),
    (SYS_symlink, |call| names::make_symlink(call, call.path(1))),
    (SYS_symlinkat, |call| names::make_symlink(call, call.path_at(1))),
    (SYS_unlink, |call| names::remove(call, call.path(0), 0)),
    (SYS_rmdir, |call| names::remove(call, call.path(0), AT_REMOVEDIR)),
    (SYS_unlinkat, |call| names::remove(call, call.path_at(0), call.int(2))),
    (SYS_link, |call| names::link(call, call.path(0), call.path(1), 0)),
    (SYS_linkat, |call| names::link(call, call.path_at(0), call.path_at(2), call.int(4))),
    (SYS_rename, |call| names::rename(call, call.path(0), call.path(1), 0)),
    (SYS_renameat, |call| names::rename(call, call.path_at(0), call.path_at(2), 0)),
    (SYS_renameat2, |call| names::rename(call, call.path_at(0), call.path_at(2), call.int(4))),

    (SYS_chmod, |call| attributes::mode(call, &call.file(call.path(0), 0)?, call.int(1))),
    (SYS_fchmod, |call| attributes::mode(call, &call.descriptor(call.int(0))?, call.int(1))),
    (SYS_fchmodat, |call| attributes::mode(call, &call.file(call.path_at(0), 0)?, call.int(2))),
    (SYS_fchmodat2, |call| {
        attributes::mode(call, &call.file(call.path_at(0), call.int(3))?, call.int(2))
    }),
    (SYS_chown, |call| attributes::owner(call, &call.file(call.path(0), 0)?, 1)),
    (SYS_lchown, |call| attributes::owner(call, &call.file(call.path(0), NOFOLLOW)?, 1)),
    (SYS_fchown, |call| attributes::owner(call, &call.descriptor(call.int(0))?, 1)),
    (SYS_fchownat, |call| attributes::owner(call, &call.file(call.path_at(0), call.int(4))?, 2)),
    (SYS_utime, |call| attributes::times(call, call.path(0), 0, call.arguments[1], Times::Seconds)),
    (SYS_utimes, |call| {
        attributes::times(call, call.path(0), 0, call.arguments[1], Times::Microseconds)
    }),
    (SYS_futimesat, |call| {
        attributes::times(call, call.path_at(0), 0, call.arguments[2], Times::Microseconds)
    }),
    (SYS_utimensat, |call| {
        attributes::times(call, call.path_at(0), call.int(3), call.arguments[2], Times::Nanoseconds)
    }),
    (SYS_setxattr, |call| attributes::set_xattr(call, &call.file(call.path(0), 0)?)),
    (SYS_lsetxattr, |call| attributes::set_xattr(call, &call.file(call.path(0), NOFOLLOW)?)),
    (SYS_fsetxattr, |call| attributes::set_xattr(call, &call.descriptor(call.int(0))?)),
    (SYS_removexattr, |call| attributes::remove_xattr(call, &call.file(call.path(0), 0)?)),
    (SYS_lremovexattr, |call| attributes::remove_xattr(call, &call.file(call.path(0), NOFOLLOW)?)),
    (SYS_fremovexattr, |call| attributes::remove_xattr(call, &call.descriptor(call.int(0))?)),
    (SYS_inotify_init, |call| watch::create(call, 0)),
    (SYS_inotify_init1, |call| watch::create(call, call.int(0))),
    (SYS_inotify_add_watch, watch::add),

    (SYS_socket, sockets::create),
    (SYS_socketpair, sockets::create_pair),
    (SYS_connect, sockets::connect),
    (SYS_bind, sockets::bind),
    (SYS_listen, sockets::listen),
    (SYS_sendto, messages::send_to),
    (SYS_sendmsg, messages::send_one),
    (SYS_sendmmsg, messages::send_many),
    (SYS_recvfrom, messages::receive_from),
    (SYS_recvmsg, messages::receive_one),
    (SYS_recvmmsg, messages::receive_many),
    (SYS_getsockname, options::own_name),
    (SYS_getpeername, options::peer_name),
    (SYS_getsockopt, options::get),
    (SYS_setsockopt, options::set),

    (SYS_rt_sigaction, restart::notice_handler),
    (SYS_kill, processes::kill),
    (SYS_tkill, |call| processes::signal(call, call.int(0), call.int(1))),
    (SYS_tgkill, |call| processes::signal(call, call.int(1), call.int(2))),
    (SYS_rt_sigqueueinfo, |call| processes::signal(call, call.int(0), call.int(1))),
    (SYS_rt_tgsigqueueinfo, |call| processes::signal(call, call.int(1), call.int(2))),
    (SYS_pidfd_send_signal, processes::signal_by_descriptor),
    (SYS_ptrace, |call| match call.int(0) {
        0 => processes::trace_me(call),
        _ => processes::control(call, call.int(1)),
    }),
    (SYS_process_vm_readv, |call| processes::control(call, call.int(0))),
    (SYS_process_vm_writev, |call| processes::control(call, call.int(0))),
    (SYS_prlimit64, |call| processes::control(call, call.int(0))),
    (SYS_sched_setaffinity, |call| processes::control(call, call.int(0))),
    (SYS_sched_setparam, |call| processes::control(call, call.int(0))),
    (SYS_sched_setscheduler, |call| processes::control(call, call.int(0))),
    (SYS_sched_setattr, |call| processes::control(call, call.int(0))),
    (SYS_setpriority, |call| processes::control(call, call.int(1))),
    (SYS_ioprio_set, |call| processes::control(call, call.int(1))),
];

pub fn handle(sandbox: &Arc<Sandbox>, notification: Notification) -> Outcome {
    static BY_NUMBER: LazyLock<FxHashMap<c_long, Handler>> =
        LazyLock::new(|| HANDLERS.iter().copied().collect());
    let handler = BY_NUMBER.get(&notification.number).ok_or(Errno::ENOSYS)?;
    handler(&Call::new(sandbox, notification))
}

/// Whether a call is trapped, and is not one of those that may continue and then wait in the kernel.
pub fn blocks_only_in_broker(number: c_long) -> bool {
    let transfers =
        [SYS_sendto, SYS_sendmsg, SYS_sendmmsg, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg];
    !transfers.contains(&number) && HANDLERS.iter().any(|&(trapped, _)| trapped == number)
}

/// What this enforcer adds to the allow-list.
pub fn checks() -> Vec<(c_long, Check)> {
    let notify = |&(number, _): &(c_long, Handler)| {
        let check = move |tests| (number, Check::new(tests, seccomp::Outcome::Notify));
        conditions(number).into_iter().map(check)
    };
    refusals().into_iter().chain(HANDLERS.iter().flat_map(notify)).collect()
}

/// A call goes to the broker if all the tests of any one list hold.
#[allow(non_upper_case_globals)]
fn conditions(number: c_long) -> Vec<Vec<Test>> {
    let is_set = |argument| Test::equals(argument, 0).negated();
    let is_not = |argument, value: c_int| Test::equals(argument, value as u32).negated();
    match number {
        // An `O_PATH` descriptor gives nothing, until it is used in a call that is judged.
        SYS_open => vec![vec![Test::masked(1, O_PATH as u32, 0)]],
        SYS_openat => vec![vec![Test::masked(2, O_PATH as u32, 0)]],
        SYS_socketpair => {
            let is_not_kind =
                |kind| Test::masked(1, sockets::KIND_MASK as u32, kind as u32).negated();
            vec![
                vec![is_not(0, AF_UNIX)],
                vec![is_not_kind(SOCK_STREAM), is_not_kind(SOCK_SEQPACKET)],
            ]
        }
        // With no address, these are `send` and `recv`.
        SYS_sendto | SYS_recvfrom => vec![vec![is_set(4)], vec![is_set(4).high()]],
        SYS_getsockopt | SYS_setsockopt => {
            let at = |level: c_int| Test::equals(1, level as u32);
            let named =
                options::OF_REAL_SOCKET.map(|it| vec![at(SOL_SOCKET), Test::equals(2, it as u32)]);
            [vec![at(IPPROTO_IP)], vec![at(IPPROTO_IPV6)]].into_iter().chain(named).collect()
        }
        SYS_ptrace => [PTRACE_TRACEME, PTRACE_ATTACH, PTRACE_SEIZE]
            .map(|it| vec![Test::equals(0, it as _)])
            .into(),
        SYS_rt_sigaction => {
            let sets = |signal| {
                [is_set(1), is_set(1).high()].map(|it| vec![Test::equals(0, signal as u32), it])
            };
            restart::ROUTINE.into_iter().flat_map(sets).collect()
        }
        SYS_prlimit64 => vec![vec![is_set(0), is_set(2)], vec![is_set(0), is_set(2).high()]],
        SYS_sched_setaffinity | SYS_sched_setparam | SYS_sched_setscheduler | SYS_sched_setattr => {
            vec![vec![is_set(0)]]
        }
        SYS_setpriority | SYS_ioprio_set => vec![vec![is_set(1)]],
        _ => vec![Vec::new()],
    }
}

/// What the broker cannot stand behind.
fn refusals() -> Vec<(c_long, Check)> {
    let fail =
        |number, tests: &[Test], errno| (number, Check::new(tests, seccomp::Outcome::Fail(errno)));
    let is = |argument, value: c_int| Test::equals(argument, value as u32);
    vec![
        // Its flags lie in memory. Libraries fall back on `openat`.
        fail(SYS_openat2, &[], ENOSYS),
        // A program's own Landlock rules would not hold for what the broker does in its name.
        fail(SYS_landlock_create_ruleset, &[], EOPNOTSUPP),
        // Were the supervisor to die, a listener of the sandbox's own could let its calls continue.
        fail(SYS_seccomp, &[Test::has_any(1, SECCOMP_FILTER_FLAG_NEW_LISTENER as u32)], EBUSY),
        // The broker could not read a path from that process again. Key agents exit if this fails.
        fail(SYS_prctl, &[is(0, PR_SET_DUMPABLE), is(1, 0)], 0),
        // It leaves the connecting to a later `sendmsg`.
        fail(SYS_setsockopt, &[is(1, IPPROTO_TCP), is(2, TCP_FASTOPEN_CONNECT)], EOPNOTSUPP),
        // A group or a user takes in processes outside the sandbox.
        fail(SYS_setpriority, &[is(0, PRIO_PROCESS as c_int).negated()], EPERM),
        fail(SYS_ioprio_set, &[Test::equals(0, IOPRIO_WHO_PROCESS).negated()], EPERM),
    ]
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn each_call_has_one_handler_and_is_on_the_allow_list() {
        let numbers: HashSet<_> = HANDLERS.iter().map(|(number, _)| number).collect();
        assert_eq!(numbers.len(), HANDLERS.len());
        let allowed = seccomp::allowed();
        assert!(checks().iter().all(|(number, _)| allowed.contains_key(number)));
    }
}
