//! What this enforcer needs of a host, each with its remedy.

use std::io::IoSliceMut;
use std::os::fd::BorrowedFd;

use nix::errno::Errno;
use nix::sys::socket::{SockType, getsockopt, sockopt};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use super::sys;
use crate::problem::Problem;

/// It came with Linux 5.19, as did the seccomp flag that keeps a signal from repeating a call.
const OLDEST_ABI: i32 = 2;

/// The version of Landlock, if it is one that will do.
pub fn abi() -> Result<i32, Problem> {
    let newer = "use Linux 5.19 or later; on Ubuntu 22.04, install linux-generic-hwe-22.04";
    match sys::landlock_abi() {
        Ok(abi @ OLDEST_ABI..) => Ok(abi),
        Ok(abi) => Err(Problem::new(format!("Landlock version {abi} is too old")).help(newer)),
        Err(Errno::EOPNOTSUPP) => Err(Problem::new(
            "Landlock is switched off, or hcp is inside a sandbox of its own",
        )
        .help("add `landlock` to the list after `lsm=` on the kernel's command line, and reboot")),
        Err(errno) => Err(Problem::new(format!("this kernel has no Landlock: {}", errno.desc()))
            .help(format!(
                "{newer}\nin a container, its seccomp profile must allow the landlock_* calls"
            ))),
    }
}

pub fn check_procfs() -> Result<(), Problem> {
    let own = std::fs::read_link("/proc/self").ok();
    if own.is_some_and(|own| own.as_os_str() == std::process::id().to_string().as_str()) {
        return Ok(());
    }
    Err(Problem::new("/proc is missing, or shows the processes of another namespace")
        .help("mount it for this one: mount -t proc proc /proc"))
}

/// A datagram socket could send to any address, and the broker would not know.
pub fn check_stream(name: &str, stream: BorrowedFd) -> Result<(), Problem> {
    match getsockopt(&stream, sockopt::SockType) {
        Ok(SockType::Stream | SockType::SeqPacket) | Err(Errno::ENOTSOCK | Errno::EBADF) => Ok(()),
        _ => Err(Problem::new(format!(
            "standard {name} is a datagram socket, which the landlock enforcer cannot confine"
        ))
        .help("put a pipe in between, or redirect it to a file")),
    }
}

/// Tries to read a forked child's memory, in which every static is where it is here.
pub fn check_readable(child: Pid) -> Result<(), Problem> {
    static KNOWN: u8 = 1;
    let remote = RemoteIoVec { base: (&raw const KNOWN).addr(), len: 1 };
    let Err(errno) = process_vm_readv(child, &mut [IoSliceMut::new(&mut [0])], &[remote]) else {
        return Ok(());
    };
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let help = match scope.trim() {
        "2" => "kernel.yama.ptrace_scope is 2; as root: sysctl kernel.yama.ptrace_scope=1",
        "3" => "kernel.yama.ptrace_scope is 3; set it to 1 in /etc/sysctl.d, and reboot",
        _ => {
            "allow process_vm_readv in the container's seccomp profile or the host's security policy"
        }
    };
    Err(Problem::new(format!(
        "the landlock enforcer cannot read the server's calls: {}",
        errno.desc()
    ))
    .help(help))
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::os::unix::net::{UnixDatagram, UnixStream};

    use super::*;

    #[test]
    fn only_a_datagram_socket_is_refused_as_a_stream() {
        assert!(check_stream("input", UnixStream::pair().unwrap().0.as_fd()).is_ok());
        assert!(check_stream("input", nix::unistd::pipe().unwrap().0.as_fd()).is_ok());
        let refused = check_stream("input", UnixDatagram::pair().unwrap().0.as_fd()).unwrap_err();
        assert!(refused.to_string().contains("standard input is a datagram socket"));
    }
}
