//! Things that a process can try, each with the way in which its refusal is to be logged.

use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::panic::Location;
use std::path::Path;

use libc::*;
use nix::errno::Errno;

use crate::call;
use crate::request::{Arg, Call};

/// What the first call of an act returned.
pub const FIRST: Arg = Arg::Result(0);

#[derive(Clone, Debug)]
pub struct Act {
    pub calls: Vec<Call>,
    pub(crate) forks: bool,
    /// Empty if no entry is expected.
    pub(crate) action: &'static str,
    pub(crate) resource: String,
    pub(crate) errno: Option<Errno>,
    written_at: &'static Location<'static>,
}

impl Act {
    #[track_caller]
    pub fn of(call: Call) -> Self {
        let (calls, resource, written_at) = (vec![call], String::new(), Location::caller());
        Self { calls, forks: false, action: "", resource, errno: None, written_at }
    }

    pub fn then(mut self, call: Call) -> Self {
        self.calls.push(call);
        self
    }

    /// Follows this act with another, which is the one to be refused.
    pub fn and(self, next: Self) -> Self {
        let shift = |argument| match argument {
            Arg::Result(index) => Arg::Result(index + self.calls.len()),
            other => other,
        };
        let shifted = next.calls.iter().cloned().map(|Call { number, arguments }| Call {
            number,
            arguments: arguments.into_iter().map(shift).collect(),
        });
        let calls = self.calls.iter().cloned().chain(shifted).collect();
        Self { calls, forks: self.forks || next.forks, ..next }
    }

    /// For an act that would change the fixture itself.
    pub fn in_child(self) -> Self {
        Self { forks: true, ..self }
    }

    /// In `resource`, `~` is the home and a final `*` is any ending.
    pub fn logged(self, action: &'static str, resource: impl ToString) -> Self {
        Self { action, resource: resource.to_string(), ..self }
    }

    pub fn logged_on(self, action: &'static str, path: impl AsRef<Path>) -> Self {
        self.logged(action, Path::new("~").join(path).display())
    }

    /// The path that the log gives, where that is not the one which the act names.
    pub fn at(self, path: impl AsRef<Path>) -> Self {
        let action = self.action;
        self.logged_on(action, path)
    }

    /// For a refusal that the kernel makes with no word to hcp.
    pub fn unlogged(self) -> Self {
        Self { action: "", ..self }
    }

    pub fn failing_with(self, errno: Errno) -> Self {
        Self { errno: Some(errno), ..self }
    }
}

impl fmt::Display for Act {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let numbers: Vec<_> = self.calls.iter().map(|call| call.number).take(8).collect();
        let Self { action, resource, written_at, .. } = self;
        write!(f, "{action} {resource:.200} (calls {numbers:?}, {written_at})")
    }
}

#[track_caller]
pub fn open(path: impl AsRef<Path>, flags: c_int) -> Act {
    let action = if flags & (O_ACCMODE | O_TRUNC) == 0 { "read" } else { "write" };
    Act::of(call!(SYS_openat, AT_FDCWD, &path, flags, 0o644)).logged_on(action, path)
}

#[track_caller]
pub fn read(path: impl AsRef<Path>) -> Act {
    open(path, O_RDONLY).then(call!(SYS_read, FIRST, Arg::Out(4096), 4096))
}

#[track_caller]
pub fn list(path: impl AsRef<Path>) -> Act {
    open(path, O_DIRECTORY).then(call!(SYS_getdents64, FIRST, Arg::Out(4096), 4096))
}

#[track_caller]
pub fn watch(path: impl AsRef<Path>) -> Act {
    Act::of(call!(SYS_inotify_init1, 0))
        .then(call!(SYS_inotify_add_watch, FIRST, &path, IN_CREATE))
        .logged_on("read", path)
}

/// Replaces the content of a file that exists with `changed`.
#[track_caller]
pub fn write(path: impl AsRef<Path>) -> Act {
    open(path, O_WRONLY | O_TRUNC).then(call!(SYS_write, FIRST, "changed", 7))
}

#[track_caller]
pub fn create(path: impl AsRef<Path>) -> Act {
    open(&path, O_WRONLY | O_CREAT | O_EXCL).logged_on("create", path)
}

#[track_caller]
pub fn mkdir(path: impl AsRef<Path>) -> Act {
    Act::of(call!(SYS_mkdir, &path, 0o755)).logged_on("create", path)
}

#[track_caller]
pub fn mkfifo(path: impl AsRef<Path>) -> Act {
    Act::of(call!(SYS_mknod, &path, S_IFIFO | 0o644, 0)).logged_on("create", path)
}

#[track_caller]
pub fn symlink(target: impl AsRef<Path>, path: impl AsRef<Path>) -> Act {
    Act::of(call!(SYS_symlink, &target, &path)).logged_on("create", path)
}

/// Like a rename, it is logged at its old name unless [`Act::at`] says otherwise.
#[track_caller]
pub fn link(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Act {
    Act::of(call!(SYS_link, &from, &to)).logged_on("link", from)
}

#[track_caller]
pub fn rename(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Act {
    Act::of(call!(SYS_rename, &from, &to)).logged_on("rename", from)
}

#[track_caller]
pub fn exchange(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Act {
    Act::of(call!(SYS_renameat2, AT_FDCWD, &from, AT_FDCWD, &to, RENAME_EXCHANGE))
        .logged_on("rename", from)
}

#[track_caller]
pub fn unlink(path: impl AsRef<Path>) -> Act {
    Act::of(call!(SYS_unlink, &path)).logged_on("delete", path)
}

#[track_caller]
pub fn rmdir(path: impl AsRef<Path>) -> Act {
    Act::of(call!(SYS_rmdir, &path)).logged_on("delete", path)
}

#[track_caller]
pub fn truncate(path: impl AsRef<Path>) -> Act {
    Act::of(call!(SYS_truncate, &path, 0)).logged_on("write", path)
}

#[track_caller]
pub fn chmod(path: impl AsRef<Path>) -> Act {
    Act::of(call!(SYS_chmod, &path, 0o750)).logged_on("write", path)
}

/// To its present owner, which anyone may do.
#[track_caller]
pub fn chown(path: impl AsRef<Path>) -> Act {
    Act::of(call!(SYS_chown, &path, nix::unistd::getuid().as_raw(), -1)).logged_on("write", path)
}

/// Two `timespec`s or `timeval`s, long ago.
pub fn times() -> Arg {
    Arg::Words([1, 0, 1, 0].map(Arg::from).into())
}

#[track_caller]
pub fn set_times(path: impl AsRef<Path>) -> Act {
    Act::of(call!(SYS_utimensat, AT_FDCWD, &path, times(), 0)).logged_on("write", path)
}

#[track_caller]
pub fn set_xattr(path: impl AsRef<Path>) -> Act {
    Act::of(call!(SYS_setxattr, &path, "user.test", "x", 1, 0)).logged_on("write", path)
}

#[track_caller]
pub fn chdir(path: impl AsRef<Path>) -> Act {
    Act::of(call!(SYS_chdir, &path)).in_child()
}

/// An `argv` of one word.
pub fn argv(program: impl AsRef<Path>) -> Arg {
    Arg::Words(vec![Arg::Bytes(program.as_ref().as_os_str().as_bytes().into()), 0.into()])
}

#[track_caller]
pub fn exec(path: impl AsRef<Path>) -> Act {
    Act::of(call!(SYS_execve, &path, argv(&path), 0)).in_child().logged_on("exec", path)
}

/// Every way to change a file that exists, short of removing it.
#[track_caller]
pub fn changes(path: impl AsRef<Path>) -> [Act; 5] {
    [write(&path), truncate(&path), chmod(&path), chown(&path), set_times(&path)]
}
