//! What a child must do between `fork` and `exec`.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::RawFd;
use std::os::unix::process::{CommandExt, parent_id};
use std::process::{self, Command};

/// Has the kernel kill the child when the thread that spawns it ends, however that happens.
pub fn die_with_caller(command: &mut Command) {
    let caller = process::id();
    let arrange = move || {
        // SAFETY: this request takes only integers.
        check(unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) })?;
        // No signal comes for a caller that has died already.
        if parent_id() == caller { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
    };
    // SAFETY: the closure only makes system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(arrange) };
}

/// Passes `fd` to this child alone, under the same number. It must stay open until the spawn.
pub fn inherit(command: &mut Command, fd: RawFd) {
    // SAFETY: this request takes only integers, and changes only the child's descriptor table.
    let keep_open = move || check(unsafe { libc::fcntl(fd, libc::F_SETFD, 0) });
    // SAFETY: the closure only makes a system call; it neither allocates nor locks.
    unsafe { command.pre_exec(keep_open) };
}

/// Gives the child a mount namespace of its own in which every mount is read-only.
pub fn make_mounts_read_only(command: &mut Command) {
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: 0,
    };
    let arrange = move || {
        // SAFETY: this call takes only an integer.
        check(unsafe { libc::unshare(libc::CLONE_NEWNS) })?;
        // SAFETY: the path is terminated, and the size is that of the structure pointed to.
        check(unsafe {
            libc::syscall(
                libc::SYS_mount_setattr,
                libc::AT_FDCWD,
                c"/".as_ptr(),
                libc::AT_RECURSIVE,
                &raw const attributes,
                size_of_val(&attributes),
            )
        })
    };
    // SAFETY: the closure only makes system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(arrange) };
}

pub fn is_root() -> bool {
    // SAFETY: this call takes nothing and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

fn check(result: impl Into<i64>) -> io::Result<()> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
