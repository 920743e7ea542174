//! The calls that have no safe wrapper, or none that passes a target's raw arguments through.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::{NixPath, Result};

/// The version of the running kernel's Landlock.
pub fn landlock_abi() -> Result<i32> {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the attributes must be null, and nothing is made.
    let abi = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) };
    Errno::result(abi as i32)
}

/// Makes a signal do nothing but end the blocking call of the thread that gets it.
pub fn interrupt_on(signal: Signal) -> Result<()> {
    extern "C" fn nothing(_: libc::c_int) {}
    let action = SigAction::new(SigHandler::Handler(nothing), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler does nothing.
    unsafe { sigaction(signal, &action) }.map(drop)
}

/// Sets an extended attribute, or removes it if there is no value.
pub fn change_xattr(path: &str, name: &CStr, value: Option<(&[u8], i32)>) -> Result<()> {
    // SAFETY: both strings end in a zero, and the value is as long as is said.
    let result = path.with_nix_path(|path| unsafe {
        match value {
            Some((bytes, flags)) => libc::setxattr(
                path.as_ptr(),
                name.as_ptr(),
                bytes.as_ptr().cast(),
                bytes.len(),
                flags,
            ),
            None => libc::removexattr(path.as_ptr(), name.as_ptr()),
        }
    })?;
    Errno::result(result).map(drop)
}

pub fn folds_case(directory: impl AsFd) -> bool {
    const FS_CASEFOLD_FL: libc::c_long = 0x4000_0000;
    let mut flags: libc::c_long = 0;
    // SAFETY: the request writes one integer, and leaves it alone on failure.
    unsafe { libc::ioctl(directory.as_fd().as_raw_fd(), libc::FS_IOC_GETFLAGS, &mut flags) };
    flags & FS_CASEFOLD_FL != 0
}

pub fn mount_id(file: impl AsFd) -> Result<u64> {
    /// `struct statx` as words, which not every libc declares.
    const WORDS: usize = 32;
    const MOUNT_ID: usize = 18;
    const STATX_MNT_ID: u32 = 0x1000;
    let (file, mut found) = (file.as_fd().as_raw_fd(), [0u64; WORDS]);
    // SAFETY: the path ends in a zero, and the buffer has the size of the kernel's structure.
    Errno::result(unsafe {
        libc::syscall(
            libc::SYS_statx,
            file,
            c"".as_ptr(),
            libc::AT_EMPTY_PATH,
            STATX_MNT_ID,
            &mut found,
        )
    })?;
    Ok(found[MOUNT_ID])
}

/// Takes the result of a call that makes a descriptor.
///
/// # Safety
///
/// Nothing else may own it.
pub unsafe fn own(result: i32) -> Result<OwnedFd> {
    // SAFETY: the caller's promise.
    Errno::result(result).map(|raw| unsafe { OwnedFd::from_raw_fd(raw) })
}

/// `renameat2`, which not every libc has. Each end is a directory and a name in it.
pub fn rename(from: (impl AsFd, &[u8]), to: (impl AsFd, &[u8]), flags: u32) -> Result<()> {
    let (old, new) = (from.0.as_fd().as_raw_fd(), to.0.as_fd().as_raw_fd());
    let result = from.1.with_nix_path(|from| {
        // SAFETY: both strings end in a zero.
        to.1.with_nix_path(|to| unsafe {
            libc::syscall(libc::SYS_renameat2, old, from.as_ptr(), new, to.as_ptr(), flags)
        })
    })??;
    Errno::result(result).map(drop)
}
