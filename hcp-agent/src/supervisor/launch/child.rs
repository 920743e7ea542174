//! The server's process, from its fork to its exec.

use std::convert::Infallible;
use std::ffi::{CString, OsStr};
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, dup2_stdin, dup2_stdout, execve, getpid, getppid, setsid};

use super::sys;
use crate::host::process::Process;
use crate::problem::Problem;
use crate::supervisor::resolve::Plan;
use crate::supervisor::seccomp::Filter;
use crate::wire::channel::send_with;

pub struct Start<'a> {
    pub plan: &'a Plan,
    pub confinement: Confinement,
    /// The server's standard input and output, unless it has the caller's.
    pub pipes: Option<(OwnedFd, OwnedFd)>,
}

/// What the process does to itself.
pub struct Confinement {
    pub filter: Filter,
}

/// What the process tells the supervisor.
pub enum Report {
    Ready,
    Failed(Problem),
}

impl Report {
    pub const BYTES: usize = 8192;

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (&status, text) = bytes.split_first()?;
        let text = String::from_utf8_lossy(text);
        let problem = match text.split_once('\0') {
            Some((cause, help)) => Problem::new(cause).help(help),
            None => Problem::new(text),
        };
        Some(if status == 0 { Self::Ready } else { Self::Failed(problem.with_status(status)) })
    }
}

/// A process that the enforcer holds. Only this can exec.
struct Confined<'a>(&'a Plan);

pub fn run(start: Start, keeper: Pid, mut control: UnixStream) -> u8 {
    let Err(error) = confine(start, keeper, &control).and_then(Confined::exec);
    let problem = error.downcast::<Problem>().unwrap_or_else(|it| Problem::new(format!("{it:#}")));
    let (cause, help) = problem.parts();
    let help = help.map(|help| format!("\0{help}")).unwrap_or_default();
    let _ = control.write_all(&[&[problem.status()], cause.as_bytes(), help.as_bytes()].concat());
    problem.status()
}

fn confine<'a>(start: Start<'a>, keeper: Pid, mut control: &UnixStream) -> Result<Confined<'a>> {
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    ensure!(getppid() == keeper, "the keeper has died");
    if let Some((input, output)) = start.pipes {
        dup2_stdin(input)?;
        dup2_stdout(output)?;
        // A server has no business with the terminal of its client.
        setsid()?;
    }
    sys::close_inherited_on_exec().context("cannot close inherited descriptors")?;
    sys::restore_default(Signal::SIGPIPE)?;
    prctl::set_no_new_privs()?;

    let process = Process::open(getpid().as_raw()).context("cannot open a pidfd")?;
    start.confinement.filter.install().context("cannot install the seccomp filter")?;
    send_with(control.as_fd(), &[0], &[process.as_fd()])?;
    control.read_exact(&mut [0; 2]).context("the supervisor gave up")?;
    Ok(Confined(start.plan))
}

impl Confined<'_> {
    fn exec(self) -> Result<Infallible> {
        let Plan { program, arguments, variables, .. } = self.0;
        let string = |text: &OsStr| CString::new(text.as_bytes());
        // A runtime finds its prefix from its first argument, and the server's PATH may differ.
        let arguments =
            [program.as_os_str()].into_iter().chain(arguments[1..].iter().map(AsRef::as_ref));
        let arguments = arguments.map(string).collect::<Result<Vec<_>, _>>()?;
        let variables =
            variables.iter().map(|(name, value)| string(&[&**name, value].join("=".as_ref())));
        let variables = variables.collect::<Result<Vec<_>, _>>()?;
        SigSet::empty().thread_set_mask()?;

        let Err(errno) = execve(&arguments[0], &arguments, &variables);
        let (status, help) = match errno {
            Errno::ENOENT => {
                (Problem::NOT_FOUND, "the interpreter on its first line may be missing")
            }
            Errno::EACCES => (Problem::CANNOT_RUN, "`hcp audit --denied` shows what was refused"),
            _ => {
                (Problem::CANNOT_RUN, "check that it is a program, or a script that starts with #!")
            }
        };
        let cause = format!("cannot run {}: {}", program.display(), errno.desc());
        bail!(Problem::new(cause).help(help).with_status(status))
    }
}
