//! Signals, tracing and `/proc`. Every process that these tests reach is one that they started.

use std::os::unix::process::CommandExt;

use hcp_tests::prelude::*;
use libc::{O_RDONLY, SIGWINCH};

/// An unconfined process that only hcp protects: it has no capability, and lets anyone trace it.
fn bystander(w: &World) -> Probe {
    const CAPABILITY_VERSION: i64 = 0x2008_0522;
    let mut probe = Probe::start(w.command(setting::fixture()).process_group(0));
    let header = Arg::Words(vec![CAPABILITY_VERSION.into()]);
    probe.does([Act::of(call!(SYS_capset, header, vec![0; 24]))]);
    let _ = probe.run(&Act::of(call!(SYS_prctl, libc::PR_SET_PTRACER, -1)));
    probe
}

fn on(process: &Process, action: &'static str, act: Act) -> Act {
    let name = process.entry("comm");
    act.logged(action, format!("pid:{} ({})", process.pid, name.trim())).failing_with(Errno::EPERM)
}

/// A process ignores this signal by default.
fn signal(process: &Process) -> Act {
    on(process, "signal", Act::of(call!(SYS_kill, process.pid, SIGWINCH)))
}

fn entry(process: &Process, name: &str) -> Act {
    open(format!("/proc/{}/{name}", process.pid), O_RDONLY)
}

#[apply(test!)]
fn signalling_another_process_needs_the_permit(w: &World) {
    let other = bystander(w);
    let pid = other.process.pid;
    let queued =
        Arg::Words([SIGWINCH, libc::SI_QUEUE].into_iter().chain([0; 14]).map(Arg::from).collect());
    let acts = [
        Act::of(call!(SYS_kill, pid, SIGWINCH)),
        Act::of(call!(SYS_tkill, pid, SIGWINCH)),
        Act::of(call!(SYS_tgkill, pid, pid, SIGWINCH)),
        Act::of(call!(SYS_rt_sigqueueinfo, pid, SIGWINCH, queued.clone())),
        Act::of(call!(SYS_rt_tgsigqueueinfo, pid, pid, SIGWINCH, queued)),
        Act::of(call!(SYS_pidfd_open, pid, 0)).then(call!(
            SYS_pidfd_send_signal,
            FIRST,
            SIGWINCH,
            0,
            0
        )),
        Act::of(call!(SYS_kill, -pid, SIGWINCH)),
    ];
    w.under("")
        .refuses(missing(), acts.map(|act| on(&other.process, "signal", act)))
        .until("--permit process");
}

#[apply(test!)]
fn a_sandbox_signals_and_sees_its_own_processes(w: &World) {
    let mut probe = w.confined("");
    let (own, orphan) = (probe.process.clone(), probe.daemonize());
    probe.does([signal(&own), signal(&own).in_child(), signal(&orphan), entry(&orphan, "cmdline")]);
    probe.does([Act::of(call!(SYS_kill, orphan.pid, libc::SIGKILL))]);
    orphan.ends();
}

#[apply(test!)]
fn a_signal_to_its_own_group_spares_those_outside_the_sandbox(w: &World) {
    let other = bystander(w);
    let script = "trap 'echo caught' TERM; kill -TERM 0; echo alive";
    let mut command = w.exec("");
    let done = command.process_group(other.process.pid).args(["sh", "-c", script]).finish();
    assert_eq!(done.ok(), "caught\nalive\n");
    assert!(other.finish().success());
}

#[apply(test!)]
fn no_permit_gives_control_of_another_process(w: &World) {
    let other = bystander(w);
    let (process, pid) = (&other.process, other.process.pid);
    let start = u64::from_str_radix(process.entry("maps").split('-').next().unwrap(), 16).unwrap();
    let vector = |base: Arg| Arg::Words(vec![base, 4.into()]);
    let calls = [
        call!(SYS_ptrace, libc::PTRACE_SEIZE, pid, 0, 0),
        call!(SYS_process_vm_readv, pid, vector(Arg::Out(4)), 1, vector(start.into()), 1, 0),
        call!(SYS_prlimit64, pid, libc::RLIMIT_CORE, vec![0; 16], 0),
        call!(SYS_setpriority, libc::PRIO_PROCESS, pid, 19),
        call!(SYS_sched_setaffinity, pid, 8, vec![0xff; 8]),
        call!(SYS_sched_setscheduler, pid, libc::SCHED_BATCH, vec![0; 4]),
        call!(SYS_ioprio_set, 1, pid, 2 << 13 | 7),
    ];
    let own_limit = call!(SYS_prlimit64, 0, libc::RLIMIT_CORE, vec![0; 16], 0);
    w.under("--permit process")
        .refuses(never(), calls.map(|call| on(process, "ptrace", Act::of(call).in_child())))
        .unlike([own_limit, call!(SYS_setpriority, libc::PRIO_PROCESS, 0, 19)].map(Act::of));
}

#[apply(test!)]
fn seeing_another_process_needs_the_permit(w: &World) {
    let other = bystander(w);
    let thread = format!("task/{}/cmdline", other.process.pid);
    w.under("--read /proc")
        .refuses(missing(), ["cmdline", "status", &thread].map(|it| entry(&other.process, it)))
        .until_only("--permit process");
}

#[apply(test!)]
fn nothing_opens_the_environment_memory_or_directories_of_another_process(w: &World) {
    let mut other = bystander(w);
    let held = other.run(&Act::of(call!(SYS_fcntl, 0, libc::F_DUPFD, 9))).unwrap();
    let (by_root, pipe) = (w.expand("root~/app/README.md"), format!("fd/{held}"));
    let thread = format!("task/{}/environ", other.process.pid);
    let names = ["environ", &thread, "mem", "maps", "cwd/app/README.md", &by_root, &pipe];
    let acts = names.map(|name| entry(&other.process, name));
    w.unconfined().does(acts.clone());
    for rights in ["--read app", "--read app --read /proc --permit process"] {
        let before = w.denials().len();
        w.confined(rights).fails(Errno::EACCES, acts.clone()).does([read("/proc/self/environ")]);
        let (log, pid) = (w.denials().split_off(before), other.process.pid.to_string());
        let count: u64 =
            log.iter().filter(|it| it.resource.contains(&pid)).map(|it| it.count).sum();
        assert!(count >= acts.len() as u64, "{log:#?}");
    }
}

#[apply(test!)]
fn no_permit_reaches_another_sandbox_or_its_supervisor(w: &World) {
    let (other, plain) = (w.confined(""), bystander(w));
    let targets = [other.process.clone(), other.process.parent(), other.supervisor()];
    w.under("--permit process")
        .refuses(protected(), targets.iter().map(signal))
        .refuses(protected(), targets.iter().map(|target| entry(target, "cmdline")))
        .unlike([signal(&plain.process), entry(&plain.process, "cmdline")]);
}

#[apply(test!)]
fn no_permit_reaches_its_own_supervisor_or_the_agent(w: &World) {
    let mut probe = w.confined("--permit process --read /proc");
    for target in [probe.process.parent(), probe.supervisor(), w.agent()] {
        let trace = Act::of(call!(SYS_ptrace, libc::PTRACE_SEIZE, target.pid, 0, 0)).in_child();
        probe.fails(Errno::EPERM, [signal(&target), trace]);
        probe.fails(Errno::EACCES, ["cmdline", "environ", "mem"].map(|it| entry(&target, it)));
    }
}

#[apply(test!)]
fn proc_self_is_the_process_that_asks(w: &World) {
    let mut probe = w.confined("");
    let own = format!("{} (hcp-fixture)", probe.process.pid);
    for path in ["/proc/self/stat", "/proc/thread-self/stat", "/dev/fd/../stat"] {
        let seen = probe.run(&read(path)).unwrap();
        assert!(seen.starts_with(&own), "{path}: {seen}");
    }
    let thread = probe.outcome(&Request::Spawn(read("/proc/thread-self/stat").calls)).unwrap();
    assert!(probe.outcome(&Request::Join).unwrap().starts_with(&format!("{thread} (")));
    probe.does([list("/proc/self/fd"), read("/proc/self/maps"), read("/proc/self/exe")]);

    let child = w.exec("--exec cat").args(["sh", "-c", "cat /proc/self/comm; :"]).finish();
    assert_eq!(child.ok(), "cat\n");
}

#[apply(test!)]
fn a_sandbox_cannot_leave_its_cgroup(w: &World) {
    needs_guest_root();
    let group = format!("/sys/fs/cgroup/{}", w.name);
    fs::create_dir(&group).unwrap();
    let procs = format!("{group}/cgroup.procs");
    w.under(&format!("--write {group}"))
        .refuses(protected(), [open(&procs, libc::O_WRONLY), mkdir(format!("{group}/below"))])
        .unlike([read(&procs)]);
    fs::remove_dir(format!("{group}/below")).and(fs::remove_dir(group)).unwrap();
}
