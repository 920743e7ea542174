//! Modes, owners, times and extended attributes, none of which Landlock covers.

use std::ffi::CString;

use hcp_common::{Action, Kind, Rights};
use nix::Result;
use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{FchmodatFlags, Mode, UtimensatFlags, fchmodat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::chown;

use crate::supervisor::landlock::call::{Call, Outcome, done};
use crate::supervisor::landlock::handle::{File, Standing};
use crate::supervisor::landlock::lookup::At;
use crate::supervisor::landlock::{judge, sys};

const XATTR_BYTES: u64 = 1 << 16;

/// How a call lays out the access and modification times.
#[derive(Clone, Copy)]
pub enum Times {
    Seconds,
    Microseconds,
    Nanoseconds,
}

fn change(call: &Call, file: &File, apply: impl FnOnce(&str) -> Result<()>) -> Outcome {
    judge::require_use(call, Action::Write, file, Rights::ATTRIBUTES)?;
    done(apply(&file.handle.pinned_path()))
}

/// Landlock lets a `memfd` be run, so only its mode keeps it from being.
fn must_not_run(file: &File) -> bool {
    file.handle.name.standing == Standing::Anonymous
}

pub fn mode(call: &Call, file: &File, mode: i32) -> Outcome {
    if file.kind() == Kind::Symlink {
        return Err(Errno::EOPNOTSUPP);
    }
    let mode = Mode::from_bits_truncate(mode as u32 & if must_not_run(file) { !0o111 } else { !0 });
    change(call, file, |path| fchmodat(AT_FDCWD, path, mode, FchmodatFlags::FollowSymlink))
}

/// The user is in argument `first`, and the group after it.
pub fn owner(call: &Call, file: &File, first: usize) -> Outcome {
    let (user, group) = (call.int(first) as u32, call.int(first + 1) as u32);
    change(call, file, |path| chown(path, Some(user.into()), Some(group.into())))
}

pub fn times(call: &Call, at: At, flags: i32, address: u64, layout: Times) -> Outcome {
    let times = match layout {
        _ if address == 0 => [[0, libc::UTIME_NOW]; 2],
        Times::Seconds => call.read::<[i64; 2]>(address)?.map(|seconds| [seconds, 0]),
        Times::Microseconds => (call.read::<[[i64; 2]; 2]>(address)?)
            .map(|[seconds, part]| [seconds, part.saturating_mul(1000)]),
        Times::Nanoseconds => call.read(address)?,
    };
    if times.iter().all(|[_, part]| *part == libc::UTIME_OMIT) {
        return done(Ok(()));
    }
    let file = match at.address {
        0 if at.directory != libc::AT_FDCWD => call.descriptor(at.directory)?,
        _ => call.file(at, flags)?,
    };
    let [accessed, modified] = times.map(|[seconds, part]| TimeSpec::new(seconds, part));
    change(call, &file, |path| {
        utimensat(AT_FDCWD, path, &accessed, &modified, UtimensatFlags::FollowSymlink)
    })
}

pub fn set_xattr(call: &Call, file: &File) -> Outcome {
    let (name, [_, _, address, length, ..]) = (xattr_name(call)?, call.arguments);
    if length > XATTR_BYTES {
        return Err(Errno::E2BIG);
    }
    // An ACL sets the mode too.
    if must_not_run(file) && name.as_bytes().starts_with(b"system.") {
        return Err(Errno::EOPNOTSUPP);
    }
    let value = call.bytes(address, length as usize)?;
    change(call, file, |path| sys::change_xattr(path, &name, Some((&value, call.int(4)))))
}

pub fn remove_xattr(call: &Call, file: &File) -> Outcome {
    let name = xattr_name(call)?;
    change(call, file, |path| sys::change_xattr(path, &name, None))
}

fn xattr_name(call: &Call) -> Result<CString> {
    CString::new(call.string(call.arguments[1])?).map_err(|_| Errno::EINVAL)
}
